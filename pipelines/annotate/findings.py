"""What a run found: its counts, its page and its closing lines in the terminal."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import rich.box
import rich.console
import rich.table

from toolshed.records import RunFolder
from toolshed.records.annotations import ASSUMED_UP, CAVEATS, OBJECT_COLUMNS, completed, object_row
from toolshed.records.cards import annotation_card
from toolshed.records.cards import is_unsaved as is_unsaved
from toolshed.records.report import Stat, Table, write_report

from ..runner.progress import printable

_ROWS_PRINTED = 20
_MAX_SENTENCES = 20  # distinct warnings, or notes; each image's entry in annotations.json has its own
_STATS = {
    "objects": "Objects",
    "objects_3d": "With a 3D box",
    "objects_estimated": "Of these, estimates",
    "images_2d_only": "Images in 2D only",
    "unsaved": "With nothing saved",
}


def count_objects(run: RunFolder, summary: dict[str, Any]) -> None:
    labels: Counter[str] = Counter()
    caveats: Counter[str] = Counter()
    counts = dict.fromkeys(("objects", "objects_3d", "objects_estimated", "images_2d_only"), 0)
    up_sources: Counter[str] = Counter()
    for _, image in _images(run):
        counts["images_2d_only"] += image["only_2d"]
        if any(found["box_3d"] for found in image["objects"]):
            up_sources[image["up_source"] or "unknown"] += 1
        for found in image["objects"]:
            labels[found["label"]] += 1
            caveats.update(found["size_caveats"])
            counts["objects"] += 1
            counts["objects_3d"] += found["box_3d"] is not None
            counts["objects_estimated"] += bool(found["size_caveats"])
    summary["headline"] |= counts
    summary["size_caveats"] = {name: caveats[name] for name in CAVEATS if caveats[name]}
    summary["up_sources"] = dict(sorted(up_sources.items()))
    summary["labels"] = dict(sorted(labels.items(), key=lambda pair: (-pair[1], pair[0])))


def collect_warnings(run: RunFolder, summary: dict[str, Any]) -> None:
    """Add the warnings about the folder and its images, and the notes on how their files were read."""
    summary["warnings"] = [*run.info().get("warnings", ()), *_distinct(run, _warnings_of)]
    summary["notes"] = _distinct(run, lambda image: image.get("notes", ()))


def warn_of_names_not_found(run: RunFolder, summary: dict[str, Any]) -> None:
    """The detector's calls tell, since it may answer a name with another label, as "cups" with "cup"."""
    was_found: dict[str, bool] = {}
    for record in run.records():
        for call in record["calls"]:
            if (name := call["arguments"].get("obj_name")) and call["outcome"] in ("ok", "no_result"):
                was_found[name] = was_found.get(name, False) or call["outcome"] == "ok"
    if missing := sorted(name for name, found in was_found.items() if not found):
        summary["warnings"].append(f"Not found in any image: {', '.join(missing)}.")


def _warnings_of(image: Mapping[str, Any]) -> Iterator[str]:
    yield from image.get("warnings", ())
    if image.get("objects_left_out"):
        yield "Some detections were left out. Raise pipeline.max_objects to keep them."


def _distinct(run: RunFolder, sentences_of: Callable[[Mapping[str, Any]], Iterable[str]]) -> list[str]:
    """Each sentence once, the commonest first, after the first image that it concerns."""
    counts: Counter[str] = Counter()
    first: dict[str, str] = {}
    for name, image in _images(run):
        for sentence in sentences_of(image):
            counts[sentence] += 1
            first[sentence] = min(first.get(sentence, name), name)
    ranked = sorted(counts, key=lambda sentence: (-counts[sentence], first[sentence], sentence))
    lines = []
    for sentence in ranked[:_MAX_SENTENCES]:
        others = f" and {counts[sentence] - 1:,} more" if counts[sentence] > 1 else ""
        lines.append(f"{first[sentence]}{others}: {sentence}")
    if rest := ranked[_MAX_SENTENCES:]:
        lines.append(f"annotations.json has {len(rest):,} more.")
    return lines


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
        Table("Warnings", ("",), [(warning,) for warning in summary["warnings"]]),
        Table("How the files were read", ("",), [(note,) for note in summary["notes"]]),
        Table("Why sizes are estimates", ("Caveat", "Objects"), _caveat_rows(summary)),
        Table("Objects by label", ("Label", "Count"), list(summary.get("labels", {}).items()), folded=True),
        Table("Models", ("Tool", "Version"), [(name, tools[name]["version"]) for name in tools], folded=True),
    ]
    cards = map(annotation_card, run.sorted_records())
    shown = [table for table in tables if table.rows]
    write_report(run, "Annotations", summary, cards, stats=stats, tables=shown, notes=notes)


def print_findings(run: RunFolder, summary: Mapping[str, Any], notes: Sequence[str]) -> None:
    console = rich.console.Console(markup=False, highlight=False, emoji=False)
    figures = summary["headline"]
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    if figures.get("objects", 0) > _ROWS_PRINTED:
        header: Sequence[str] = ("Object", "Count")
        rows = [[label, f"{count:,}"] for label, count in summary["labels"].items()]
    else:
        header = ("Image", *OBJECT_COLUMNS)
        rows = [
            [name, *object_row(image, found)]
            for name, image in _images(run)
            for found in image.get("objects", ())
        ]
        rows.sort(key=lambda row: row[0])
    for name in header:
        is_text = name in ("Image", "Object", "Caveats")
        # Units go on a line of their own, and sizes lose their spaces, so that the table fits 80 columns.
        title = name.replace(" (", "\n(")
        table.add_column(title, overflow="fold", no_wrap=not is_text, justify="left" if is_text else "right")
    for row in itertools.islice(rows, _ROWS_PRINTED):
        table.add_row(*(printable(cell).replace(" × ", "×").replace(" (deg", "\n(deg") for cell in row))
    if rows:
        console.print(table)
    counts = [f"{label}: {figures[key]:,}." for key, label in _STATS.items() if figures.get(key)]
    lines = [" ".join([f"Images annotated: {figures['samples']:,}.", *counts])]
    if caveats := _caveat_rows(summary):
        lines += ["Why sizes are estimates (~):", *(f"  {words} ({count:,})" for words, count in caveats)]
    if count := summary.get("up_sources", {}).get("assumed_level"):
        lines.append(f"Images whose heights are guesses (~), since {ASSUMED_UP}: {count:,}.")
    if count := summary.get("up_sources", {}).get("unknown"):
        lines.append(f"Images without heights, since it is not known which way is up: {count:,}.")
    lines += [f"Note: {note}" for note in summary["notes"]]
    lines += [f"Warning: {warning}" for warning in summary["warnings"]]
    if figures["failed"]:
        lines.append(
            f"Failed: {figures['failed']:,}. The report gives the causes; the same command tries again."
        )
    for line in (*lines, *notes, f"Report: {run.path / 'report.html'}"):
        console.print(printable(line), soft_wrap=True)


def _images(run: RunFolder) -> Iterator[tuple[str, dict[str, Any]]]:
    return (
        (record["id"], completed(record["output"])) for record in run.records() if record["status"] == "ok"
    )


def _caveat_rows(summary: Mapping[str, Any]) -> list[tuple[str, int]]:
    counts = summary.get("size_caveats", {})
    return [(f"{CAVEATS[name].tag}: {CAVEATS[name].meaning}", count) for name, count in counts.items()]
