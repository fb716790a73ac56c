"""A record as a card, for its run's report and for the web app."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from PIL import Image

from toolshed.records.annotations import ASSUMED_UP, OBJECT_COLUMNS, completed, explain, object_row
from toolshed.records.report import Card, Mark, Table, Tone
from toolshed.records.shapes import ImageRef, Record
from toolshed.scoring import TASKS, Context, read_prediction, read_truth
from toolshed.scoring.coordinates import read_points
from toolshed.scoring.regions import hull_outline
from toolshed.scoring.tasks import WITH_COORDINATES

Store = Callable[[Image.Image], ImageRef]

_TRUTH, _PREDICTION, _MENTIONED = "#22c55e", "#e11dc8", "#0ea5e9"
_MAX_MENTIONED = 8
_GRIPPER = (3, 1, 0, 2, 4)  # tip, base, centre, base, tip
_FAILURES = {"fault": "fault", "error": "error", "bad_input": "bad input"}
_FOCAL_SOURCES = {
    "calibration": "calibrated",
    "published": "the data set's default",
    "exif": "from EXIF",
    "model": "estimated by the depth model",
    "field_of_view": "a guess",
}
_UP_SOURCES = {"level_surface": "from a floor or table", "assumed_level": f"a guess: {ASSUMED_UP}"}


def plain_card(record: Record) -> Card:
    """A record of any pipeline."""
    fields: dict[str, object] = {}
    for part in map(record.get, ("input", "output", "scores")):
        fields |= {name: str(value)[:2000] for name, value in part.items()} if isinstance(part, dict) else {}
    status, images = str(record["status"]), record.get("images")
    return Card(
        record["id"],
        str(record.get("error") or fields.get("question") or "")[:200],
        status.replace("_", " "),
        "" if status == "ok" else "bad",
        images[0] if isinstance(images, list) and images else None,
        fields=fields,
        record=record,
    )


def question_card(record: Record, store: Store) -> Card:
    """An evaluation's sample or a trainer's rollout. `store` keeps a mask where the page can get it."""
    asked = record["input"]
    question = asked["question"].replace("<image>", "").strip()
    outcome, badge, tone = outcome_of(record)
    truth = "the outlined area" if asked["task"] == "point_in_mask" else asked["ground_truth"]
    fields = {"Question": question, "Truth": truth}
    facets: dict[str, Any] = {
        key.title(): asked[key] for key in ("benchmark", "type", "task") if key in asked
    }
    facets["Outcome"] = outcome
    caption = " ".join(question.split())[:160]
    if record["status"] == "ok":
        fields["Answer"] = record["output"]["answer"][:2000] or "none"
        fields |= {
            name: str(value)[:2000]
            for name, value in record["output"].get("details", {}).items()
            if name not in fields
        }
        if asked["task"] not in WITH_COORDINATES:  # so there is nothing to draw
            true, given = (text[:20] + "…" * (len(text) > 20) for text in (str(truth), fields["Answer"]))
            caption = f"Truth {true}, answer {given}. {caption}"
        facets["Stop"] = str(record["stop_reason"]).replace("_", " ")
        facets["Calls"] = sorted({call["outcome"] for call in record["calls"]})
    return Card(
        title=record["id"],
        caption=caption,
        badge=badge,
        tone=tone,
        image=next(iter(record["images"]), None),
        marks=list(_marks(record, store)),
        facets=facets,
        fields=fields,
        table=_metrics(record) if record["status"] == "ok" and "scores" in record else None,
        record=record,
    )


def outcome_of(record: Record) -> tuple[str, str, Tone]:
    """The filter's value, the badge and its tone."""
    if record["status"] != "ok":
        return _FAILURES[record["status"]], _FAILURES[record["status"]], "bad"
    if not (scores := record.get("scores")):  # a rollout whose reward came from the trainer's own function
        return "not scored", "not scored", ""
    if record["output"].get("doubtful_unit") and not scores["passed"]:
        return "doubtful unit", "doubtful unit", "warn"
    if not scores["readable"] and not scores["reward"]:
        return "unreadable", "unreadable", "warn"
    word = "right" if scores["passed"] else "wrong"
    task, badge = record["input"]["task"], word
    if task == "grasp":
        badge = f"MACE {scores['mace']:.0f}"
    elif task in ("boxes", "pose", "number"):
        badge = f"{'MRA' if task == 'number' else 'IoU'} {100 * scores['reward']:.0f}"
    elif task not in TASKS and task != "judge":
        badge = f"reward {scores['reward']:.2f}"
    return word, badge, "good" if scores["passed"] else "bad"


