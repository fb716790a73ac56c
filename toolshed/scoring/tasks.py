"""The seven tasks: how each reads its truth and its answer, and what it reports."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any

from toolshed.errors import ConfigError, InputError, unknown

from . import grasp, regions
from .answers import MAX_ANSWER_CHARS, final_answer, read_choice, read_yes_no
from .context import Context
from .coordinates import read_boxes, read_grasp, read_points

Scores = dict[str, float]

VARIANTS = ("corrected", "published")
_TRUTH_FORMS = {
    "choice": "a letter",
    "yes_no": "Yes or No",
    "point_in_hull": "a list of (x, y)",
    "point_in_mask": "a base64 PNG mask that is not blank",
    "boxes": "boxes with an area, as [x1, y1, x2, y2] or four (x, y) corners each",
    "pose": "eight (x, y) corners that enclose an area",
    "grasp": "five (x, y) points whose two finger bases differ",
}
TASKS = tuple(_TRUTH_FORMS)

_TASK_OF_TYPE = {"pose": "pose", "grasp": "grasp", "bounding_box": "boxes", "bbox": "boxes"}
_ASKS_FOR_BOX = re.compile(r"bounding[ _-]?box|\bbbox", re.I)
_ASKS_FOR_POSE = re.compile(r"\bpose\b|\bcuboid|\b3d (?:bounding )?box|\b(?:8|eight) (?:\w+ )?corners", re.I)


def score(
    task: str,
    response: str | None,
    ground_truth: Any,
    variant: str = "corrected",
    context: Context | None = None,
) -> Scores:
    """Score a model's reply.

    Returns `reward` (0 to 1, higher is better), `readable`, and the task's own metrics. No reply makes
    this raise; a truth that does not fit the task raises InputError.
    """
    truth = read_truth(task, ground_truth)
    predicted = read_prediction(task, response, variant, truth)
    readable = predicted is not None
    scores: Scores
    if task in ("choice", "yes_no"):
        scores = {"reward": float(predicted == truth), "correct": predicted == truth}
        if task == "choice":
            scores["first_character"] = readable and final_answer(response)[:1].upper() == truth
    elif task in ("point_in_hull", "point_in_mask"):
        point_at = regions.point_at_hull if task == "point_in_hull" else regions.point_at_mask
        hit, nearness = point_at(predicted, truth) if readable else (False, 0.0)
        scores = {"reward": max(float(hit), nearness), "correct": hit, "nndc": nearness}
    elif task == "boxes":
        overlaps = [[regions.hull_iou(box, true) for true in truth] for box in predicted or ()] or [[0.0]]
        iou = sum(map(max, overlaps)) / len(overlaps)
        coverage = sum(map(max, zip(*overlaps, strict=True))) / len(truth)
        scores = {"reward": iou, "iou": iou, "coverage": coverage}
    elif task == "pose":
        iou = regions.hull_iou(predicted, truth) if readable else 0.0
        scores = {"reward": iou, "iou": iou}
    else:
        order = grasp.MIRRORED if variant == "corrected" else grasp.BASES_FOR_TIPS
        nce = grasp.nce(predicted, truth, order) if readable else grasp.WORST_NCE
        mace = grasp.mace(predicted, truth) if readable else 0.0
        scores = {"reward": 1 - nce / grasp.WORST_NCE, "nce": nce, "mace": mace}
        scores["success"] = mace > grasp.SUCCESS_MACE
    return scores | {"readable": readable}


def passed(scores: Mapping[str, float]) -> bool:
    """Right or wrong, for pass@k and for flips: a hit, a successful grasp, or an overlap above a half."""
    verdicts = (scores[key] for key in ("passed", "correct", "success") if key in scores)
    return next(verdicts, scores["reward"]) > 0.5


def read_prediction(
    task: str,
    response: str | None,
    variant: str = "corrected",
    truth: Any = None,
    context: Context | None = None,
) -> Any:
    """What a reply answers: a letter, a bool, a point, or lists of points. None if it is unreadable."""
    _check("task", task, TASKS)
    _check("variant", variant, VARIANTS)
    answer = final_answer(response)
    if task in ("point_in_hull", "point_in_mask"):
        return next(iter(read_points(answer)), None)
    if task == "grasp" and variant == "published":
        # The published reader loses negative points, which would put such a truth out of reach.
        return grasp.read_as_published(answer, keep_negative=bool(truth) and min(map(min, truth)) < 0)
    return _read(task, answer)


def read_truth(task: str, ground_truth: Any, context: Context | None = None) -> Any:
    """A ground truth (text, or the lists that the text would spell) as data. A mask is a bool array."""
    _check("task", task, TASKS)
    text = _as_text(ground_truth)
    truth = None
    if task == "point_in_mask":
        truth = _mask(text)
    elif len(text) <= 10 * MAX_ANSWER_CHARS:
        truth = _read(task, text)
    if truth is None or _degenerate(task, truth):
        raise InputError(f"The ground truth {text[:80]!r} does not fit {task}: give {_TRUTH_FORMS[task]}.")
    return truth


def detect_task(ground_truth: Any, data_source: str = "", extra_info: Mapping[str, Any] | None = None) -> str:
    """The task of a row in verl's layout.

    `extra_info["task"]` decides if it names one. Otherwise the truth's shape does; for a list of points,
    so do the end of `data_source`, `extra_info["qa_type"]` and the wording of `extra_info["question"]`.
    """
    extra = extra_info or {}
    if extra.get("task") in TASKS:
        return str(extra["task"])
    text = _as_text(ground_truth)
    if text.startswith(("iVBORw0KGgo", "data:image/")):
        return "point_in_mask"
    if re.fullmatch(r"(?i)(yes|no|true|false)[.!]?", text):
        return "yes_no"
    if re.fullmatch(r"\(?[A-Za-z][.)]?|\(?[A-Z][.)] .*", text):
        return "choice"
    points = read_points(text)
    if not points and read_boxes(text):
        return "boxes"
    if not points:
        raise InputError(
            f"The ground truth {text[:80]!r} fits no task. Give a letter, Yes or No, points, boxes or a "
            "base64 PNG mask; for a worded answer, add a `choices` column."
        )
    kind, question = str(extra.get("qa_type") or "").lower(), str(extra.get("question") or "")
    if named := _TASK_OF_TYPE.get(kind) or _TASK_OF_TYPE.get(re.split("[-/]", data_source.lower())[-1]):
        return named
    if "finger" in text.lower() or (len(points) == 5 and "finger" in question.lower()):
        return "grasp"
    if kind in ("vacant", "object", "point"):
        return "point_in_hull"
    if len(points) == 8 and _ASKS_FOR_POSE.search(question):
        return "pose"
    return "boxes" if _ASKS_FOR_BOX.search(question) and read_boxes(text) else "point_in_hull"


def _read(task: str, text: str) -> Any:
    if task == "point_in_hull":
        return read_points(text) or None
    if task == "pose":
        return corners if len(corners := read_points(text)) == 8 else None
    return {"choice": read_choice, "yes_no": read_yes_no, "boxes": read_boxes, "grasp": read_grasp}[task](
        text
    )


def _degenerate(task: str, truth: Any) -> bool:
    if task == "grasp":
        return grasp.width(truth) < 1e-9
    shapes = truth if task == "boxes" else [truth] if task == "pose" else []
    return any(regions.hull_area(shape) == 0 for shape in shapes)


@functools.lru_cache(maxsize=8)  # a GRPO group scores the same mask many times in a row
def _mask(text: str) -> regions.Mask | None:
    mask = regions.decode_mask(text)
    if mask is not None:
        mask.flags.writeable = False
    return mask


def _as_text(ground_truth: Any) -> str:
    return str(ground_truth.tolist() if hasattr(ground_truth, "tolist") else ground_truth).strip()


def _check(kind: str, name: str, valid: tuple[str, ...]) -> None:
    if name not in valid:
        raise ConfigError(unknown(kind, name, valid))
