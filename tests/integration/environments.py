"""A Python environment for each trainer, since verl and OpenRLHF exclude each other.

Each holds only the pins of `requirements/NAME.txt`. The test environment stands behind them on the path, so
torch and Toolshed are not installed again. It is built on first use and kept in `.venv-trainers/`.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python_of(trainer):
    """The interpreter that has `verl` or `openrlhf`."""
    pins = Path(__file__).with_name("requirements") / f"{trainer}.txt"
    folder = ROOT / ".venv-trainers" / trainer
    behind = sysconfig.get_path("purelib")
    wanted = hashlib.sha256(pins.read_bytes() + f"{sys.version}{behind}".encode()).hexdigest()
    python, stamp = folder / "bin" / "python", folder / "built"
    folder.parent.mkdir(exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            shutil.rmtree(folder, ignore_errors=True)
            venv.create(folder, symlinks=True)
            install = ["install", "--quiet", "--no-deps", "--no-compile", "--requirement", pins]
            subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
            (own,) = folder.glob("lib/python*/site-packages")
            # The `kernels` behind suits only its own transformers, and is optional.
            line = f"import site, sys; site.addsitedir({behind!r}); sys.modules['kernels'] = None\n"
            (own / "behind.pth").write_text(line)
            stamp.write_text(wanted)
    return python


def variables():
    """The variables for such a process: it finds these tests, and contacts no hub."""
    quiet = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    # The build compiles nothing, so the few modules that are used keep their bytecode on first import.
    return os.environ | quiet | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""}
