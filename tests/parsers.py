"""The argument parser of each command, taken without running the command."""

import argparse
import functools
import pkgutil
import runpy
import tomllib
from pathlib import Path
from unittest import mock

from toolshed.launch.cli import commands, main

SCRIPTS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]["scripts"]
MODULES = ("toolshed.sim", "toolshed.sim.tasks", "toolshed.web_ui")
COMMANDS = [
    *(f"toolshed {name}" for name in commands()),
    *(name for name in SCRIPTS if name != "toolshed"),
    *(f"python -m {name}" for name in MODULES),
]


class Found(BaseException):
    pass


def _stop(parser, *args, **options):
    raise Found(parser)


@functools.cache
def parser_of(command):
    program, *words = command.split()
    stops = {"parse_known_args": _stop, "parse_known_intermixed_args": _stop}
    try:
        with mock.patch.multiple(argparse.ArgumentParser, **stops):
            if program == "toolshed":
                main(words)
            elif program == "python":
                runpy.run_module(words[-1], run_name="__main__")
            else:
                pkgutil.resolve_name(SCRIPTS[program])([])
    except Found as found:
        return found.args[0]
    raise AssertionError(f"{command} parses no arguments.")
