"""The robot's motions. Only friction holds an object, so a bad grasp drops it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from toolshed.grasping.gripper import transform
from toolshed.sim._mujoco import mujoco
from toolshed.sim.layout import TABLE
from toolshed.sim.mjcf import GRIP_FORCE, PARKED, quaternion
from toolshed.sim.shapes import Array
from toolshed.sim.world import World

STANDOFF = 0.15  # where the straight approach starts
CARRY = np.array(
    [0.36, 0.1, 0.32]
)  # where the pads wait with an object, beside the camera's view of the table
COLLISION_FORCE = 25.0  # newtons that stop the approach
TOUCHDOWN_FORCE = 6.0  # newtons that end the descent
_TICK = 0.01


@dataclass(frozen=True)
class Motion:
    success: bool
    message: str


class Hand:
    """A free-flying parallel gripper that keeps one orientation from a grasp to its release."""

    def __init__(self, world: World) -> None:
        self._world, self._data = world, world.data
        self._fingers = [world.model.body(name).id for name in ("left", "right")]
        self._bodies = {world.model.body("hand").id, *self._fingers}
        self._mount = np.eye(4)

    @property
    def held(self) -> int | None:
        """The object that both fingers touch and nothing else supports."""
        for index, body in enumerate(self._world.bodies):
            if set(self._fingers) <= self._world.touching(body) <= self._bodies:
                return index
        return None

    def grasp(self, pose: Array) -> Motion:
        """Come in along the pose's z axis, close, lift, and carry the object aside."""
        if self.held is not None:
            return Motion(False, "The gripper already holds an object; place it first.")
        pads = transform(pose, np.array([0.0, 0.0, self._world.gripper.pad_centre]))
        start = pose.copy()
        start[:3, 3] -= STANDOFF * pose[:3, 2]
        if not _over_table(pads) or start[2, 3] < 0:
            return Motion(False, "The pose is out of reach: the gripper works above the table.")
        self._set_down(start)
        if any(self._world.touching(body) for body in self._bodies):
            return self._leave(Motion(False, "There is no room to approach that pose."))
        if not self._move(pads, speed=0.15, stop_at=COLLISION_FORCE):
            self._retreat()
            return self._leave(Motion(False, "The gripper hit something on its way in."))
        self._squeeze(GRIP_FORCE, 0.5)
        caught = set(self._world.bodies).intersection(*map(self._world.touching, self._fingers))
        self._move(np.append(pads[:2], max(CARRY[2], pads[2])), speed=0.3)
        if self.held is not None:
            self._move(CARRY, speed=0.4)
            self._world.advance(0.3)
        if self.held is None:
            return self._leave(
                Motion(False, "The object slipped out." if caught else "The fingers closed on nothing.")
            )
        return Motion(True, "The gripper holds the object.")

    def place(self, point: Array) -> Motion:
        """Carry the object over a point, lower it until it meets something, and let go."""
        if self.held is None:
            return Motion(False, "The gripper holds nothing; grasp an object first.")
        if not _over_table(point):
            return Motion(False, "That point is not over the table. The gripper still holds the object.")
        self._move(np.append(point[:2], CARRY[2]), speed=0.4)
        if (held := self.held) is None:
            return self._leave(Motion(False, "The object slipped out on the way."))
        self._move(np.append(point[:2], 0.0), speed=0.15, stop_at=TOUCHDOWN_FORCE, carried=held)
        self._squeeze(-GRIP_FORCE, 0.08)
        self._squeeze(0.0, 0.1)
        self._retreat()
        done = self._leave(Motion(True, "The object was put down."))
        return done if self._world.pose(held)[2, 3] > 0 else Motion(False, "The object fell off the table.")

    def _set_down(self, mount: Array) -> None:
        self._mount = mount
        self._data.mocap_pos[0], self._data.mocap_quat[0] = mount[:3, 3], quaternion(mount[:3, :3])
        for name in ("x", "y", "z", "left", "right"):
            self._data.joint(name).qpos = self._data.joint(name).qvel = 0
        self._data.ctrl[:] = 0
        mujoco.mj_forward(self._world.model, self._data)

    def _move(
        self, pads: Array, speed: float, stop_at: float | None = None, carried: int | None = None
    ) -> bool:
        """Take the pads to a point in a straight line. False if a force of `stop_at` ended the move."""
        goal = self._mount[:3, :3].T @ (pads - self._mount[:3, 3]) - (0, 0, self._world.gripper.pad_centre)
        start = self._data.ctrl[:3].copy()
        moving = self._bodies if carried is None else {*self._bodies, self._world.bodies[carried]}
        ticks = max(20, math.ceil(np.linalg.norm(goal - start) / speed / _TICK))
        for share in (1 - np.cos(np.linspace(0, np.pi, ticks))) / 2:
            self._data.ctrl[:3] = start + share * (goal - start)
            self._world.advance(_TICK)
            if stop_at is not None and self._world.load(moving) > stop_at:
                self._data.ctrl[:3] = [self._data.joint(name).qpos[0] for name in "xyz"]
                return False
        return True

    def _squeeze(self, force: float, seconds: float) -> None:
        self._data.ctrl[3:] = force
        self._world.advance(seconds)

    def _retreat(self) -> None:
        back = self._data.ctrl[:3] + np.array([0, 0, self._world.gripper.pad_centre - STANDOFF])
        self._move(transform(self._mount, back), speed=0.3)

    def _leave(self, motion: Motion) -> Motion:
        """Take the hand out of the scene, and let everything come to rest."""
        parked = np.eye(4)
        parked[:3, 3] = PARKED
        self._set_down(parked)
        self._world.advance(0.8)
        return motion


def _over_table(point: Array) -> bool:
    return bool(np.all(np.abs(point[:2]) <= TABLE) and -0.05 < point[2] < 0.6)
