"""The command line of a sandbox: what it can see, and the environment that it gets."""

from __future__ import annotations

import dataclasses
import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy
import PIL

from toolshed.sandbox.limits import SandboxLimits
from toolshed.values.safe import MB

_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib"),
    *("/usr/share/fonts", "/usr/share/zoneinfo", "/etc/alternatives", "/etc/ld.so.cache"),
)
_DEVICES = (Path("/dev/null"), Path("/dev/zero"), Path("/dev/urandom"))
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_ENVIRONMENT = _ONE_THREAD | {"MALLOC_ARENA_MAX": "1", "MPLBACKEND": "Agg"}
# A fixed threshold has large buffers mapped on their own, so that freeing one gives its memory back.
_ENVIRONMENT |= {"MALLOC_MMAP_THRESHOLD_": str(256 * 1024), "NUMPY_MADVISE_HUGEPAGE": "0"}
_PYTHON = Path(sys.executable).resolve()
_TOOLSHED = Path(__file__).resolve().parents[1]


@dataclasses.dataclass(frozen=True)
class Launch:
    command: list[str]
    environment: dict[str, str]


def unconfined(control: int, limits: SandboxLimits, preload: Sequence[str] | None = None) -> Launch:
    path = [*map(os.path.abspath, sys.path), str(_TOOLSHED.parent)]
    boot = _boot(path, control, limits, False, preload)
    return Launch([sys.executable, "-u", "-c", boot], {**os.environ, **_ENVIRONMENT})


def confined(
    control: int,
    limits: SandboxLimits,
    share: Sequence[Path],
    options: Sequence[str],
    preload: Sequence[str] | None = None,
) -> Launch:
    """Bubblewrap with an allow-list of read-only folders. `options` are further flags for it.

    With `preload`, a list of modules to import, the first process is a `forkserver` and not a `server`.
    """
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise FileNotFoundError("bubblewrap (bwrap) is not installed")
    libraries = [Path(sys.base_prefix).resolve() / name for name in ("lib", "lib64")]
    sites = [Path(p).resolve() for p in sys.path if Path(p).name in ("site-packages", "dist-packages")]
    packages = [*(Path(module.__path__[0]).resolve() for module in (numpy, PIL)), _TOOLSHED]
    loose = [package for package in packages if package.parent not in sites]  # shown without their siblings
    vendored = [libs for package in loose for libs in package.parent.glob("*.libs")]
    visible = [*map(Path, _SYSTEM), _PYTHON, *libraries, *sites, *loose, *vendored, *share]

    command = [bwrap, "--unshare-all", "--unshare-user", "--as-pid-1", "--new-session"]
    command += ["--hostname", "sandbox", "--cap-drop", "ALL", *options]
    command += ["--cap-add", "CAP_SYS_ADMIN"] * (preload is not None)
    for path in dict.fromkeys([*visible, *_DEVICES]):
        if path.exists() and not any(other in path.parents for other in visible):
            # Without --dir, the folders above it would be closed to the user that root turns into.
            command += ["--dir", os.path.dirname(_inside(path))]
            command += ["--dev-bind" if path in _DEVICES else "--ro-bind", str(path), _inside(path)]
    usage = _usage(bwrap)
    command += ["--perms", "1777"] * ("--perms" in usage)
    command += ["--size", str(limits.tmp_mb * MB)] * ("--size" in usage)
    command += ["--tmpfs", "/tmp", "--remount-ro", "/", "--chdir", "/tmp"]

    search = [_inside(folder) for folder in dict.fromkeys([*(p.parent for p in loose), *sites])]
    command += [_inside(_PYTHON), "-ISBu", "-X", "utf8", "-c", _boot(search, control, limits, True, preload)]
    linked = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    linked = [folder for folder in linked if any(map(folder.is_relative_to, visible))]
    environment = {
        "HOME": "/tmp",
        "LANG": "C.UTF-8",
        "PATH": "/usr/bin:/bin",
        "LD_LIBRARY_PATH": ":".join(map(_inside, [*libraries, *linked])),
    }
    return Launch(command, environment | _ENVIRONMENT)


def _inside(path: Path) -> str:
    """Where a folder of the host appears. The sandbox's /tmp is its own."""
    return f"/host{path}" if path.is_relative_to("/tmp") else str(path)


def _boot(
    path: list[str], control: int, limits: SandboxLimits, confined: bool, preload: Sequence[str] | None
) -> str:
    module, more = ("server", "") if preload is None else ("forkserver", f", {list(preload)!r}")
    return (
        # Bubblewrap leaves its --userns-block-fd open, and all code would inherit that one socket.
        f"import os; os.closerange(3, {control}); os.closerange({control + 1}, {control + 65_536}); "
        f"import sys; sys.path += {path!r}; from toolshed.sandbox.{module} import main; "
        f"main({control}, {limits.model_dump()!r}, {confined}{more})"
    )


@functools.cache
def _usage(bwrap: str) -> str:
    return subprocess.run([bwrap, "--help"], capture_output=True, text=True, check=False).stdout
