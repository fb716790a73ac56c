"""How near an open gripper comes to points, at its pose and on its straight way there."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from toolshed.geometry import Array
from toolshed.grasping.gripper import Gripper

APPROACH_LENGTH = 0.15
_PAIRS_AT_ONCE = 100_000  # (pose, point) pairs: few enough to stay in the CPU's cache


def clearance(gripper: Gripper, poses: Array, points: Array, *, between: bool) -> Array:
    """For each pose, the least distance along a gripper axis to any point; negative for one inside.

    With `between`, the space that the fingers close through counts as part of the gripper.
    """
    inner = gripper.opening / 2
    least = np.full(len(poses), np.inf)
    for rows, x, y, z in _in_gripper_frames(poses, points):
        x, y = np.abs(x, out=x), np.abs(y, out=y)
        palm = np.maximum(x - gripper.palm_length / 2, y - gripper.palm_width / 2)
        np.maximum(palm, z - gripper.palm_front, out=palm)
        fingers = np.maximum(x - (inner + gripper.finger_thickness), y - gripper.finger_width / 2)
        np.maximum(fingers, z - gripper.reach, out=fingers)
        if not between:
            np.maximum(fingers, inner - x, out=fingers)
        start = gripper.palm_front - gripper.palm_height - APPROACH_LENGTH
        least[rows] = np.maximum(np.minimum(palm, fingers, out=palm), start - z).min(axis=1)
    return least


def height_above_floor(gripper: Gripper, poses: Array) -> Array:
    """For each pose, the z of the gripper's lowest corner."""
    centres, halves = gripper.boxes()
    up = poses[:, 2, :3]
    lowest = (up @ centres.T - np.abs(up) @ halves.T).min(axis=1) + poses[:, 2, 3]
    return np.asarray(lowest - APPROACH_LENGTH * np.maximum(up[:, 2], 0))


def span(gripper: Gripper, poses: Array, points: Array) -> Array:
    """For each pose, the least and the greatest x of the points that the closing fingers would meet."""
    found = np.zeros((len(poses), 2))
    for rows, x, y, z in _in_gripper_frames(poses, points):
        met = (np.abs(x) < gripper.opening / 2) & (np.abs(y) < gripper.finger_width / 2) & (z < gripper.reach)
        found[rows] = np.column_stack([np.where(met, x, 1).min(axis=1), np.where(met, x, -1).max(axis=1)])
    return found


def _in_gripper_frames(poses: Array, points: Array) -> Iterator[tuple[slice, Array, Array, Array]]:
    if not len(points):
        return
    columns = np.vstack([points.T, np.ones(len(points))]).astype(np.float32)
    inverses = np.linalg.inv(poses).astype(np.float32)
    step = max(1, _PAIRS_AT_ONCE // len(points))
    for start in range(0, len(poses), step):
        rows = slice(start, start + step)
        yield rows, inverses[rows, 0] @ columns, inverses[rows, 1] @ columns, inverses[rows, 2] @ columns
