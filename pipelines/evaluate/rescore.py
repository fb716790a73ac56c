"""`toolshed score`: score a run's recorded replies again, with today's scorers and no model."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from typing import Any

from omegaconf import OmegaConf

from toolshed._util.files import replacing, to_json
from toolshed.errors import ConfigError
from toolshed.records import RunFolder
from toolshed.records.lock import FolderLock

from .display import print_results
from .marking import mark, open_eval_run
from .pipeline import Eval


def rescore(run: RunFolder) -> tuple[dict[str, Any], int]:
    """Rewrite the run's scores, summary and report. Returns the summary, and how many samples changed."""
    changed = 0
    with contextlib.ExitStack() as stack:
        try:
            stack.callback(FolderLock(run.path).release)
        except OSError as error:
            raise ConfigError(f"Cannot write to {run.path}: {error}. Copy the run first.") from error
        with replacing(run.path / "records.jsonl") as file:
            record: Any
            for record in run.records():
                if record["status"] == "ok":
                    before = record.get("scores"), record.get("published_scores")
                    mark(record)
                    changed += before != (record["scores"], record["published_scores"])
                file.write(to_json(record) + b"\n")
        stopped = (run.summary() or {}).get("stopped")
        return Eval(OmegaConf.create({"pipeline": {}})).finish(run, stopped), changed


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="toolshed score", description="Score a run again, without a model.")
    parser.add_argument("run", metavar="RUN", help="the folder of a `toolshed eval` run")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    options = parser.parse_args(argv)
    run = open_eval_run(options.run)
    summary, changed = rescore(run)
    if options.json:
        print(json.dumps(summary, indent=2))
    else:
        print_results(run, summary)
    print(f"The scores of {changed:,} of {summary['samples']['ok']:,} samples changed.", file=sys.stderr)
    return int(summary["exit_code"])
