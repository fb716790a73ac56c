"""Which built-in scorer a truth calls for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from toolshed.errors import InputError

from .coordinates import read_boxes, read_points
from .options import options_in
from .quantities import read_true_quantity
from .tasks import TASKS, truth_text
from .text import accepted_answers, normalized

_TASK_OF_TYPE = {"pose": "pose", "grasp": "grasp", "bounding_box": "boxes", "bbox": "boxes"}
_POINTING_TYPES = ("vacant", "object", "point")
_ASKS_FOR_BOX = re.compile(r"bounding[ _-]?box|\bbbox", re.I)
_ASKS_FOR_POSE = re.compile(r"\bpose\b|\bcuboid|\b3d (?:bounding )?box|\b(?:8|eight) (?:\w+ )?corners", re.I)
_ASKS_FOR_POINT = re.compile(
    r"\b(?:point (?:to|at|out)|pinpoint|locate|click|coordinates?)\b|\(x, ?y\)", re.I
)
_ASKS_FOR_COUNT = re.compile(r"\bhow many\b|\bnumber of\b|\bcount\b", re.I)
_YES_NO = re.compile(r"(?i)(yes|no|true|false)[.!]?")
_LETTER = re.compile(r"\(?[A-Za-z][.)]?|\(?[A-Z][.)] .*")
_COMMA_PAIR = re.compile(r"\d+[, ]\d+")  # a point, or a number with a decimal comma or with thousands
_FIGURE = r"(?:[-+]?\.?\d[\d.]*|nan|inf|none|null)"
_LIKE_COORDINATES = re.compile(
    rf"^[\s(\[{{]*[(\[{{]\s*[\"']?(?:{_FIGURE}(?![a-z])|[)\]}}]|$)|[(\[]\s*{_FIGURE}\s*[,;]"
    rf"|^{_FIGURE}(?:\s*[,;]\s*|\s+){_FIGURE}(?:[\s,;)\]]+{_FIGURE})*[\s,;)\]]*$|\b[xy][\"']?\s*[:=]\s*-?[\d.]",
    re.I,
)
_NO_ANSWER = re.compile(
    r"(?i)[-+]?(?:nan|inf)|#(?:n/a|value!|ref!|div/0!)|\S+\.(?:png|jpe?g|npy|tiff?|bmp)|[\w+/=]{200,}|\{.*"
)


def detect_task(ground_truth: Any, data_source: str = "", extra_info: Mapping[str, Any] | None = None) -> str:
    """The task of a row in verl's layout.

    `extra_info["task"]` decides if it names one. Otherwise the truth's shape does; for a list of points,
    so do the end of `data_source`, `extra_info["qa_type"]` and the wording of `extra_info["question"]`.
    """
    extra = extra_info or {}
    named, text = extra.get("task"), truth_text(ground_truth)
    # Beside a letter, "count" is a kind of question, as in CV-Bench.
    if named in TASKS and not (named in ("number", "count") and _LETTER.fullmatch(text)):
        return str(named)
    if text.startswith(("iVBORw0KGgo", "data:image/", "/9j/")):
        return "point_in_mask"
    if _YES_NO.fullmatch(text):
        return "yes_no"
    if _LETTER.fullmatch(text):
        return "choice"
    kind, question = str(extra.get("qa_type") or "").lower(), str(extra.get("question") or "")
    answers = accepted_answers(text)
    is_point = _COMMA_PAIR.fullmatch(text) and (kind == "point" or _ASKS_FOR_POINT.search(question))
    if not is_point and all(_is_number(answer, question) for answer in answers):
        is_option = (options := options_in(question)) and normalized(text) in map(
            normalized, options.values()
        )
        return "text" if is_option else "number"  # `text` also takes the option's letter
    if points := read_points(text):
        return _task_of_points(text, len(points), kind, data_source, question)
    if read_boxes(text):
        return "boxes"
    if answers == [text] and _LIKE_COORDINATES.search(text[:2000]):
        raise InputError(
            f"The ground truth {text[:80]!r} fits no task: it looks like broken coordinates. Give points as "
            "[(x, y), ...] or boxes as [x1, y1, x2, y2], or set the task to text."
        )
    if ground_truth is None or not normalized(text[:2000]) or _NO_ANSWER.fullmatch(text[:2000]):
        raise InputError(
            f"The ground truth {text[:80]!r} fits no task. Give a letter, Yes or No, a number, words, "
            "points, boxes or a mask, or name a scorer with the task."
        )
    return "text"


def _is_number(text: str, question: str) -> bool:
    if re.match(r"0\d", text):  # a code, such as 007
        return False
    if re.search(r"\d, -?\d.*[)\]]", text[:200]):  # coordinates, ruled out the quick way
        return False
    if read_true_quantity(text, alone=True):
        return True
    return bool(_ASKS_FOR_COUNT.search(question) and read_true_quantity(text))  # such as "3 chairs"


def _task_of_points(text: str, count: int, kind: str, data_source: str, question: str) -> str:
    if named := _TASK_OF_TYPE.get(kind) or _TASK_OF_TYPE.get(re.split("[-/]", data_source.lower())[-1]):
        return named
    if "finger" in text.lower() or (count == 5 and "finger" in question.lower()):
        return "grasp"
    if kind in _POINTING_TYPES:
        return "point_in_hull"
    if count == 8 and _ASKS_FOR_POSE.search(question):
        return "pose"
    return "boxes" if _ASKS_FOR_BOX.search(question) and read_boxes(text) else "point_in_hull"
