"""The `toolshed` command. It imports a command's code only to run it, so that help is instant."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from importlib import resources

import yaml

from toolshed import __version__
from toolshed._util.command import guarded
from toolshed.errors import ConfigError, unknown


def commands() -> dict[str, dict[str, str]]:
    return dict(yaml.safe_load((resources.files("toolshed.conf") / "commands.yaml").read_text("utf-8")))


def main(argv: Sequence[str] | None = None) -> int:
    return guarded(_dispatch, argv)


def _dispatch(argv: list[str]) -> int:
    table = commands()
    if not argv or argv[0] in ("-h", "--help"):
        print(_usage(table))
        return 0
    name, *rest = argv
    if name == "--version":
        print(f"toolshed {__version__}")
        return 0
    if name not in table:
        raise ConfigError(unknown("command", name, table))
    if "config" in table[name]:
        from .commands.run import run_command

        return run_command(table[name]["config"], rest, table[name]["help"])
    return int(pkgutil.resolve_name(table[name]["main"])(rest))


def _usage(table: dict[str, dict[str, str]]) -> str:
    width = max(map(len, table))
    rows = [f"  {name:<{width}}  {entry['help']}" for name, entry in table.items()]
    hydra = ", ".join(name for name, entry in table.items() if "config" in entry)
    return "\n".join(
        [
            "usage: toolshed COMMAND ...",
            "",
            *rows,
            "",
            f"{hydra} take overrides: toolshed annotate data.path=photos cluster=slurm",
            "`toolshed COMMAND --help` says more.",
        ]
    )
