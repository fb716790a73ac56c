"""Read points and boxes from text, in tuples, lists or JSON. Nothing is evaluated."""

from __future__ import annotations

import re

Point = tuple[float, float]

MAX_POINTS = 1000
MAX_BOXES = 100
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
