"""Read the points out of a pointing model's answer."""

from __future__ import annotations

import re

from toolshed.tools._vision.pointing import Point

_NUMBER = r"(-?(?:\d{1,9}(?:\.\d{0,20})?|\.\d{1,20}))"
_PAIR = rf"[(\[]\s*{_NUMBER}\s*,\s*{_NUMBER}\s*[)\]]"
_FOUR = r"\s*,\s*".join([_NUMBER] * 4)

# The first form that occurs wins. Two numbers are a point; four are a box, which stands for its centre.
_FORMS = [
    re.compile(form)
    for form in (
        rf"""\bx\d*\s*=\s*["']\s*{_NUMBER}\s*["']\s+y\d*\s*=\s*["']\s*{_NUMBER}\s*["']""",  # Molmo, Qwen
        rf"""point_2d["']\s*:\s*{_PAIR}""",
        rf"""bbox_2d["']\s*:\s*\[\s*{_FOUR}\s*\]""",
        rf"<\|box_start\|>\s*{_PAIR}\s*,\s*{_PAIR}",  # Qwen2-VL
        _PAIR,  # RoboRefer
        rf"[(\[]\s*{_FOUR}\s*[)\]]",
    )
]
_LOOSE = re.compile(r"(?<![\d.])(\d?\.\d{1,20})")
_EDGE = 0.01  # a model that points at the image's edge may overshoot it a little


def parse_points(answer: str, scale: tuple[float, float] = (1, 1)) -> list[Point]:
    """The distinct points of an answer, in order, in [0, 1]. Points outside the image are left out.

    Args:
        answer: The model's words, possibly cut off.
        scale: The coordinates that the model gives to the image's bottom right corner.
    """
    found = next((matches for form in _FORMS if (matches := form.findall(answer))), [])
    if not found and scale == (1, 1):
        loose = _LOOSE.findall(answer)  # decimals only: "2 cups and 1 plate" is no point
        found = list(zip(loose[::2], loose[1::2], strict=False))
    points = []
    for numbers in found:
        x, y = (sum(map(float, numbers[axis::2])) / (len(numbers) / 2) / scale[axis] for axis in (0, 1))
        if min(x, y) >= -_EDGE and max(x, y) <= 1 + _EDGE:
            points.append((min(max(x, 0.0), 1.0), min(max(y, 0.0), 1.0)))
    return list(dict.fromkeys(points))
