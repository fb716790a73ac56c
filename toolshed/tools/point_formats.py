"""Read the points out of a pointing model's answer."""

from __future__ import annotations

import re

Point = tuple[float, float]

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
# Molmo2 writes <points coords="FRAME ID X Y ID X Y;FRAME ID X Y">, always in thousandths, and <tracks> alike.
# FRAME is an image's number, from 1, or a video's time in seconds, which has a decimal point.
_MOLMO2_TAG = re.compile(r"""<(?:points?|tracks?)\b[^<>]*?\scoords\s*=\s*["']([\d\s.,:;]*)(["']?)""")
_MOLMO2_FRAME = re.compile(r"\s*(\d{1,9}(?:\.\d{1,9})?)((?: +\d{1,9} +\d{1,4} +\d{1,4}(?![\d.]))+)")
_LOOSE = re.compile(r"(?<![\d.])(\d?\.\d{1,20})")
_EDGE = 0.01  # a model that points at the image's edge may overshoot it a little


def parse_points(answer: str, scale: tuple[float, float] = (1, 1)) -> list[Point]:
    """The distinct points of an answer, in order, in [0, 1]. Points outside the image are left out.

    Args:
        answer: The model's words, possibly cut off. Its reasoning, inside `<think>`, is not read.
        scale: The coordinates that the model gives to the image's bottom right corner. Molmo2's
            tags have a scale of their own.
    """
    answer = answer.rpartition("</think>")[2].partition("<think>")[0]  # a prompt may have opened the block
    found = _molmo2_points(answer) if _MOLMO2_TAG.search(answer) else _other_points(answer, scale)
    inside = [(x, y) for x, y in found if min(x, y) >= -_EDGE and max(x, y) <= 1 + _EDGE]
    return list(dict.fromkeys((min(max(x, 0.0), 1.0), min(max(y, 0.0), 1.0)) for x, y in inside))


def _molmo2_points(answer: str) -> list[Point]:
    """The points on the one image that was shown: those of image 1, or of the earliest time."""
    by_frame: dict[float, list[Point]] = {}
    for coords, closing_quote in _MOLMO2_TAG.findall(answer):
        if not closing_quote:  # cut off: a coordinate has three digits, or is 1000
            coords = re.sub(r"(?<!\d)(\d{1,2}|100)$", "", coords)
        for frame in filter(None, map(_MOLMO2_FRAME.match, re.split(r"[\t\n,:;]", coords))):
            if "." in frame[1] or int(frame[1]) <= 1:
                numbers = [int(number) / 1000 for number in frame[2].split()]
                by_frame.setdefault(float(frame[1]), []).extend(
                    zip(numbers[1::3], numbers[2::3], strict=True)
                )
    return by_frame[min(by_frame)] if by_frame else []


def _other_points(answer: str, scale: tuple[float, float]) -> list[Point]:
    found = next((matches for form in _FORMS if (matches := form.findall(answer))), [])
    if not found and scale == (1, 1):
        loose = _LOOSE.findall(answer)  # decimals only: "2 cups and 1 plate" is no point
        found = list(zip(loose[::2], loose[1::2], strict=False))
    return [(_mean(numbers[0::2]) / scale[0], _mean(numbers[1::2]) / scale[1]) for numbers in found]


def _mean(numbers: list[str]) -> float:
    return sum(map(float, numbers)) / len(numbers)
