"""From a seed to what stands where. The table top is the plane z = 0, and the camera looks along +y."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from toolshed.errors import ConfigError
from toolshed.sim.shapes import Array, Shape, random_shape

COLOURS = {
    "red": (0.85, 0.13, 0.12),
    "green": (0.15, 0.62, 0.2),
    "blue": (0.14, 0.3, 0.88),
    "yellow": (0.96, 0.85, 0.12),
    "purple": (0.55, 0.2, 0.72),
    "orange": (0.98, 0.5, 0.06),
    "pink": (0.98, 0.55, 0.72),
    "white": (0.95, 0.95, 0.95),
}
#: Half the sides of the table top, and of the patch in which objects' centres lie.
TABLE = (0.6, 0.45)
PATCH = (0.19, 0.13)
#: No two objects' footprints are nearer than this.
MIN_GAP = 0.01


@dataclass(frozen=True)
class Placed:
    shape: Shape
    colour: str
    position: Array
    yaw: float
    density: float = 600.0
    friction: float = 0.8

    @property
    def name(self) -> str:
        return f"{self.colour} {self.shape.kind}"

    @property
    def rotation(self) -> Array:
        return np.asarray(Rotation.from_euler("z", self.yaw).as_matrix())


@dataclass(frozen=True)
class Layout:
    """The objects, and the camera's place: `elevation` is its angle above the table, in degrees."""

    objects: tuple[Placed, ...]
    elevation: float = 45.0
    azimuth: float = 0.0
    distance: float = 0.65
    cloth: int | None = None  # the seed of a patterned cloth on the table, which is otherwise bare wood

    @property
    def camera_to_world(self) -> Array:
        """The pose of the camera frame: x right, y down, z forward."""
        pose = np.eye(4)
        angles = [-90 - self.elevation, self.azimuth]
        pose[:3, :3] = Rotation.from_euler("xz", angles, degrees=True).as_matrix()
        pose[:3, 3] = (0.0, 0.0, 0.03) - self.distance * pose[:3, 2]
        return pose


def random_layout(seed: int) -> Layout:
    """Three to six objects of different colours, some of them close behind the tallest so far."""
    if seed < 0:
        raise ConfigError(f"The scene's seed is {seed}; use a whole number from 0 up.")
    rng = np.random.default_rng(seed)
    objects: list[Placed] = []
    for colour in rng.choice(list(COLOURS), size=rng.integers(3, 7), replace=False):
        objects.append(_place(rng, random_shape(rng), str(colour), objects))
    return Layout(tuple(objects), rng.uniform(28, 55), rng.uniform(-15, 15), rng.uniform(0.58, 0.7))


def _place(rng: np.random.Generator, shape: Shape, colour: str, others: list[Placed]) -> Placed:
    behind = bool(others) and rng.random() < 0.5
    density, friction = rng.uniform(400, 1200), rng.uniform(0.5, 1.0)
    attempt = 0
    while True:
        attempt += 1
        patch = np.array(PATCH) * max(1.0, attempt / 500)  # a crowded patch grows, so this ends
        if behind and attempt < 100:
            tallest = max(others, key=lambda other: other.shape.extent[2])
            spot = tallest.position[:2] + np.array([rng.uniform(-0.03, 0.03), 0.04 + attempt / 1000])
        else:
            spot = rng.uniform(-patch, patch)
        position = np.append(spot, shape.extent[2] / 2)
        placed = Placed(shape, colour, position, rng.uniform(0, 2 * np.pi), density, friction)
        if np.all(np.abs(spot) <= patch) and all(_apart(placed, other) for other in others):
            return placed


def _apart(first: Placed, second: Placed) -> bool:
    """The separating-axis test on two footprints."""
    frames = [placed.rotation[:2, :2] for placed in (first, second)]
    axes = np.hstack(frames).T
    reach = (
        np.abs(axes @ frames[0]) @ first.shape.extent[:2] + np.abs(axes @ frames[1]) @ second.shape.extent[:2]
    )
    return bool(np.any(np.abs(axes @ (first.position - second.position)[:2]) - reach / 2 >= MIN_GAP))
