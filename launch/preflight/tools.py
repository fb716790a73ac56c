"""Whether a tool's environment, files and weights are there, without loading it."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from toolshed.errors import ConfigError
from toolshed.runtime.config import ToolConfig
from toolshed.runtime.envs.builder import import_test, is_built
from toolshed.runtime.envs.environments import find_python, prefix_for, runtime_env
from toolshed.tool_manifest import get_tool_class

from .findings import Finding, attempt
from .storage import Weights

#: The built-in tools' arguments that may name a file or a folder to read.
_PATH_ARGUMENTS = ("model_id", "model_name", "model_path", "gripper_config", "wording")
_IMPORT_S = 600


def readiness(name: str, config: ToolConfig, weights: Weights, thorough: bool) -> Iterator[Finding]:
    tool_class = None
    with contextlib.suppress(ImportError):  # it may import only in its own environment
        tool_class = get_tool_class(name, import_path=config.import_path)
    needs_recipe = getattr(tool_class, "needs_recipe", lambda _: True)(config.args)
    yield attempt(name, functools.partial(_environment, name, config, needs_recipe, thorough))
    for key in _PATH_ARGUMENTS:
        path = config.args.get(key)
        if (
            isinstance(path, str)
            and path.startswith(("/", ".", "~"))
            and not Path(path).expanduser().exists()
        ):
            yield Finding("FAIL", name, f"args.{key} names {path}, which does not exist.")
    for model in getattr(tool_class, "models", lambda _: [])(config.args):
        yield weights.find(name, model)


def _environment(name: str, config: ToolConfig, needs_recipe: bool, thorough: bool) -> Finding | str:
    if config.requirements is not None and not is_built(prefix_for(config.requirements)):
        return Finding("note", name, "Its requirements will be installed when it starts.")
    variables = runtime_env(name, config)["env_vars"]  # this compares its Python and Ray with ours
    python = find_python(name, config)
    test = config.env_recipe and needs_recipe and import_test(config.env_recipe)
    # An environment that was built has passed the test once, so submitting does not wait for it again.
    if test and (thorough or python is None):
        error = _import_error(str(python or sys.executable), test, tuple(sorted(variables.items())))
        if error:
            lacking = (
                f"Its environment, {python}," if python else "Its environment is not built, and this one"
            )
            raise ConfigError(f"{lacking} fails its import test ({error}). Run: toolshed env create {name}")
    return f"runs in {python or 'this environment'}"


@functools.cache  # several tools share a recipe
def _import_error(python: str, test: str, variables: tuple[tuple[str, str], ...]) -> str:
    script = f'python() {{ {shlex.quote(python)} -P "$@"; }}\n{test}'
    ran = subprocess.run(
        ["bash", "-c", script],
        env=os.environ | dict(variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=_IMPORT_S,
    )
    return (ran.stderr.strip().rpartition("\n")[2] or f"status {ran.returncode}") if ran.returncode else ""
