"""What the numbers in a reply can stand for.

A data set has a reply's text and not the facts behind it. This table lets the learner tell, from a number's
form, its range, the words around it and its relation to the others, which fact of our tool it is.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

#: Stands for a number or a list of numbers in a reply's text.
SLOT = "\ue000"
_ERROR = re.compile(r"\s*error\b|.{0,40}\b\w+(Error|Exception): ", re.IGNORECASE)
_ARRAY = r"(array|shape|tensor)\W{1,4}"


@dataclass(frozen=True)
class Fact:
    """A template field. `before` and `after` are patterns for the words that tend to stand beside it."""

    name: str
    before: str = "(?!)"
    after: str = "(?!)"
    whole: bool = False
    low: float = 0
    high: float = inf
    shape: tuple[int | None, ...] = ()  # of a list; None is any length
    decimals: int | None = None  # to which the tool has rounded it
    needs_words: bool = False  # without `before` or `after`, too many numbers would pass for it

    def is_named_by(self, before: str, after: str) -> bool:
        return bool(re.search(self.before, before) or re.match(self.after, after))


def _whole(name: str, before: str = "(?!)", after: str = "(?!)", low: int = 0) -> Fact:
    return Fact(name, before, after, whole=True, low=low)


# An array's size is written height by width, and an image's width by height.
_SIZE = (
    _whole("width", rf"width\W*$|{_ARRAY}{SLOT} ?[x×,] ?$", r"\W*(px )?wide", low=16),
    _whole("height", rf"height\W*$|{_ARRAY}$", r"\W*(px )?(high|tall)", low=16),
)
_POINTING = (
    _whole("count"),
    Fact("points", shape=(None, 2), decimals=3),
    Fact("unrounded_points", shape=(None, 2)),
)
_MASK = (
    Fact("iou", "iou|score|confidence|quality", high=1),
    Fact("pixel_count", "area", r"\W*pixels", whole=True, needs_words=True),
    *_SIZE,
)
_DEPTH = (
    *_SIZE,
    _whole("point_count", "points|cloud", r"\W*(3d )?points|x3", low=16),
    Fact("focal_length_px", r"focal[^\d]*$", r"\W*(px|pixels)", needs_words=True),
    Fact("min", r"(min|near|from|range)"),
    Fact("max", r"(max|far|to)\w*\W*$"),
    Fact("mean", r"(mean|average)\D*$"),
)
_BOX = (
    _whole("kept_points"),
    _whole("total_points"),
    Fact("obb_corners_3d", shape=(8, 3), decimals=3),
    Fact("obb_corners_2d", shape=(8, 2), decimals=3),
    Fact("extent", "extent|size|sides", shape=(3,), decimals=3),
    Fact("centre", "cent", shape=(3,), decimals=3, needs_words=True),
    Fact("volume", "volume"),
)
_GRASP_COUNTS = (
    _whole("kept", after=rf"(/| of ){SLOT}\D*points"),
    _whole("total", after=r"[a-z ]*points"),
    _whole("candidates", "filtered|all |sampled", r"\W*(candidates|grasps)"),
)
_GRASP = (
    Fact("confidence", "confidence|score", high=1),
    *_GRASP_COUNTS,
    _whole("survivors", after=r"\W*(collision|left|surviv)"),
    Fact("points", shape=(5, 2)),
)
_MOTION = (Fact("execution_time_s", "time|took", r" ?s(ec|\b)", needs_words=True),)

#: The facts of each method of the built-in tools, in the order in which replies tend to give them.
_FACTS: dict[str, tuple[Fact, ...]] = {
    **dict.fromkeys(("detect_one", "detect_all"), _POINTING),
    **dict.fromkeys(("segment_from_point", "segment_from_box"), _MASK),
    "segment_from_points": (_whole("count", after=r"\W*(\w+ )?points?\b"), *_MASK),
    **dict.fromkeys(("estimate_depth", "estimate_depth_with_pointcloud"), _DEPTH),
    **dict.fromkeys(("get_depth", "get_depth_with_pointcloud"), _DEPTH),
    "compute_bbox": _BOX,
    "compute_grasp": _GRASP,
    "capture_image": _SIZE,
    **dict.fromkeys(("execute_grasp", "place_object_at_2d_location", "place_object_at_3d_location"), _MOTION),
    **dict.fromkeys(
        ("index_at", "add", "subtract", "multiply", "divide", "modulo", "power"), (Fact("value", low=-inf),)
    ),
}

#: Facts, and what must hold between them in every reply.
RELATIONS: list[tuple[tuple[str, ...], Callable[..., bool]]] = [
    (("count", "points"), lambda count, points: count == len(points)),
    (("count", "unrounded_points"), lambda count, points: count == len(points)),
    (("min", "mean"), lambda low, mean: low <= mean),
    (("mean", "max"), lambda mean, high: mean <= high),
    (("min", "max"), lambda low, high: low <= high),
    (("point_count", "width", "height"), lambda count, width, height: count <= width * height),
    (("pixel_count", "width", "height"), lambda count, width, height: count <= width * height),
    (("kept_points", "total_points"), lambda kept, total: kept <= total),
    (("kept", "total"), lambda kept, total: kept <= total),
    (("survivors", "candidates"), lambda survivors, candidates: survivors <= candidates),
]


def is_error(text: str) -> bool:
    return bool(_ERROR.match(text))


def facts_of(method: str, key: str) -> tuple[Fact, ...]:
    return _GRASP_COUNTS if method == "compute_grasp" and key != "ok" else _FACTS[method]


def template_key(method: str, text: str, has_list: bool) -> str | None:
    """The outcome that a reply of this method stands for, as a key of `replies`. None if there is none."""
    if method == "compute_grasp" and not has_list:  # the original words its `no_result` as an error
        if not re.search(r"\bgrasps?\b", text):
            return None
        return "no_result.approach" if re.search("approach|top-down|direction", text, re.I) else "no_result"
    if method not in _FACTS or is_error(text):
        return None
    if _FACTS[method] is _MOTION:  # a template for success must never answer a motion that failed
        return "ok.failed" if re.search(r"fail|unable|\bnot\b|unsucc", text, re.I) else "ok.succeeded"
    if _FACTS[method] is _POINTING:
        return "ok" if has_list else "no_result"
    return "ok" if SLOT in text else None


def text_fields(method: str, arguments: Mapping[str, Any]) -> dict[str, str]:
    """The fields that are text, longest first, for a call with these arguments."""
    if _FACTS.get(method) is not _POINTING or not (name := str(arguments.get("obj_name", "")).strip()):
        return {}
    return {"variable": f"{name.replace(' ', '_')}_detections", "obj_name": name}
