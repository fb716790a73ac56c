"""Generated questions that no single view answers. Objects are marked by a point, each in one image.

A question about objects is asked only if no image shows all of them, and only where its answer is clear by a
margin. The right option's place among numbers is drawn at random.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
from scipy import ndimage

from toolshed.geometry.poses import motion_between, offset_from
from toolshed.sim.views import Views

from ..scene_questions import Asked

Item = TypeVar("Item")

MOVES = ("forward", "right", "back", "left")
QUADRANTS = ("front-right", "back-right", "back-left", "front-left")

_MARGIN_DEGREES = 15  # from the border between two options
_TURN_STEP_DEGREES = 15
_DISTANCE_STEP = 1.25
_MIN_APART_M = 0.2
_MIN_INSIDE_PIXELS = 5


def ask_about_views(views: Views, rng: np.random.Generator) -> Iterator[Asked]:
    """Up to one question of each kind."""
    marks = {index: mark for index in range(len(views.names)) if (mark := _mark(views, index))}
    yield from _camera_move(views, rng)
    yield from _camera_turn(views, rng)
    yield from _distance(views, marks, rng)
    yield from _direction(views, marks, rng)


def _camera_move(views: Views, rng: np.random.Generator) -> Iterator[Asked]:
    by_answer = {}
    for a, b in _shuffled(list(itertools.permutations(range(len(views.poses)), 2)), rng):
        motion = motion_between(views.poses[a], views.poses[b], views.up)
        sector = _sector(np.degrees(np.arctan2(motion.right, motion.forward)) + 45)
        if sector is not None and np.hypot(motion.right, motion.forward) > _MIN_APART_M / 2:
            by_answer[sector] = a, b
    for sector, (a, b) in _shuffled(list(by_answer.items()), rng)[:1]:
        text = f"From image {a} to image {b}, which way did the camera mostly move, as seen from image {a}?"
        yield _choice("camera_move", f"{text} Ignore its height.", MOVES, sector)


def _camera_turn(views: Views, rng: np.random.Generator) -> Iterator[Asked]:
    a, b = rng.choice(len(views.poses), 2, replace=False)
    turn, place = motion_between(views.poses[a], views.poses[b], views.up).turn_right, int(rng.integers(4))
    text = f"From image {a} to image {b}, how far did the camera turn about the vertical? Right is positive."
    angles = round(turn) + _TURN_STEP_DEGREES * (np.arange(4) - place)
    yield _choice("camera_turn", text, [f"{angle} degrees" for angle in angles], place)


def _distance(views: Views, marks: dict[int, str], rng: np.random.Generator) -> Iterator[Asked]:
    for a, b in _never_together(views, marks, 2, rng)[:1]:
        metres, place = np.linalg.norm(views.centres[a] - views.centres[b]), int(rng.integers(4))
        lengths = 100 * metres * _DISTANCE_STEP ** (np.arange(4) - place)
        text = f"How far is {marks[a]} from {marks[b]}? Measure between centres."
        yield _choice("distance", text, [f"{length:.1f} cm" for length in lengths], place)


def _direction(views: Views, marks: dict[int, str], rng: np.random.Generator) -> Iterator[Asked]:
    by_answer = {}
    for group in _never_together(views, marks, 3, rng):
        position, facing, target = views.centres[list(group)]
        right, forward, _ = offset_from(position, facing, target, views.up)
        sector = _sector(np.degrees(np.arctan2(right, forward)))
        if sector is not None and min(np.linalg.norm([facing, target] - position, axis=1)) > _MIN_APART_M:
            by_answer[sector] = group
    for sector, (a, b, c) in _shuffled(list(by_answer.items()), rng)[:1]:
        text = f"If I stand at {marks[a]} and face {marks[b]}, where is {marks[c]}?"
        yield _choice("direction", text, QUADRANTS, sector)


def _never_together(
    views: Views, marks: dict[int, str], count: int, rng: np.random.Generator
) -> list[tuple[int, ...]]:
    shown = [set(np.unique(labels).tolist()) for labels in views.labels]
    groups = itertools.permutations(marks, count)
    return _shuffled([group for group in groups if not any(one.issuperset(group) for one in shown)], rng)


def _mark(views: Views, index: int) -> str | None:
    """The object's name, with the pixel deepest inside it in the image that shows most of it."""
    view = int(np.argmax([np.count_nonzero(labels == index) for labels in views.labels]))
    inside = ndimage.distance_transform_edt(np.pad(views.labels[view] == index, 1))[1:-1, 1:-1]
    if inside.max() < _MIN_INSIDE_PIXELS:
        return None
    x, y = (np.array(np.unravel_index(inside.argmax(), inside.shape)[::-1]) + 0.5) / views.camera.size
    return f"the {views.names[index]} at ({x:.3f}, {y:.3f}) in image {view}"


def _sector(degrees: float) -> int | None:
    """Which quarter of the circle an angle lies in, or None near a border."""
    return int(degrees // 90) % 4 if _MARGIN_DEGREES < degrees % 90 < 90 - _MARGIN_DEGREES else None


def _shuffled(items: list[Item], rng: np.random.Generator) -> list[Item]:
    return [items[index] for index in rng.permutation(len(items))]


def _choice(kind: str, text: str, options: Sequence[str], right: int) -> Asked:
    listed = "".join(f"\n({letter}) {option}" for letter, option in zip("ABCD", options, strict=True))
    return Asked(kind, "choice", f"{text}{listed}\nAnswer with the letter.", "ABCD"[right])
