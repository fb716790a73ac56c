"""`toolshed upload`: send run folders to Weave and W&B after the fact, as from a node with no network."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from toolshed.records import RunFolder
from toolshed.tracing import TracingSettings, open_tracer
from toolshed.tracing.settings import BACKENDS

_PATIENCE_S = 60.0  # nothing is waiting for this command


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="toolshed upload",
        description="Send runs to Weave and W&B. Defaults come from each run's own tracing settings.",
    )
    parser.add_argument("runs", metavar="RUN", nargs="+", type=Path, help="a run folder, or a sweep's folder")
    parser.add_argument("--to", choices=(*BACKENDS, "both"), help="default: as the run had it, else both")
    for name in ("project", "entity", "name", "group"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--sample", type=float, metavar="SHARE", help="the share of episodes, from 0 to 1")
    args = parser.parse_args(argv)
    os.environ.pop("WANDB_MODE", None)  # left over from the offline run, it would defeat this command

    runs = [run for path in args.runs for run in _runs_in(path)]
    jobs = [(run, run.config(), _settings(run, args)) for run in runs]  # refuse before sending anything
    failed = False
    for run, config, settings in jobs:
        for _ in run.records():  # a damaged line is reported by its number
            pass
        failed |= any(delivery.problem for delivery in open_tracer(settings, run.path, config).finish())
    return int(failed)


def _runs_in(path: Path) -> list[RunFolder]:
    run = RunFolder(path)
    inner = [] if run.exists() else sorted(run.path.glob("*/run.json"))
    return [RunFolder(found.parent) for found in inner] or [run]


def _settings(run: RunFolder, args: argparse.Namespace) -> TracingSettings:
    given: dict[str, Any] = dict(run.config().get("tracing") or {})
    if args.to or not any(given.get(backend) for backend in BACKENDS):
        given |= {backend: args.to in (backend, "both", None) for backend in BACKENDS}
    for name in ("project", "entity", "name", "group", "sample"):
        if getattr(args, name) is not None:
            given[name] = getattr(args, name)
    return TracingSettings.parse(given | {"offline": False, "patience_s": _PATIENCE_S})
