"""The commands that take Hydra overrides: compose, check, then run here or on Slurm."""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
import sys
from pathlib import Path

import yaml

from toolshed.errors import ConfigError
from toolshed.records import redact

from ..config.compose import Composer
from ..config.settings import Settings, check_tools
from ..running.driver import adopt_running_tools, build_pipeline, by_stage, run_tasks
from ..running.sweep import Sweep, conclude, describe, exit_code, plan_sweep
from ..slurm.follow import follow
from ..slurm.request import request_for
from ..slurm.submit import dry_run, still_running, submit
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
    return _run(command, plan_sweep(command, points, composed, args.multirun), args.dry_run)


def _run(command: str, sweep: Sweep, only_plan: bool) -> int:
    places = {task.settings["cluster"]["kind"] == "slurm" for task in sweep.tasks}
    if len(places) > 1:
        raise ConfigError("A sweep runs either on Slurm or from this machine. Give each its own command.")
    for settings in {task.out: task.settings for task in sweep.tasks}.values():
        _check(settings)
    tasks = [part for task in sweep.tasks for part in by_stage(task, apart=places == {True})]
    if not tasks:
        print(f"Every stage is finished. Results are in {sweep.root}")
        return 0
    sweep = dataclasses.replace(sweep, tasks=tasks)
    if places == {True}:
        return _run_on_slurm(command, sweep, only_plan)
    if only_plan:
        print("\n".join(f"{task.title} -> {task.folder}".strip() for task in sweep.tasks))
        return 0
    results = conclude(sweep, run_tasks(sweep.tasks))
    if sweep.multirun or len(sweep.tasks) > 1:
        print(describe(sweep, results))
    return exit_code(results)


def _check(settings: Settings) -> None:
    if not (settings["cluster"].get("server") or settings["cluster"].get("router_name")):
        check_tools(settings["tools"])
    out = Path(settings["out"])
    existing = next(path for path in (out, *out.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise ConfigError(
            f"Cannot write to {out}: {existing} is not a folder of yours. Give another out=DIR."
        )
    build_pipeline(settings).check()


def _run_on_slurm(command: str, sweep: Sweep, only_plan: bool) -> int:
    alike = {(task.out, task.stage): task for task in sweep.tasks}  # a run's shards all ask for the same
    asked = {
        key: request_for(task.settings, f"toolshed-{command}-{task.stage}".rstrip("-"))
        for key, task in alike.items()
    }
    requests = [asked[task.out, task.stage] for task in sweep.tasks]
    if only_plan:
        dry_run(sweep, requests)
        return 0
    earlier = still_running(sweep)
    submission = earlier or submit(sweep, requests)
    jobs = " ".join(dict.fromkeys(job.partition("_")[0] for job in submission.ids().values()))
    print(
        f"{'Already submitted' if earlier else 'Submitted'}: job {jobs}. Logs are in {submission.folder}",
        flush=True,
    )
    if not sweep.tasks[0].settings["cluster"]["wait"]:
        return 0
    try:
        outcomes = follow(submission) or []
    except KeyboardInterrupt:
        print(
            f"The work goes on. The same command follows it again; `scancel {jobs}` ends it.", file=sys.stderr
        )
        raise
    results = submission.results() or conclude(submission.sweep, outcomes)
    print(describe(sweep, results))
    return exit_code(results)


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
