"""A tool's own Python environment: find it, check it, and tell Ray how to run a worker in it."""

from __future__ import annotations

import contextlib
import importlib.metadata
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import cachetools
import json5

from toolshed._util.home import home
from toolshed.errors import ConfigError, unknown
from toolshed.runtime.config import EnvRecipe, ToolConfig
from toolshed.runtime.envs.builder import WORKER_PACKAGES, build, conda_program, is_built
from toolshed.values.trusted import digest

_PROBE = """
import importlib.metadata as m, json, os, sys
def version(name):
    try: return m.version(name)
    except m.PackageNotFoundError: return None
print(json.dumps([sys.version_info[:2], {name: version(name) for name in sys.argv[1:]}, dict(os.environ)]))
"""
_ACTIVATE = (
    'for f in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ -f "$f" ] && . "$f" >&2; done; exec "$@"'
)


def default_prefix(tool: str) -> Path:
    """Where `toolshed env create` builds a tool's environment, and where the tool then finds it."""
    return home() / "envs" / tool


def prefix_for(requirements: list[str]) -> Path:
    """Where a list of requirements is built, for every tool that has it."""
    return default_prefix(
        digest((requirements, sys.version_info[:2], importlib.metadata.version("ray")))[:16]
    )


def runtime_env(tool: str, config: ToolConfig) -> dict[str, Any]:
    """Ray's `runtime_env` for a tool's workers. A mismatch is an error here, where Ray would hang."""
    environment = dict(config.resources.runtime_env)
    variables = dict(environment.get("env_vars", {}))
    python = find_python(tool, config)
    if python is not None:
        variables = _check(tool, python) | variables
        # Workers run this very Toolshed, whatever the environment has under that name.
        paths = [str(_package_link()), variables.get("PYTHONPATH", "")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        environment["py_executable"] = shlex.quote(str(python))
    return environment | {"env_vars": variables | {key: str(value) for key, value in config.env_vars.items()}}


def find_python(tool: str, config: ToolConfig) -> Path | None:
    """The interpreter of a tool's own environment, if it has one. A list of requirements is built once."""
    if config.conda_env:
        return _conda_prefix(tool, config.conda_env) / "bin" / "python"
    if config.python:
        path = Path(config.python).expanduser().absolute()  # not resolved: a venv's python is a link
        return path / "bin" / "python" if path.is_dir() else path
    if config.requirements is not None:
        return build(prefix_for(config.requirements), EnvRecipe(requirements=config.requirements))
    if config.env_recipe is not None and is_built(default_prefix(tool)):
        return default_prefix(tool) / "bin" / "python"
    return None


def conda_environments() -> dict[str, Path]:
    """The environments of conda, mamba or micromamba, by name."""
    program = conda_program()
    if program is None:
        return {}
    listed = subprocess.run([program, "env", "list", "--json"], capture_output=True, text=True, timeout=120)
    prefixes = [Path(prefix) for prefix in json.loads(listed.stdout or "{}").get("envs", [])]
    return {"base" if (prefix / "envs").is_dir() else prefix.name: prefix for prefix in prefixes}


def _conda_prefix(tool: str, name: str) -> Path:
    if os.sep in name:
        return Path(name).expanduser().absolute()
    known = conda_environments()
    if name not in known:
        raise ConfigError(
            f"{tool}.conda_env: {unknown('environment', name, known)} "
            f"Build it with: toolshed env create {tool} --conda {name}"
        )
    return known[name]


def _check(tool: str, python: Path) -> dict[str, str]:
    """Compare an environment with this one, and return the variables that activating it sets."""
    rebuild = f"Or build a new one: toolshed env create {tool}"
    if not shutil.which(python):
        raise ConfigError(
            f"The environment of {tool!r} has no interpreter at {python}. Mend the path. {rebuild}"
        )
    prefix = python.parent.parent
    before = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    active = {"PATH": f"{python.parent}{os.pathsep}{before.get('PATH', '')}"}
    command = [str(python), "-I", "-c", _PROBE, *WORKER_PACKAGES]
    if (prefix / "conda-meta").is_dir():
        active["CONDA_PREFIX"] = str(prefix)
        command = ["bash", "-c", _ACTIVATE, "bash", *command]
    try:
        probe = subprocess.run(command, env=before | active, capture_output=True, text=True, timeout=120)
        minor, versions, after = json.loads(probe.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        raise ConfigError(f"{python}, the interpreter of {tool!r}, does not run. {rebuild}") from None
    if tuple(minor) != sys.version_info[:2]:
        raise ConfigError(
            f"The environment of {tool!r} has Python {minor[0]}.{minor[1]}, and Ray needs this program's "
            f"{sys.version_info[0]}.{sys.version_info[1]}. Run this program with that Python. {rebuild}"
        )
    ray_version = importlib.metadata.version("ray")
    problems = {name: f"no {name}" for name, version in versions.items() if version is None}
    if versions["ray"] != ray_version:
        problems.pop("ray", None)
        problems[f"ray=={ray_version}"] = (
            f"Ray {versions['ray']}, not {ray_version}" if versions["ray"] else "no Ray"
        )
    if (versions["pydantic"] or "2").startswith("1."):
        problems["'pydantic>=2'"] = f"pydantic {versions['pydantic']}, not 2"
    if problems:
        raise ConfigError(
            f"The environment of {tool!r} has {'; '.join(problems.values())}. "
            f"Run: {shlex.quote(str(python))} -m pip install {' '.join(problems)}\n{rebuild}"
        )
    shell_only = ("_", "SHLVL", "PWD", "OLDPWD")
    return {key: value for key, value in after.items() if before.get(key) != value and key not in shell_only}


def _package_link() -> Path:
    """A folder with links to Toolshed and two small libraries, and to nothing else of this environment.

    Workers import cachetools and json5, which are pure Python. Tools' environments need not have them.
    """
    packages = [Path(__file__).resolve().parents[2]]
    packages += [Path(module.__path__[0]).resolve() for module in (cachetools, json5)]
    folder = home() / "links" / digest([str(package) for package in packages])[:16]
    folder.mkdir(parents=True, exist_ok=True)
    for package in packages:
        with contextlib.suppress(FileExistsError):
            (folder / package.name).symlink_to(package)
    return folder
