"""Camera poses (4×4, camera to world) and directions, in a world that knows which way is up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from toolshed.geometry.camera import Array


@dataclass(frozen=True)
class Motion:
    """From one pose to another, as a person who holds the first camera would say it. Metres and degrees."""

    right: float
    forward: float  # level, even if the camera looks down
    up: float
    distance: float
    turn_right: float  # about the vertical, from -180 to 180
    tilt_up: float
    rotation: float  # the whole angle between the two orientations


def moved(pose: Array, points: Array) -> Array:
    """Points in a camera's frame, taken to the world's."""
    return np.asarray(np.asarray(points) @ pose[:3, :3].T + pose[:3, 3])


def level_axes(pose: Array, up: Array) -> Array:
    """The rows right, forward and up of a camera that is held level and faces the way that this one does."""
    forward = pose[:3, 2] - up * (pose[:3, 2] @ up)
    if np.linalg.norm(forward) < 0.2:  # it looks about straight down or up, so its right side tells more
        forward = np.cross(up, pose[:3, 0])
    forward = forward / np.linalg.norm(forward)
    return np.stack([np.cross(forward, up), forward, up])


def motion_between(start: Array, end: Array, up: Array) -> Motion:
    axes = level_axes(start, up)
    right, forward, rise = (axes @ (end[:3, 3] - start[:3, 3])).tolist()
    heading = axes @ level_axes(end, up)[1]
    pitches = np.arcsin(np.clip([start[:3, 2] @ up, end[:3, 2] @ up], -1, 1))
    return Motion(
        right,
        forward,
        rise,
        distance=float(np.linalg.norm([right, forward, rise])),
        turn_right=float(np.degrees(np.arctan2(heading[0], heading[1]))),
        tilt_up=float(np.degrees(pitches[1] - pitches[0])),
        rotation=angle_between(start, end),
    )


def angle_between(first: Array, second: Array) -> float:
    """The degrees by which two poses' orientations differ."""
    return float(np.degrees(Rotation.from_matrix(first[:3, :3].T @ second[:3, :3]).magnitude()))


def offset_from(position: Array, facing: Array, target: Array, up: Array) -> Array:
    """The target's (right, forward, up) for someone who stands at `position` and faces `facing`."""
    right = np.cross(facing - position, up)
    right = right / np.linalg.norm(right)
    return np.asarray(np.stack([right, np.cross(up, right), up]) @ (target - position))
