"""The evaluation's page: a card for each sample, with its truth and its prediction drawn on the image."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from toolshed.records import Record, RunFolder
from toolshed.records.report import Card, Mark, Table, Tone, write_report
from toolshed.scoring import read_prediction, read_truth
from toolshed.scoring.coordinates import read_points
from toolshed.scoring.regions import hull_outline

from .display import health, tables
from .marking import benchmark_score

_TRUTH, _PREDICTION, _MENTIONED = "#22c55e", "#e11dc8", "#0ea5e9"
_MAX_MENTIONED = 8
_GRIPPER = (3, 1, 0, 2, 4)  # tip, base, centre, base, tip
_FAILURES = {"fault": "fault", "error": "error", "bad_input": "bad input"}


def write_eval_report(run: RunFolder, summary: Mapping[str, Any]) -> None:
    data, info = run.config()["data"], run.info()
    own = data.get("path") and not data.get("benchmarks")
    questions = Path(data["path"]).name if own else data.get("name", "a table")
    write_report(
        run,
        f"{info['model']} on {questions}, {'with' if info['schemas'] else 'without'} tools",
        {**summary, "tools": {}},  # their outcomes stand above the scores here
        (_card(run, record) for record in run.sorted_records()),
        stats=health(summary),
        tables=tables(summary),
        notes=[
            *summary["notes"],
            "The truth is green, the prediction magenta and a question's own points blue.",
        ],
    )


def _card(run: RunFolder, record: Record) -> Card:
    asked = record["input"]
    question = asked["question"].replace("<image>", "").strip()
    outcome, badge, tone = _outcome(record)
    truth = "the green mask" if asked["task"] == "point_in_mask" else asked["ground_truth"]
    fields = {"Question": question, "Truth": truth}
    facets: dict[str, Any] = {"Benchmark": asked["benchmark"], "Type": asked["type"], "Task": asked["task"]}
    facets["Outcome"] = outcome
    caption = " ".join(question.split())[:160]
    if record["status"] == "ok":
        fields["Answer"] = record["output"]["answer"][:2000] or "none"
        if asked["task"] in ("choice", "yes_no"):  # which have nothing to draw
            caption = f"Truth {truth[:20]}, answer {fields['Answer'][:20]}. {caption}"
        facets["Stop"] = record["stop_reason"].replace("_", " ")
        facets["Calls"] = sorted({call["outcome"] for call in record["calls"]})
    return Card(
        title=record["id"],
        caption=caption,
        badge=badge,
        tone=tone,
        image=next(iter(record["images"]), None),
        marks=list(_marks(run, record)),
        facets=facets,
        fields=fields,
        table=_metrics(record) if record["status"] == "ok" else None,
        record=record,
    )


def _outcome(record: Record) -> tuple[str, str, Tone]:
    """The filter's value, the badge and its tone."""
    if record["status"] != "ok":
        return _FAILURES[record["status"]], _FAILURES[record["status"]], "bad"
    scores = record["scores"]
    if not scores["readable"]:
        return "unreadable", "unreadable", "warn"
    word = "right" if scores["passed"] else "wrong"
    graded = f"{'MACE' if 'mace' in scores else 'IoU'} {100 * benchmark_score(scores):.0f}"
    return word, word if "correct" in scores else graded, "good" if scores["passed"] else "bad"


def _metrics(record: Any) -> Table:
    variants = [record["scores"]]
    if record["published_scores"] != record["scores"]:
        variants.append(record["published_scores"])

    def shown(value: float) -> str:
        return ("yes" if value else "no") if isinstance(value, bool) else f"{value:.3f}"

    names = [name for name in variants[0] if name not in ("readable", "passed", "first_character")]
    rows = [
        [label, *(shown(scores[name]) for name in names)]
        for label, scores in zip(("corrected", "published"), variants, strict=False)
    ]
    return Table("Scores", ["", *names], rows)


def _marks(run: RunFolder, record: Record) -> Iterator[Mark]:
    task = record["input"]["task"]
    if task == "point_in_mask":
        mask = Image.fromarray(read_truth(task, record["input"]["ground_truth"]))
        yield Mark("mask", color=_TRUTH, label="truth", image=run.blobs.put(mask))
    else:
        yield from _shapes(task, read_truth(task, record["input"]["ground_truth"]), _TRUTH, "truth")
    mentioned = [p for p in read_points(record["input"]["question"]) if min(p) > 0 and max(p) < 1]
    if 0 < len(mentioned) <= _MAX_MENTIONED:
        yield Mark("points", mentioned, _MENTIONED, "in the question")
    predicted = read_prediction(task, record["output"].get("response"))
    if predicted is not None and task.startswith("point_"):
        yield Mark("points", [predicted], _PREDICTION, "prediction")
    elif predicted is not None:
        yield from _shapes(task, predicted, _PREDICTION, "prediction")


def _shapes(task: str, value: Any, color: str, label: str) -> Iterator[Mark]:
    if task == "grasp":
        yield Mark("line", [value[index] for index in _GRIPPER], color, label)
        yield Mark("points", value[:1], color, label)
    elif task in ("boxes", "pose", "point_in_hull"):
        for points in value if task == "boxes" else [value]:
            outline = hull_outline(points)
            yield Mark("polygon" if len(outline) > 1 else "points", outline, color, label)
