"""`toolshed score`: score a run's recorded replies again, with today's scorers and no model."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import itertools
import json
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from toolshed._util.coroutines import run_sync
from toolshed._util.files import replacing, to_json
from toolshed._util.settings import parse_settings
from toolshed.agent.pictures import fitted_size
from toolshed.errors import ConfigError, ToolshedError
from toolshed.grading import Grader
from toolshed.records import RunFolder
from toolshed.records.lock import FolderLock
from toolshed.scoring import ScoringSettings

from ..runner.progress import printable
from .display import print_results, terminal
from .pipeline import Eval
from .run_scores import open_eval_run

_SAMPLES_AT_ONCE = 16


def rescore(run: RunFolder, overrides: Sequence[str] = ()) -> tuple[dict[str, Any], int]:
    """Rewrite the run's scores, summary and report. Returns the summary, and how many samples changed.

    If a sample cannot be scored, this raises and leaves the run as it was.

    Args:
        run: A finished or an unfinished evaluation.
        overrides: Scoring settings in place of the run's own, such as `data.answer_points=pixels`.
    """
    saved = run.config().get("data") or {}
    with contextlib.ExitStack() as stack:
        grader = stack.enter_context(contextlib.closing(Grader(_settings(saved, overrides))))
        try:
            stack.callback(FolderLock(run.path).release)
        except OSError as error:
            raise ConfigError(f"Cannot write to {run.path}: {error}. Copy the run first.") from error
        changed = run_sync(_rewrite(run, grader))
        stopped = (run.summary() or {}).get("stopped")
        return Eval(OmegaConf.create({"pipeline": {}})).finish(run, stopped), changed


def _settings(saved: Mapping[str, Any], overrides: Sequence[str]) -> ScoringSettings:
    for override in overrides:
        if not re.match(r"\+*data\.[^=]+=", override):
            raise ConfigError(
                f"{override!r} is no scoring setting. Give data.KEY=VALUE; see docs/scoring.md."
            )
    own = {
        key: value
        for key, value in saved.items()
        if key in ScoringSettings.model_fields and value is not None
    }
    try:
        given = OmegaConf.from_dotlist([override.lstrip("+").removeprefix("data.") for override in overrides])
        return parse_settings(ScoringSettings, OmegaConf.merge(own, given), "data")
    except (OmegaConfBaseException, yaml.YAMLError, TypeError) as error:
        raise ConfigError(f"Cannot read {' '.join(overrides)}: {error}") from None


async def _rewrite(run: RunFolder, grader: Grader) -> int:
    changed, records = 0, iter(run.records())
    limits = run.config()["pipeline"].get("limits") or {}
    max_image_pixels = limits.get("max_image_pixels")
    with replacing(run.path / "records.jsonl") as file:
        while batch := list(itertools.islice(records, _SAMPLES_AT_ONCE)):
            changed += sum(
                await asyncio.gather(*(_score(record, grader, max_image_pixels) for record in batch))
            )
            file.writelines(to_json(record) + b"\n" for record in batch)
    return changed


async def _score(record: Any, grader: Grader, max_image_pixels: int | None) -> bool:
    """Whether its scores changed."""
    if record["status"] != "ok":
        return False
    asked, settings = record["input"], grader.settings
    before = record.get("scores"), record.get("published_scores")
    own_task = asked.pop("task_of_run", asked["task"])  # kept, so that the run's own settings restore it
    asked["task"] = settings.scorer_named(settings.task or asked.get("task_word", "")) or own_task
    asked |= {"task_of_run": own_task} if asked["task"] != own_task else {}
    if "image_size" not in asked and record["images"]:  # as in the first release's records
        asked["image_size"] = [record["images"][0]["width"], record["images"][0]["height"]]
        asked["shown_size"] = list(fitted_size(tuple(asked["image_size"]), max_image_pixels))
    try:
        await grader.grade(record, also_published=True)
    except ToolshedError as error:
        raise type(error)(f"{record['id']}: {error}\nNo score was changed.") from error
    return bool(before != (record["scores"], record["published_scores"]))


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="toolshed score", description="Score a run again, without a model.")
    parser.add_argument("run", metavar="RUN", help="the folder of a `toolshed eval` run")
    parser.add_argument(
        "overrides", nargs="*", metavar="data.KEY=VALUE", help="a scoring setting in place of the run's own"
    )
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    options = parser.parse_intermixed_args(argv)
    run = open_eval_run(options.run)
    summary, changed = rescore(run, options.overrides)
    if options.json:
        print(json.dumps(summary, indent=2))
    else:
        print_results(run, summary)
        for caveat in summary.get("caveats", ()):
            terminal().print(printable(f"Note: {caveat}"))
    print(f"The scores of {changed:,} of {summary['samples']['ok']:,} samples changed.", file=sys.stderr)
    return int(summary["exit_code"])
