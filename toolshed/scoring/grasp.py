"""Grasp metrics. A grasp is five points: centre, left base, right base, left tip, right tip."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .coordinates import Point, read_points

WORST_NCE = 10.0
SUCCESS_MACE = 40.0

MIRRORED = (0, 2, 1, 4, 3)
BASES_FOR_TIPS = (0, 3, 4, 1, 2)  # the second order that the published NCE tries
_SEGMENTS = ((0, 1), (0, 2), (1, 3), (2, 4))


def read_as_published(answer: str, keep_negative: bool = False) -> list[Point] | None:
    """By position, not label. A point with a negative coordinate is lost; of four, the first repeats."""
    points = [point for point in read_points(answer) if keep_negative or min(point) >= 0]
    if len(points) == 4:
        points.insert(0, points[0])
    return points if len(points) == 5 else None


def width(grasp: Sequence[Point]) -> float:
    return math.dist(grasp[1], grasp[2])


def nce(predicted: Sequence[Point], truth: Sequence[Point], second_order: Sequence[int]) -> float:
    """The mean point error in gripper widths, in the better of two orders. Lower is better."""
    errors = (
        sum(math.dist(predicted[mine], truth[true]) for true, mine in enumerate(order)) / 5 / width(truth)
        for order in (range(5), second_order)
    )
    return min(WORST_NCE, *errors)


def mace(predicted: Sequence[Point], truth: Sequence[Point]) -> float:
    """0 to 100, higher is better: half for the centre's place and half for the fingers' directions."""
    place = min(1.0, math.dist(predicted[0], truth[0]) / width(truth))
    angle = min(_angle_error(predicted, truth), _angle_error([predicted[i] for i in MIRRORED], truth))
    return 100 * (1 - (place + angle) / 2)


def _angle_error(predicted: Sequence[Point], truth: Sequence[Point]) -> float:
    total = 0.0
    for start, end in _SEGMENTS:
        mine, true = (_direction(points[start], points[end]) for points in (predicted, truth))
        total += 1.0 if mine is None or true is None else (1 - math.cos(mine - true)) / 2
    return total / len(_SEGMENTS)


def _direction(start: Point, end: Point) -> float | None:
    return None if start == end else math.atan2(end[1] - start[1], end[0] - start[0])
