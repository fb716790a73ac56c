"""Read points and boxes from text, in tuples, lists or JSON. Nothing is evaluated."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from toolshed.errors import InputError

from .context import PointUnit

Point = tuple[float, float]

MAX_POINTS = 1000
MAX_BOXES = 100
_FAR_OUTSIDE = 2  # in image sides; a corner of a box or a gripper may lie a little past the edge
GRASP_LABELS = (
    "Grasp center",
    "Left finger base",
    "Right finger base",
    "Left finger tip",
    "Right finger tip",
)

_NUMBER = r"[-+]?(?:\d{1,12}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,2})?"
_WRAPPED = re.compile(rf"(?:np\.|numpy\.)?float(?:16|32|64)?\(({_NUMBER})\)")
_PAIR = re.compile(
    rf"[(\[{{] ?({_NUMBER})(?: ?[,;] ?| )({_NUMBER}) ?,? ?[)\]}}]"
    rf"|\bx ?[:=] ?({_NUMBER}) ?(?:,|;|and)? ?y ?[:=] ?({_NUMBER})(?!\d)",
    re.I,
)
_BARE_PAIR = re.compile(rf"({_NUMBER})(?: ?, ?| )({_NUMBER})\.?")
_FOUR = re.compile(rf"[(\[] ?({_NUMBER}) ?, ?({_NUMBER}) ?, ?({_NUMBER}) ?, ?({_NUMBER}) ?[)\]]")
_LABEL = re.compile(r"cent(?:er|re)|(left|right)[ _-]?(?:finger)?[ _-]?(base|tip)", re.I)
_LABEL_PLACES = {
    ("", ""): 0,
    ("left", "base"): 1,
    ("right", "base"): 2,
    ("left", "tip"): 3,
    ("right", "tip"): 4,
}


def read_points(answer: str) -> list[Point]:
    """Every (x, y) of an answer, in order; none if there are more than MAX_POINTS."""
    text = _plain(answer)
    if bare := _BARE_PAIR.fullmatch(text):
        return [(float(bare[1]), float(bare[2]))]
    points = [point for _, point in _points_with_lead(text)]
    return points if len(points) <= MAX_POINTS else []


def read_grasp(answer: str) -> list[Point] | None:
    """Five points in the order of GRASP_LABELS: by their labels, or as written when none has one."""
    found = _points_with_lead(_plain(answer))
    places: dict[int, Point] = {}
    for lead, point in found:
        if labels := _LABEL.findall(lead):
            side, part = labels[-1]
            if places.setdefault(_LABEL_PLACES[side.lower(), part.lower()], point) != point:
                return None
    if len(places) == 5:
        return [places[place] for place in range(5)]
    if len(found) == 5 and all(found[place][1] == point for place, point in places.items()):
        return [point for _, point in found]
    return None


def read_boxes(answer: str) -> list[list[Point]] | None:
    """Boxes as four corners each. A box is [x1, y1, x2, y2], two opposite corners, or four corners."""
    text = _plain(answer)
    groups: list[list[Point]] = [
        [(float(x1), float(y1)), (float(x2), float(y2))] for x1, y1, x2, y2 in _FOUR.findall(text)
    ]
    if not groups:
        for lead, point in _points_with_lead(text):
            if not groups or "]" in lead or ")" in lead:
                groups.append([])
            groups[-1].append(point)
    boxes = []
    for group in groups:
        if len(group) == 2:
            (x1, y1), (x2, y2) = group
            boxes.append([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
        elif len(group) % 4:
            return None
        else:
            boxes += [group[start : start + 4] for start in range(0, len(group), 4)]
    return boxes if 0 < len(boxes) <= MAX_BOXES else None


def _points_with_lead(text: str) -> list[tuple[str, Point]]:
    """Each point, with the text between it and the point before."""
    found, end = [], 0
    for pair in _PAIR.finditer(text):
        found.append((text[end : pair.start()], (float(pair[1] or pair[3]), float(pair[2] or pair[4]))))
        end = pair.end()
    return found


def _plain(answer: str) -> str:
    text = re.sub(r"[*`\"'$]|\\left|\\right|\\", "", answer).replace("−", "-").replace("，", ",")
    return _WRAPPED.sub(r"\1", " ".join(text.split()))


def is_whole(text: str) -> bool:
    """Whether a list of points or boxes has lost nothing: its brackets close, and every entry was read."""
    text = _plain(text)
    if sum(map(text.count, "([{")) != sum(map(text.count, ")]}")):
        return False
    return not re.search(r"[(\[] ?(?:[-+.]?\d|nan|inf|none|null)", _FOUR.sub("", _PAIR.sub("", text)), re.I)


def without_unit_signs(answer: str) -> tuple[str, PointUnit | None]:
    """An answer such as "(50%, 60%)" or Molmo's `x1="50" y1="60"` as plain pairs, and any unit in it."""
    answer = re.sub(r"\b([xy])\d{1,3}(?==\")", r"\1", answer)
    unit: PointUnit
    for unit, sign in (("percent", r"\\?%"), ("pixels", "px")):
        if re.search(rf"\d ?{sign} ?, ?(?:y ?[:=] ?)?[\d.]{{1,20}} ?{sign}", answer):
            return re.sub(rf"(?<=\d) ?{sign}", "", answer), unit
    return answer, None


def in_fractions(shape: Any, unit: PointUnit | None, size: Sequence[int] | None) -> Any:
    """A point, or lists of points at any depth, in fractions of an image of this width and height."""
    if unit in (None, "fractions"):
        return shape
    if isinstance(shape, list):
        return [in_fractions(part, unit, size) for part in shape]
    if unit == "pixels" and not size:
        raise InputError("Coordinates in pixels need the size of the question's image.")
    across, down = size if size and unit == "pixels" else (100, 100) if unit == "percent" else (1000, 1000)
    return shape[0] / across, shape[1] / down


def fits_unit(shape: Any, unit: PointUnit | None, size: Sequence[int] | None) -> bool:
    """False for coordinates far outside the image, and for fractions where another unit was stated."""
    values = [abs(value) for value in _flat(shape)]
    if unit not in (None, "fractions") and max(values) <= 1 and any(value % 1 for value in values):
        return False
    if unit == "pixels" and not size:
        return True
    return max(map(abs, _flat(in_fractions(shape, unit, size)))) < _FAR_OUTSIDE


def _flat(shape: Any) -> list[float]:
    return [value for part in shape for value in _flat(part)] if isinstance(shape, list) else list(shape)
