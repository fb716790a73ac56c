"""Build a tool's environment, unattended, with this program's Python and Ray."""

from __future__ import annotations

import fcntl
import importlib.metadata
import logging
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from toolshed.errors import ConfigError, StartError
from toolshed.runtime.config import EnvRecipe

log = logging.getLogger(__name__)

#: What a worker imports. Toolshed itself comes from the program that starts it, through PYTHONPATH.
WORKER_PACKAGES = (
    "ray",
    "docstring-parser",
    "numpy",
    "pillow",
    "psutil",
    "pydantic",
    "pyyaml",
    "scipy",
    "xxhash",
)
_WORKER_IMPORTS = (
    "import docstring_parser, numpy, PIL.Image, psutil, pydantic, ray, scipy.spatial, xxhash, yaml"
)
_BUILT = ".toolshed-built"


def conda_program() -> str | None:
    names = (os.environ.get("CONDA_EXE"), os.environ.get("MAMBA_EXE"), "conda", "mamba", "micromamba")
    return next((path for name in names if name and (path := shutil.which(name))), None)


def is_built(prefix: Path) -> bool:
    return (prefix / _BUILT).exists()


def import_test(recipe: EnvRecipe) -> str | None:
    """A recipe's last command, if that only imports. It can be run again, in any environment."""
    last = recipe.commands[-1] if recipe.commands else ""
    return last if re.match(r"""(\w+=\S+ )*python -c ['"](import|from) """, last) else None


def build(prefix: Path, recipe: EnvRecipe, conda: bool = False) -> Path:
    """Build the environment unless it has this recipe already, and return its interpreter.

    Jobs may ask at the same time: one builds and the others wait. A build that failed is taken up again.
    """
    python = prefix / "bin" / "python"
    stamp = f"{platform.python_version()} {importlib.metadata.version('ray')} {recipe.model_dump_json()}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_name(f".{prefix.name}.log").open("a") as output:
        fcntl.flock(output, fcntl.LOCK_EX)
        if is_built(prefix) and (prefix / _BUILT).read_text() == stamp:
            return python
        claim = prefix.with_name(f".{prefix.name}.toolshed")
        if prefix.is_dir() and any(prefix.iterdir()) and not (claim.exists() and _is_ours(prefix, claim)):
            raise ConfigError(f"{prefix} holds files that Toolshed did not put there. Choose another folder.")
        log.warning("Building the environment %s; its log is %s", prefix, output.name)
        variables = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ.get('PATH', '')}"}
        variables["CONDA_PREFIX" if conda else "VIRTUAL_ENV"] = str(prefix)
        variables.pop("PYTHONPATH", None)

        def run(command: list[str], cwd: Path | None = None) -> None:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=variables, cwd=cwd
            )
            if done.returncode:
                tail = Path(output.name).read_text(errors="replace")[-2000:]
                raise StartError(f"`{shlex.join(command)}` failed. The end of {output.name}:\n{tail}")

        kind = f"{'conda' if conda else 'venv'} {sys.version_info[:2]}"
        if not (python.exists() and claim.exists() and claim.read_text() == kind):
            create = _create_command(prefix, conda)
            claim.write_text("")
            shutil.rmtree(prefix, ignore_errors=True)  # an earlier attempt, or one with another Python
            run(create)
            claim.write_text(kind)
        (prefix / _BUILT).unlink(missing_ok=True)
        ours = [f"ray=={importlib.metadata.version('ray')}", "pydantic>=2", *WORKER_PACKAGES]
        theirs = [part for line in recipe.requirements for part in _pip_arguments(line)]
        run([str(python), "-m", "pip", "install", "--no-input", *ours, *theirs])
        for command in recipe.commands:
            run(["bash", "-ec", command], cwd=prefix)
        # A recipe's commands may have replaced what the workers themselves need.
        run([str(python), "-I", "-c", _WORKER_IMPORTS])
        (prefix / _BUILT).write_text(stamp)
    return python


def _is_ours(prefix: Path, claim: Path) -> bool:
    """Whether a folder holds an environment that this module began, and so may replace."""
    return not claim.read_text() or (prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").is_dir()


def _pip_arguments(line: str) -> list[str]:
    return shlex.split(line) if line.startswith("-") else [line]


def _create_command(prefix: Path, conda: bool) -> list[str]:
    if not conda:
        return [sys.executable, "-m", "venv", str(prefix)]
    program = conda_program()
    if program is None:
        raise ConfigError("None of conda, mamba and micromamba is on PATH. Install one, or drop --conda.")
    wanted = f"python={sys.version_info[0]}.{sys.version_info[1]}"
    return [
        program,
        "create",
        "-y",
        "-p",
        str(prefix),
        "--override-channels",
        "-c",
        "conda-forge",
        wanted,
        "pip",
    ]
