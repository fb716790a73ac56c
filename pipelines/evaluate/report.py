"""The evaluation's page: a card for each sample, with its truth and its prediction drawn on the image."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toolshed.records import RunFolder
from toolshed.records.cards import question_card
from toolshed.records.report import write_report
from toolshed.results.tables import health, tables


def write_eval_report(run: RunFolder, summary: Mapping[str, Any]) -> None:
    data, info = run.config()["data"], run.info()
    own = data.get("path") and not data.get("benchmarks")
    questions = Path(data["path"]).name if own else data.get("name", "a table")
    write_report(
        run,
        f"{info['model']} on {questions}, {'with' if info['schemas'] else 'without'} tools",
        {**summary, "tools": {}},  # their outcomes stand above the scores here
        (question_card(record, run.blobs.put) for record in run.sorted_records()),
        stats=health(summary),
        tables=tables(summary),
        notes=[
            *summary["notes"],
            "The truth is green, the prediction magenta and a question's own points blue.",
        ],
    )
