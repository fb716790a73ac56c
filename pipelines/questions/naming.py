"""Words that pick out one object of an image, so that a question needs no mark on it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

Found = Mapping[str, Any]  # an object of `annotations.json`

_SIDE_MARGIN = 0.02  # of the image's width
_MOST_SHARED = 0.25  # of the narrower box
_PLURALS = {"person": "people", "man": "men", "woman": "women", "child": "children", "mouse": "mice"}
_PLURALS |= {"knife": "knives", "shelf": "shelves", "leaf": "leaves", "sheep": "sheep", "fish": "fish"}
_PLURALS |= {name: f"pairs of {name}" for name in ("skis", "scissors", "glasses")}


def name_of(found: Found, objects: Sequence[Found]) -> str | None:
    """`the cup`, or `the leftmost cup` if there are several. None if no such words single it out."""
    label = plain_label(found["label"])
    rivals = [other for other in objects if other is not found and may_be(other, label)]
    if not rivals:
        return f"the {label}"
    if all(other["box"] for other in (found, *rivals)):
        if all(is_before(found["box"], other["box"]) for other in rivals):
            return f"the leftmost {label}"
        if all(is_before(other["box"], found["box"]) for other in rivals):
            return f"the rightmost {label}"
    return None


def may_be(found: Found, label: str) -> bool:
    """Whether a reader could take the object for one of this label, as a `red box` is also a `box`."""
    wanted = set(label.casefold().split())
    return any(wanted <= set(other.casefold().split()) for other in labels_of(found))


def labels_of(found: Found) -> set[str]:
    """Its own label, and those of the other detections of the same object."""
    return {plain_label(one["label"]) for one in (found, *found["merged"])}


def plain_label(label: str) -> str:
    """Without an article, which prompts for open-vocabulary detectors often have."""
    return re.sub(r"(?i)^(an?|the) ", "", " ".join(str(label).replace("_", " ").split()))


def plural(label: str) -> str:
    head, of, tail = label.partition(" of ")
    start, space, noun = head.rpartition(" ")
    if noun in _PLURALS:
        noun = _PLURALS[noun]
    elif re.search(r"(ss|us|x|ch|sh)$", noun):
        noun += "es"
    elif not noun.endswith("s"):
        noun = re.sub(r"(?<=[^aeiou])y$", "ie", noun) + "s"
    return f"{start}{space}{noun}{of}{tail}"


def is_before(first: Sequence[float], second: Sequence[float], axis: int = 0) -> bool:
    """Whether one (x0, y0, x1, y1) box is clearly left of another, or with `axis=1` clearly above it."""
    (start, end), (other_start, other_end) = first[axis::2], second[axis::2]
    narrower = min(end - start, other_end - other_start)
    apart = (other_start + other_end - start - end) / 2
    return end - other_start < _MOST_SHARED * narrower and apart > _SIDE_MARGIN
