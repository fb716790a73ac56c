"""One table's physics, and the truth about it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from toolshed.errors import ConfigError
from toolshed.grasping.gripper import Gripper
from toolshed.sim._mujoco import mujoco
from toolshed.sim.layout import Layout
from toolshed.sim.mjcf import TIME_STEP, build_model
from toolshed.sim.shapes import Array

SIZE = (640, 480)
MAX_SIDE = 4096


class World:
    """The objects of a layout, left to settle. Poses are in the table's frame."""

    def __init__(self, layout: Layout, size: tuple[int, int] = SIZE) -> None:
        if not 16 <= min(size) <= max(size) <= MAX_SIDE:
            raise ConfigError(f"The picture's size is {size}; give a width and height of 16 to {MAX_SIDE}.")
        self.layout, self.size, self.gripper = layout, size, Gripper()
        self.model = build_model(layout, self.gripper, *size)
        self.data = mujoco.MjData(self.model)
        self.bodies: list[int] = [self.model.body(f"object{i}").id for i in range(len(layout.objects))]
        self.advance(0.2)

    def advance(self, seconds: float) -> None:
        mujoco.mj_step(self.model, self.data, round(seconds / TIME_STEP))

    def pose(self, index: int) -> Array:
        """The pose of an object's box."""
        pose = np.eye(4)
        pose[:3, :3] = self.data.xmat[self.bodies[index]].reshape(3, 3)
        pose[:3, 3] = self.data.xpos[self.bodies[index]]
        return pose

    def gap(self, first: int, second: int) -> float:
        """The shortest distance between two objects' surfaces."""
        geoms = [np.flatnonzero(self.model.geom_bodyid == self.bodies[index]) for index in (first, second)]
        pairs = itertools.product(*geoms)
        return max(
            0.0, min(float(mujoco.mj_geomDistance(self.model, self.data, a, b, 10, None)) for a, b in pairs)
        )

    def touching(self, body: int) -> set[int]:
        """The bodies in contact with one. The table and the floor are body 0."""
        return {other for _, other in self._contacts({body})}

    def load(self, bodies: set[int]) -> float:
        """The force, in newtons, with which everything else presses on these bodies."""
        total, wrench = 0.0, np.zeros(6)
        for contact, _ in self._contacts(bodies):
            mujoco.mj_contactForce(self.model, self.data, contact, wrench)
            total += wrench[0]
        return total

    def _contacts(self, bodies: set[int]) -> Iterator[tuple[int, int]]:
        for contact, (first, second) in enumerate(self.model.geom_bodyid[self.data.contact.geom].tolist()):
            if (first in bodies) != (second in bodies):
                yield contact, second if first in bodies else first
