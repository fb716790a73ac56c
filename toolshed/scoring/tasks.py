"""The built-in scorers: how each reads its truth and its answer, and what it reports."""

from __future__ import annotations

from collections.abc import Mapping
from threading import Lock
from typing import Any

import cachetools

from toolshed.errors import ConfigError, InputError, unknown

from . import coordinates, grasp, regions
from .answers import MAX_ANSWER_CHARS, answer_text, read_letter, read_yes_no, unboxed
from .choices import read_choice
from .context import Context
from .options import options_in
from .quantities import is_unconverted, read_quantity, read_true_quantity, score_number
from .text import accepted_answers, read_text

Scores = dict[str, float]

VARIANTS = ("corrected", "published")
_TRUTH_FORMS = {
    "choice": "a letter",
    "yes_no": "Yes or No",
    "point_in_hull": "a list of (x, y)",
    "point_in_mask": "a base64 image of a mask that is not blank",
    "boxes": "boxes with an area, as [x1, y1, x2, y2] or four (x, y) corners each",
    "pose": "eight (x, y) corners that enclose an area",
    "grasp": "five (x, y) points whose two finger bases differ",
    "number": "one number, with or without a unit",
    "count": "one number",
    "text": "words, or a list of accepted answers",
}
TASKS = tuple(_TRUTH_FORMS)
WITH_COORDINATES = ("point_in_hull", "point_in_mask", "boxes", "pose", "grasp")
_NO_CONTEXT = Context()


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
    _check("variant", variant, VARIANTS)
    context = context or _NO_CONTEXT
    truth = read_truth(task, ground_truth, context)
    if task in ("number", "count"):
        return score_number(answer_text(response), truth, context, exact=task == "count")
    if task in WITH_COORDINATES:
        if variant == "corrected":
            _check_unit(task, truth_text(ground_truth), context)
        shape, _ = _read_shape(task, answer_text(response), variant, truth, context)
        return _score_shape(task, shape, truth, variant) | {"readable": shape is not None}
    predicted = read_prediction(task, response, variant, truth, context)
    correct = predicted in truth if task == "text" else predicted == truth
    scores = {"reward": float(correct), "correct": correct}
    if task == "choice":
        scores["first_character"] = predicted is not None and answer_text(response)[:1].upper() == truth
    return scores | {"readable": predicted is not None}


def passed(scores: Mapping[str, float]) -> bool:
    """Right or wrong, for pass@k and for flips: a hit, a successful grasp, or an overlap above a half."""
    verdicts = (scores[key] for key in ("passed", "correct", "success") if key in scores)
    return next(verdicts, scores["reward"]) > 0.5


def has_doubtful_unit(task: str, response: str | None, ground_truth: Any, context: Context) -> bool:
    """Whether a score may be wrong since the answer is not in the unit that the scorer took it for."""
    if task == "number":
        return is_unconverted(answer_text(response), read_truth(task, ground_truth)[0], context.question)
    return (
        task in WITH_COORDINATES
        and not _read_shape(task, answer_text(response), "corrected", None, context)[1]
    )


def read_prediction(
    task: str,
    response: str | None,
    variant: str = "corrected",
    truth: Any = None,
    context: Context | None = None,
) -> Any:
    """What a reply answers: a letter, a bool, a quantity, text, a point or lists of points; else None."""
    _check("task", task, TASKS)
    _check("variant", variant, VARIANTS)
    context, answer = context or _NO_CONTEXT, answer_text(response)
    if task in WITH_COORDINATES:
        return _read_shape(task, answer, variant, truth, context)[0]
    if task in ("number", "count"):
        return read_quantity(answer, truth[0].unit if truth else None)
    if task == "yes_no":
        return read_yes_no(unboxed(answer) if variant == "corrected" else answer)
    if task == "choice" and variant == "published":
        return read_letter(answer)
    options = context.options or options_in(context.question)
    if task == "choice":
        return read_choice(unboxed(answer), options)
    if truth and any(read_text(option) in truth for option in options.values()):  # a letter answers too
        return read_text(options.get(read_choice(unboxed(answer), options) or "", ""))
    return read_text(unboxed(answer))


def read_truth(task: str, ground_truth: Any, context: Context | None = None) -> Any:
    """A ground truth (text, or the lists that the text would spell) as data.

    Coordinates are in fractions, a mask is a bool array, and numbers and text are lists of accepted answers.
    """
    truth = _truth_as_written(task, truth_text(ground_truth))
    if context and task in WITH_COORDINATES and task != "point_in_mask":
        return coordinates.in_fractions(truth, context.truth_points, context.image_size)
    return truth


