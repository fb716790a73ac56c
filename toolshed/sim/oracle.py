"""Grasps worked out from the true shapes, and proved by lifting the object."""

from __future__ import annotations

import numpy as np

from toolshed.grasping.gripper import Gripper
from toolshed.sim.hand import Hand
from toolshed.sim.layout import Layout
from toolshed.sim.shapes import Array
from toolshed.sim.world import World

_DOWN = np.array([0.0, 0.0, -1.0])
_MAX_TRIALS = 12


def proven_grasp(layout: Layout, index: int) -> Array | None:
    """A top-down grasp, in the table's frame, that lifts an object and moves no other by a centimetre."""
    for pose in _candidates(layout, index, Gripper())[:_MAX_TRIALS]:
        world = World(layout)
        hand = Hand(world)
        hand.grasp(pose)
        moved = [
            np.linalg.norm(world.pose(i)[:3, 3] - o.position) > 0.01 for i, o in enumerate(layout.objects)
        ]
        if hand.held == index and sum(moved) == 1:
            return pose
    return None


def _candidates(layout: Layout, index: int, gripper: Gripper) -> list[Array]:
    """Grasps across each part that fits the opening, those nearest the object's middle first."""
    placed = layout.objects[index]
    top = placed.shape.extent[2]
    found = []
    for part in placed.shape.parts:
        frame = placed.rotation @ part.rotation
        centre = placed.position + placed.rotation @ part.centre
        part_top = centre[2] + np.abs(frame[2]) @ part.size / 2
        height = max(part_top - 0.025, top - 0.03, 0.014)
        sides = [(frame[:, i], part.size[i]) for i in range(3) if abs(frame[2, i]) < 0.5]
        if part.form == "cylinder" and abs(frame[2, 2]) > 0.5:
            sides += [((frame[:, 0] + sign * frame[:, 1]) / np.sqrt(2), part.size[0]) for sign in (1, -1)]
        for closing, width in sides:
            if width < gripper.opening - 0.006 and height < part_top:
                along = np.cross(_DOWN, closing)
                for shift in np.array([0, 0.3, -0.3]) * (np.abs(along @ frame) @ part.size):
                    pads = np.append((centre + shift * along)[:2], height)
                    cost = np.linalg.norm((pads - placed.position)[:2]) + 0.1 * width
                    found.append((cost, gripper.poses(pads, closing, _DOWN)))
    return [pose for _, pose in sorted(found, key=lambda entry: entry[0])]
