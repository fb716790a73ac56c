"""A point cloud with the boxes, grasps and places found in it, in the form that the 3D view draws."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL.Image import Image

from toolshed.geometry import EDGES, Array, Camera, PointCloud
from toolshed.geometry.cloud import sample_rows
from toolshed.grasping.gripper import Gripper, transform
from toolshed.images import to_rgb
from toolshed.web.previews import is_reconstruction

MOST_POINTS = 400_000
_FEWEST_POINTS = 100  # fewer are corners or places, not a scene
_MARK_M = 0.03
_CAMERA_SHARE = 0.04  # a camera's drawn length, as a share of the scene's size


@dataclass
class Scene:
    """`data` has each point as three little-endian floats, then each point's colour as three bytes."""

    data: bytes
    view: dict[str, Any]
    shapes: list[dict[str, Any]] = field(default_factory=list)
    photos: frozenset[int] = frozenset()  # the indices of those that it was made from
    is_joined: bool = False  # from several views


def scene_of(value: Any, photo: Image | None) -> Scene | None:
    """The scene of a variable that is a point cloud. It has the colours of a photo that it fits."""
    if not isinstance(value, np.ndarray) or value.shape[1:] != (3,) or value.dtype.kind != "f":
        return None
    cloud = value[np.isfinite(np.asarray(value)).all(axis=1)]
    if (total := len(cloud)) < _FEWEST_POINTS:
        return None
    camera, pixels = (cloud.camera, cloud.pixels) if isinstance(cloud, PointCloud) else (None, None)
    if camera is None or pixels is None:
        rows, spacing = sample_rows(total, MOST_POINTS), 0.0
    else:  # every nth row and column, which leaves no holes as a random choice would
        step = math.ceil(math.sqrt(total / MOST_POINTS))
        rows = np.flatnonzero((pixels // camera.width % step == 0) & (pixels % camera.width % step == 0))
        spacing = step / camera.fx
    points = np.asarray(cloud, dtype="<f4")[rows]
    if camera is not None and pixels is not None and photo is not None and photo.size == camera.size:
        colours = np.asarray(to_rgb(photo)).reshape(-1, 3)[pixels[rows]]
    else:
        colours = _by_depth(points[:, 2])
    low, high = np.percentile(points, [3, 97], axis=0)
    view = {
        "points": len(points),
        "total": total,
        "centre": np.median(points, axis=0).tolist(),
        "size": max(float(np.linalg.norm(high - low)), 0.01),
        "spacing": spacing,  # the angle between neighbours, as the camera saw them
    }
    return Scene(points.tobytes() + colours.tobytes(), view)


def joined_scene_of(value: Any) -> Scene | None:
    """The scene of what `scene.reconstruct` stores: the views' joined cloud, and each view's camera."""
    if not is_reconstruction(value):
        return None
    rows = sample_rows(len(value["points"]), MOST_POINTS)
    points, colours = np.asarray(value["points"], "<f4")[rows], np.asarray(value["colors"], np.uint8)[rows]
    poses = np.asarray(value["poses"], float)
    # The view opens on the cameras and the middle of the cloud. A far floor would make both small.
    corners = np.concatenate([np.percentile(points, [20, 80], axis=0), poses[:, :3, 3]])
    low, high = corners.min(axis=0), corners.max(axis=0)
    size = max(1.6 * float(np.linalg.norm(high - low)), 0.01)
    view = {"points": len(points), "total": len(value["points"]), "centre": ((low + high) / 2).tolist()}
    view |= {"size": size, "spacing": 0.0, "level": _level_axes(np.asarray(value["up"], float)).tolist()}
    shapes = [
        {"kind": "camera", "label": f"camera {index}", "tag": str(index)}
        | {"lines": transform(pose, _pyramid(camera) * _CAMERA_SHARE * size).round(5).tolist()}
        for index, pose, camera in zip(value["image_indices"], poses, value["cameras"], strict=True)
    ]
    return Scene(points.tobytes() + colours.tobytes(), view, shapes, is_joined=True)


def shape_of(name: str, value: Any) -> dict[str, Any] | None:
    """The lines of a variable that is a box's corners, a gripper's pose or a 3D place."""
    array = numbers(value)
    if array is None:
        return None
    if array.shape == (8, 3) and "corners" in name:
        lines = array[np.array(EDGES)]
        sides = sorted(np.linalg.norm(array[1:4] - array[0], axis=1), reverse=True)
        kind, label = "box", " × ".join(f"{side:.2f}" for side in sides) + " m"
    elif array.shape == (4, 4):
        kind, label, lines = "grasp", "grasp", transform(array, _fork(Gripper()))
    elif array.shape == (3,) and (name.endswith("_3d") or name == "position"):
        arms = np.eye(3) * _MARK_M
        kind, label, lines = "place", name, array + np.stack([-arms, arms], axis=1)
    else:
        return None
    return {"kind": kind, "label": label, "lines": lines.round(5).tolist()}


def numbers(value: Any) -> Array | None:
    """A value as finite floats, if it is an array or nested list of numbers."""
    try:
        array = np.asarray(value) if isinstance(value, list | tuple | np.ndarray) else None
    except ValueError:  # ragged
        return None
    if array is None or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        return None
    return array.astype(float)


def _fork(hand: Gripper) -> Array:
    """A stem, a bar and two fingers, in the gripper's frame."""
    x, z = hand.opening / 2, hand.palm_front
    fingers = [[(side, 0, z), (side, 0, hand.reach)] for side in (-x, x)]
    return np.array([[(0, 0, 0), (0, 0, z)], [(-x, 0, z), (x, 0, z)], *fingers])


def _pyramid(camera: Camera) -> Array:
    """Lines from the camera's centre to its image's corners at a depth of 1, and around those."""
    pixels = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * camera.size
    corners = np.column_stack([(pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy), np.ones(4)])
    rays = np.stack([np.zeros((4, 3)), corners], axis=1)
    return np.concatenate([rays, np.stack([corners, np.roll(corners, 1, axis=0)], axis=1)])


def _level_axes(up: Array) -> Array:
    """Right, down and forward for a level camera that faces the way that the first one does."""
    ahead = (0, 0, 1) if abs(up[2]) < 0.99 else (0, -1, 0)  # it may look straight down
    right = np.cross(-up, ahead)
    unit = right / np.linalg.norm(right)
    return np.array([unit, -up, np.cross(unit, -up)])


def _by_depth(z: Array) -> Array:
    levels = np.percentile(z, [1, 50, 99])
    stops = np.array([(250, 200, 70), (40, 160, 150), (70, 70, 160)])
    return np.stack([np.interp(z, levels, channel) for channel in stops.T], axis=1).astype(np.uint8)