def check_truth(task: str, ground_truth: Any, context: Context) -> None:
    """Raise InputError for a truth that would give wrong scores. The image's size need not be known."""
    text = truth_text(ground_truth)
    if task not in WITH_COORDINATES or task == "point_in_mask":
        _truth_as_written(task, text)
        return
    _check_unit(task, text, context)
    if not coordinates.is_whole(text):
        raise InputError(f"The ground truth {text[:80]!r} has broken coordinates: give {_TRUTH_FORMS[task]}.")


def truth_text(ground_truth: Any) -> str:
    return str(ground_truth.tolist() if hasattr(ground_truth, "tolist") else ground_truth).strip()


def _truth_as_written(task: str, text: str) -> Any:
    _check("task", task, TASKS)
    truth: Any = None
    if task == "point_in_mask":
        truth = _mask(text)
    elif len(text) > 10 * MAX_ANSWER_CHARS:
        pass
    elif task in ("number", "count", "text"):
        entries = [
            (read_text if task == "text" else read_true_quantity)(one) for one in accepted_answers(text)
        ]
        truth = [entry for entry in entries if entry] if task == "text" or all(entries) else []
        truth = truth or None
    else:
        truth = _read(task, text)
    if truth is None or _degenerate(task, truth):
        raise InputError(f"The ground truth {text[:80]!r} does not fit {task}: give {_TRUTH_FORMS[task]}.")
    return truth


def _check_unit(task: str, text: str, context: Context) -> None:
    unit = context.truth_points
    if task == "point_in_mask":
        return
    truth = _truth_as_written(task, text)
    if unit != "fractions" and not coordinates.fits_unit(truth, unit, context.image_size):
        raise InputError(
            f"The ground truth {text[:80]!r} is not in {unit or 'fractions'} of the image. Set truth_points "
            "(data.truth_points in an evaluation) to its unit: fractions, pixels, percent or thousandths."
        )


def _read_shape(task: str, answer: str, variant: str, truth: Any, context: Context) -> tuple[Any, bool]:
    """An answer's coordinates in fractions, and whether they look as if they were in the stated unit."""
    unit, size = context.answer_points, context.shown_size or context.image_size
    if variant == "corrected":
        plain, named = coordinates.without_unit_signs(unboxed(answer))
        answer, unit = plain, unit if named is None or (named == "pixels" and not size) else named
    shape: Any
    if task.startswith("point_"):
        shape = next(iter(coordinates.read_points(answer)), None)
    elif task == "grasp" and variant == "published":
        # The published reader loses negative points, which would put such a truth out of reach.
        shape = grasp.read_as_published(answer, keep_negative=bool(truth) and min(map(min, truth)) < 0)
    else:
        shape = _read(task, answer)
    if shape is None:
        return None, True
    return coordinates.in_fractions(shape, unit, size), coordinates.fits_unit(shape, unit, size)


def _score_shape(task: str, predicted: Any, truth: Any, variant: str) -> Scores:
    readable = predicted is not None
    scores: Scores
    if task in ("point_in_hull", "point_in_mask"):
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
    return scores


def _read(task: str, text: str) -> Any:
    if task == "point_in_hull":
        return coordinates.read_points(text) or None
    if task == "pose":
        return corners if len(corners := coordinates.read_points(text)) == 8 else None
    readers = {"boxes": coordinates.read_boxes, "grasp": coordinates.read_grasp}
    return (readers | {"choice": read_letter, "yes_no": read_yes_no})[task](text)


def _degenerate(task: str, truth: Any) -> bool:
    if task == "grasp":
        return grasp.width(truth) < 1e-9
    return not all(map(regions.has_area, truth if task == "boxes" else [truth] if task == "pose" else []))


@cachetools.cached(cachetools.LRUCache(8), lock=Lock())  # a GRPO group scores one mask many times in a row
def _mask(text: str) -> regions.Mask | None:
    mask = regions.decode_mask(text)
    if mask is not None:
        mask.flags.writeable = False
    return mask


def _check(kind: str, name: str, valid: tuple[str, ...]) -> None:
    if name not in valid:
        raise ConfigError(unknown(kind, name, valid))