def _metrics(record: Any) -> Table:
    variants = [record["scores"]]
    if record.get("published_scores", record["scores"]) != record["scores"]:
        variants.append(record["published_scores"])

    def shown(value: float) -> str:
        return ("yes" if value else "no") if isinstance(value, bool) else f"{value:.3f}"

    names = [
        name for name in variants[0] if name not in ("readable", "passed", "first_character", "mra_strict")
    ]
    rows = [
        [label, *(shown(scores[name]) for name in names)]
        for label, scores in zip(("corrected", "published"), variants, strict=False)
    ]
    return Table("Scores", ["", *names], rows)


def _marks(record: Record, store: Store) -> Iterator[Mark]:
    task, context = record["input"]["task"], Context.of(record["input"])
    if task == "point_in_mask":
        mask = Image.fromarray(read_truth(task, record["input"]["ground_truth"]))
        yield Mark("mask", color=_TRUTH, label="truth", image=store(mask))
    elif task in WITH_COORDINATES and "scores" in record:  # without scores, its unit may be unknown
        yield from _shapes(task, read_truth(task, record["input"]["ground_truth"], context), _TRUTH, "truth")
    mentioned = [p for p in read_points(record["input"]["question"]) if min(p) > 0 and max(p) < 1]
    if 0 < len(mentioned) <= _MAX_MENTIONED:
        yield Mark("points", mentioned, _MENTIONED, "in the question")
    if task not in WITH_COORDINATES:
        return
    predicted = read_prediction(task, record["output"].get("response"), context=context)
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


def is_unsaved(record: Record) -> bool:
    """Whether a model ended its episode without saving any data."""
    return record["status"] == "ok" and record["output"].get("data", True) is None


def annotation_card(record: Record) -> Card:
    name, given, output = record["id"], record["input"], record["output"]
    if record["status"] != "ok":
        state = record["status"].replace("_", " ")
        picture = next(iter(record["images"]), None)
        return Card(
            name, record["error"][:300], state, "bad", picture, facets={"Result": state}, record=record
        )
    fields: dict[str, object] = {"Size": f"{given['width']} × {given['height']} px"}
    if "objects" not in output:
        state = "nothing saved" if is_unsaved(record) else "saved"
        fields |= {"Data": json.dumps(output["data"], indent=2, ensure_ascii=False)}
        return Card(
            name,
            str(output.get("response") or "")[:200],
            state,
            "warn" if is_unsaved(record) else "good",
            record["images"][0],
            facets={"Result": state},
            fields=fields | {"Stopped": record.get("stop_reason")},
            record=record,
        )
    return _objects_card(record, completed(output), fields)


def _objects_card(record: Record, image: Mapping[str, Any], fields: dict[str, object]) -> Card:
    objects = image["objects"]
    labels = Counter(found["label"] for found in objects)
    caveats = [caveat for found in objects for caveat in found["size_caveats"]]
    state = "nothing found" if not objects else "2D only" if image["only_2d"] else "3D"
    badge: tuple[str, Tone] = (
        ("3D, estimates", "warn") if caveats else (state, "good" if state == "3D" else "")
    )
    sizes = {"estimated" if found["size_caveats"] else "measured" for found in objects if found["box_3d"]}
    remarks = [
        explain(caveats),
        *(f"{found['label']}: {found['note']}" for found in objects if "note" in found),
    ]
    rows = [object_row(image, found) for found in objects]
    return Card(
        record["id"],
        ", ".join(label if count == 1 else f"{label} × {count}" for label, count in labels.items()),
        *badge,
        image["overlay"],
        facets={"Result": state, "Label": list(labels), "Sizes": sorted(sizes)},
        fields=fields | _view_fields(image),
        table=Table("Objects", OBJECT_COLUMNS, rows, " ".join(filter(None, remarks))) if objects else None,
        record=record,
    )


def _view_fields(image: Mapping[str, Any]) -> dict[str, object]:
    fields: dict[str, object] = {"Depth": image["depth"] or "none"}
    if image["camera"]:
        source = ", ".join(filter(None, (_FOCAL_SOURCES.get(image["focal_source"]), image["camera_from"])))
        fields["Focal length"] = f"{image['camera']['fx']:.0f} px ({source or 'from the depth tool'})"
    if image["up"]:
        direction = ", ".join(f"{part:.2f}" for part in image["up"])
        fields["Up"] = f"({direction}), {_UP_SOURCES[image['up_source']]}"
    elif not image["only_2d"]:
        fields["Up"] = "unknown, so there are no heights"
    if image["objects_left_out"]:
        fields["Left out"] = f"{image['objects_left_out']} less confident, past pipeline.max_objects"
    return fields | {key.title(): "\n".join(image[key]) for key in ("warnings", "notes") if image[key]}
