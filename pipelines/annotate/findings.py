"""What a run found: its counts, its page and its closing lines in the terminal."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import rich.box
import rich.console
import rich.table

from toolshed.records import RunFolder
from toolshed.records.cards import OBJECT_COLUMNS, annotation_card, object_row
from toolshed.records.cards import is_unsaved as is_unsaved
from toolshed.records.report import Stat, Table, write_report

from ..runner.progress import printable

_ROWS_PRINTED = 20
_STATS = {
    "objects": "Objects",
    "objects_3d": "With a 3D box",
    "images_2d_only": "Images in 2D only",
    "unsaved": "With nothing saved",
}


def count_objects(run: RunFolder, summary: dict[str, Any]) -> None:
    labels: Counter[str] = Counter()
    measured = flat = 0
    for record in run.records():
        objects = record["output"].get("objects", ()) if record["status"] == "ok" else ()
        labels.update(found["label"] for found in objects)
        measured += sum(found["box_3d"] is not None for found in objects)
        flat += record["output"].get("only_2d", False)
    summary["headline"] |= {"objects": labels.total(), "objects_3d": measured, "images_2d_only": flat}
    summary["labels"] = dict(sorted(labels.items(), key=lambda pair: (-pair[1], pair[0])))


def count_unsaved(run: RunFolder, summary: dict[str, Any]) -> None:
    summary["headline"]["unsaved"] = unsaved = sum(map(is_unsaved, run.records()))
    if unsaved:
        summary["exit_code"] = 1


def write_page(run: RunFolder, summary: Mapping[str, Any], notes: Sequence[str]) -> None:
    figures = summary["headline"]
    stats = [
        Stat("Images annotated", f"{figures['samples']:,}"),
        *(Stat(label, f"{figures[key]:,}") for key, label in _STATS.items() if key in figures),
        Stat("Failed", f"{figures['failed']:,}", "bad" if figures["failed"] else ""),
    ]
    tools = run.info().get("tools", {})
    tables = [
        Table("Objects by label", ("Label", "Count"), list(summary.get("labels", {}).items()), folded=True),
        Table("Models", ("Tool", "Version"), [(name, tools[name]["version"]) for name in tools], folded=True),
    ]
    cards = map(annotation_card, run.sorted_records())
    shown = [table for table in tables if table.rows]
    write_report(run, "Annotations", summary, cards, stats=stats, tables=shown, notes=notes)


def print_findings(run: RunFolder, summary: Mapping[str, Any], notes: Sequence[str]) -> None:
    console = rich.console.Console(markup=False, highlight=False, emoji=False)
    figures = summary["headline"]
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
    if figures.get("objects", 0) > _ROWS_PRINTED:
        header: Sequence[str] = ("Object", "Count")
        rows = [[label, f"{count:,}"] for label, count in summary["labels"].items()]
    else:
        header = ("Image", *OBJECT_COLUMNS)
        done = (record for record in run.sorted_records() if record["status"] == "ok")
        rows = [[one["id"], *object_row(found)] for one in done for found in one["output"].get("objects", ())]
    for name in header:
        table.add_column(name, overflow="fold", justify="left" if name in ("Image", "Object") else "right")
    for row in itertools.islice(rows, _ROWS_PRINTED):
        table.add_row(*map(printable, row))
    if rows:
        console.print(table)
    counts = [f"{label}: {figures[key]:,}." for key, label in _STATS.items() if figures.get(key)]
    lines = [" ".join([f"Images annotated: {figures['samples']:,}.", *counts])]
    if figures["failed"]:
        lines.append(
            f"Failed: {figures['failed']:,}. The report gives the causes; the same command tries again."
        )
    for line in (*lines, *notes, f"Report: {run.path / 'report.html'}"):
        console.print(printable(line), soft_wrap=True)
