"""`toolshed env`: build and list the tools' own Python environments."""

from __future__ import annotations

import argparse
import json
import subprocess
from pathlib import Path

from toolshed.errors import ConfigError, unknown
from toolshed.runtime.config import EnvRecipe, parse_tool_configs
from toolshed.runtime.envs.builder import build, conda_program, is_built
from toolshed.runtime.envs.environments import default_prefix, prefix_for
from toolshed.runtime.tool_sets import load_tool_configs

from ..config.compose import Composer


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="toolshed env", description="Build or list tools' environments.")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("list", help="the environments that tools will find by their names")
    create = actions.add_parser("create", help="build a tool's environment, with this Python and Ray")
    create.add_argument("tool")
    create.add_argument("--config", help="the tool set (a file or a built-in name) that has its env_recipe")
    create.add_argument("--blank", action="store_true", help="install only what every worker needs")
    place = create.add_mutually_exclusive_group()
    place.add_argument("--prefix", type=Path, help="build a venv in this folder")
    place.add_argument("--conda", metavar="NAME", help="build a conda environment of this name or prefix")
    options = parser.parse_args(argv)
    if options.action == "list":
        found = sorted(default_prefix("any").parent.glob("[!.]*"))
        lines = [f"{path.name}\t{path}\t{'ready' if is_built(path) else 'unfinished'}" for path in found]
        print("\n".join(lines) or "No environment has been built. Build one with: toolshed env create TOOL")
        return 0
    if not options.tool.replace("-", "_").isidentifier():
        raise ConfigError(f"{options.tool!r} is not a tool's name. To choose a folder, use --prefix.")
    recipe, found_at = (EnvRecipe(), None) if options.blank else _recipe(options.tool, options.config)
    prefix = _conda_prefix(options.conda) if options.conda else options.prefix
    prefix = prefix or found_at or default_prefix(options.tool)
    python = build(prefix.expanduser().absolute(), recipe, conda=bool(options.conda))
    key = f"conda_env: {options.conda}" if options.conda else f"python: {python}"
    advice = "The tool will use it." if prefix == found_at else f"In the tool's config, set {key}"
    print(f"Built {prefix}. {advice}")
    return 0


def _recipe(tool: str, source: str | None) -> tuple[EnvRecipe, Path]:
    """A tool's recipe, and the folder in which the tool looks for its environment."""
    recipes: dict[str, tuple[EnvRecipe, Path]] = {}
    for each in [source] if source else Composer("config").options("tools"):
        for name, config in parse_tool_configs(load_tool_configs(each)).items():
            if config.requirements:
                recipe = EnvRecipe(requirements=config.requirements)
                recipes.setdefault(name, (recipe, prefix_for(config.requirements)))
            elif config.env_recipe:
                recipes.setdefault(name, (config.env_recipe, default_prefix(name)))
    if tool not in recipes:
        raise ConfigError(
            unknown("tool with an env_recipe", tool, recipes) + " Use --config for your own, or --blank."
        )
    return recipes[tool]


def _conda_prefix(name: str) -> Path:
    program = conda_program()
    if "/" in name or program is None:  # without a program, `build` says so
        return Path(name)
    info = json.loads(subprocess.run([program, "info", "--json"], capture_output=True, check=True).stdout)
    return Path((info.get("envs_dirs") or info["envs directories"])[0]) / name
