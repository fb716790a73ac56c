"""The commands that take Hydra overrides: compose, check, then run here or on Slurm."""

from __future__ import annotations

import argparse
import re

import yaml

from toolshed.records import redact

from ..config.compose import Composer
from ..dispatch import run_sweep
from ..running.driver import adopt_running_tools
from ..running.sweep import plan_sweep
from .serve import serve

GROUPS = ("tools", "cluster", "data", "policy", "tracing")


def run_command(command: str, argv: list[str], description: str = "") -> int:
    parser = _parser(command, description)
    args = parser.parse_intermixed_args(argv)
    composer = Composer(args.config_name or command, args.config_dir, serving=command == "serve")
    if args.help:
        print(parser.format_help() + "\nchoices:")
        for group in {"serve": GROUPS[:2], "dirl": ("recipe", *GROUPS)}.get(command, GROUPS):
            print(f"  {group}={' | '.join(composer.options(group))}")
        return 0
    if args.cfg and "job" in args.overrides:  # Hydra's `--cfg job`
        args.overrides.remove("job")
    points = composer.points(args.overrides, args.multirun)
    composed = [composer.compose(point) for point in points]
    if args.cfg:
        print(yaml.safe_dump_all((redact(settings) for settings in composed), sort_keys=False), end="")
        return 0
    if command == "serve":
        return max([serve(settings, args.dry_run) for settings in composed])
    for point, settings in zip(points, composed, strict=True):
        adopt_running_tools(settings, chosen=any(re.match(r"[+~]*tools\b", line) for line in point))
    return run_sweep(command, plan_sweep(command, points, composed, args.multirun), args.dry_run)


def _parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"toolshed {command}", description=description, add_help=False)
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as tools=vision_full tools.sam2.num_actors=2")
    add("-h", "--help", action="store_true", help="show this help")
    add("-m", "--multirun", action="store_true", help="run every combination of values given as KEY=A,B")
    add("--dry-run", action="store_true", help="check everything and print what would run")
    add("-c", "--cfg", action="store_true", help="print the settings, with every key")
    add("--resolve", action="store_true", help=argparse.SUPPRESS)  # Hydra's flag; --cfg always resolves
    add(
        "-cd", "--config-dir", action="append", default=[], metavar="DIR", help="a folder of your own configs"
    )
    add("-cn", "--config-name", metavar="NAME", help=f"start from this config, not {command}.yaml")
    return parser
