"""`toolshed preflight COMMAND OVERRIDES`: prove all that a job will need, and list every problem at once."""

from __future__ import annotations

import argparse
import re

from toolshed.errors import ToolshedError

from ..config.compose import Composer
from ..preflight.findings import Finding, failure, list_problems, show
from ..preflight.job import preflight
from ..running.driver import adopt_running_tools
from ..running.sweep import plan_sweep


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="toolshed preflight", description=__doc__)
    add = parser.add_argument
    add("command", choices=["annotate", "eval", "dirl"], help="the job's command")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="the job's own overrides")
    add("--here", action="store_true", help="check on this machine, and submit no job")
    add("-m", "--multirun", action="store_true", help="check every run of a sweep, in turn")
    add(
        "-cd", "--config-dir", action="append", default=[], metavar="DIR", help="a folder of your own configs"
    )
    add("-cn", "--config-name", metavar="NAME", help="start from this config, not the command's own")
    args = parser.parse_intermixed_args(argv)
    composer = Composer(args.config_name or args.command, args.config_dir)
    points = composer.points(args.overrides, args.multirun)
    composed = [composer.compose(point) for point in points]
    findings: list[Finding] = []
    for point, settings in zip(points, composed, strict=True):
        try:
            adopt_running_tools(settings, chosen=any(re.match(r"[+~]*tools\b", line) for line in point))
        except ToolshedError as error:
            findings += show([failure("tools", error)])
            settings["tools"] = {}
    sweep = plan_sweep(args.command, points, composed, args.multirun)
    for task in {task.out: task for task in reversed(sweep.tasks)}.values():  # a run's shards need the same
        if task.label:
            print(f"== {task.label}")
        findings += preflight(task.settings, args.here)
    problems = list_problems(findings)
    print("\n".join([f"\n{len(problems)} problem(s) found" + (":" if problems else "."), *problems]))
    return int(bool(problems))
