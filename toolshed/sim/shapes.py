"""The kinds of object on the table, each at random sizes. Lengths are metres, and z is up."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Part:
    """A convex piece. `size` is its three full sides; a cylinder's axis is its own z."""

    form: Literal["box", "cylinder"]
    size: tuple[float, float, float]
    centre: tuple[float, float, float] = (0.0, 0.0, 0.0)
    rotation: Array = field(default_factory=lambda: np.eye(3))


@dataclass(frozen=True)
class Shape:
    """An object as it rests. Its origin is the centre of its box, whose sides are `extent`."""

    kind: str
    parts: tuple[Part, ...]
    extent: Array

    @property
    def convex(self) -> bool:
        return len(self.parts) == 1


_LAID_DOWN: Array = Rotation.from_euler("y", 90, degrees=True).as_matrix()
_STOOD_UP: Array = Rotation.from_euler("x", 90, degrees=True).as_matrix()


def _box(rng: np.random.Generator) -> list[Part]:
    return [Part("box", (rng.uniform(0.04, 0.12), rng.uniform(0.025, 0.065), rng.uniform(0.025, 0.12)))]


def _cylinder(rng: np.random.Generator) -> list[Part]:
    diameter = rng.uniform(0.03, 0.065)
    rotation = _LAID_DOWN if rng.random() < 0.35 else np.eye(3)
    return [Part("cylinder", (diameter, diameter, rng.uniform(0.05, 0.13)), rotation=rotation)]


def _letter(rng: np.random.Generator, arms: tuple[int, ...]) -> list[Part]:
    """A bar with arms at its left end (-1), middle (0) or right end (1), lying flat or standing."""
    stroke, depth = rng.uniform(0.02, 0.03), rng.uniform(0.025, 0.045)
    length, reach = rng.uniform(0.08, 0.12), rng.uniform(0.03, 0.06)
    parts = [Part("box", (length, stroke, depth))]
    parts += [
        Part("box", (stroke, reach, depth), (side * (length - stroke) / 2, (stroke + reach) / 2, 0.0))
        for side in arms
    ]
    if rng.random() < 0.6:
        return parts
    return [replace(part, centre=tuple(_STOOD_UP @ part.centre), rotation=_STOOD_UP) for part in parts]


def _dumbbell(rng: np.random.Generator) -> list[Part]:
    grip, weight = rng.uniform(0.016, 0.024), rng.uniform(0.04, 0.06)
    length, thickness = rng.uniform(0.04, 0.07), rng.uniform(0.018, 0.028)
    return [Part("cylinder", (grip, grip, length), rotation=_LAID_DOWN)] + [
        Part("cylinder", (weight, weight, thickness), (side * (length + thickness) / 2, 0.0, 0.0), _LAID_DOWN)
        for side in (-1, 1)
    ]


def _mug(rng: np.random.Generator) -> list[Part]:
    radius, height = rng.uniform(0.027, 0.042), rng.uniform(0.06, 0.1)
    wall, staves, reach, bar = 0.006, 16, 0.022, 0.008
    stave, middle = 2 * radius * np.tan(np.pi / staves), radius - wall / 2
    parts = [Part("cylinder", (2 * middle, 2 * middle, wall), (0.0, 0.0, (wall - height) / 2 - 0.0005))]
    for angle in np.linspace(0, 2 * np.pi, staves, endpoint=False):
        turn = Rotation.from_euler("z", angle).as_matrix()
        parts.append(Part("box", (wall, stave, height), tuple(middle * turn[:, 0]), turn))
    for side in (-1, 1):
        parts.append(Part("box", (reach, 0.012, bar), (radius + reach / 2, 0.0, side * 0.28 * height)))
    return [*parts, Part("box", (bar, 0.012, 0.56 * height + bar), (radius + reach + bar / 2, 0.0, 0.0))]


#: Each kind's share of the objects, and its maker.
KINDS: dict[str, tuple[float, Callable[[np.random.Generator], list[Part]]]] = {
    "box": (0.30, _box),
    "cylinder": (0.25, _cylinder),
    "L-shaped block": (0.10, lambda rng: _letter(rng, (-1,))),
    "T-shaped block": (0.09, lambda rng: _letter(rng, (0,))),
    "U-shaped block": (0.09, lambda rng: _letter(rng, (-1, 1))),
    "dumbbell": (0.08, _dumbbell),
    "mug": (0.09, _mug),
}


def random_shape(rng: np.random.Generator) -> Shape:
    kind = str(rng.choice(list(KINDS), p=[share for share, _ in KINDS.values()]))
    return assemble(kind, KINDS[kind][1](rng))


def assemble(kind: str, parts: list[Part]) -> Shape:
    """The shape made of these parts, moved so that its box is centred."""
    centres = np.array([part.centre for part in parts])
    halves = np.array([np.abs(part.rotation) @ part.size / 2 for part in parts])
    low, high = (centres - halves).min(axis=0), (centres + halves).max(axis=0)
    moved = (replace(part, centre=tuple(part.centre - (low + high) / 2)) for part in parts)
    return Shape(kind, tuple(moved), high - low)
