"""The value of `scene.reconstruct`: a plain dict, so that it crosses the sandbox and HTTP."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypedDict, cast

import numpy as np
from PIL import Image

from toolshed.errors import BadCall
from toolshed.geometry import Array, Camera, PointCloud, cloud_from_depth
from toolshed.geometry.cloud import MAX_DEPTH, camera_and_pixels, sample_rows
from toolshed.geometry.poses import moved
from toolshed.geometry.up import shared_up
from toolshed.tools._scene.views import View
from toolshed.tools._vision.checks import to_pixels

MAX_POINTS = 100_000
_MASK_SAMPLE = 20_000
_DEPTH_SIDE = 400  # the depth maps that are kept are no larger


class Reconstruction(TypedDict):
    """Lists and `poses` have one entry for each view. The world is the first view's camera frame."""

    poses: Array
    image_indices: list[int]
    cameras: list[Camera]
    depth_maps: list[Array | None]
    depth_sources: list[str]
    focal_sources: list[str]
    points: Array
    colors: Array
    up: Array
    up_source: str


def assemble(views: list[View], poses: Array, indices: list[int]) -> Reconstruction:
    depth_maps: list[Array | None] = []
    clouds: list[PointCloud | None] = []
    points, colours = [], []
    for view, pose in zip(views, poses, strict=True):
        if view.depth is None:
            depth_maps.append(None)
            clouds.append(None)
            continue
        step = math.ceil(max(view.image.size) / _DEPTH_SIDE)
        size = (math.ceil(view.image.width / step), math.ceil(view.image.height / step))
        depth = np.array(Image.fromarray(view.depth).resize(size, Image.Resampling.NEAREST))
        cloud = cloud_from_depth(depth, view.camera.resized(*size))
        depth_maps.append(depth)
        clouds.append(cloud)
        rows = sample_rows(len(cloud), MAX_POINTS // len(views))
        points.append(moved(pose, np.asarray(cloud)[rows]))
        colours.append(np.asarray(view.image.resize(size)).reshape(-1, 3)[camera_and_pixels(cloud)[1][rows]])
    up, up_source = shared_up(poses, clouds)
    return Reconstruction(
        poses=poses,
        image_indices=indices,
        cameras=[view.camera for view in views],
        depth_maps=depth_maps,
        depth_sources=[view.depth_source for view in views],
        focal_sources=[view.focal_source for view in views],
        points=np.concatenate(points).astype(np.float32),
        colors=np.concatenate(colours),
        up=up,
        up_source=up_source,
    )


def checked(value: Any) -> Reconstruction:
    if not isinstance(value, Mapping) or not Reconstruction.__annotations__.keys() <= value.keys():
        raise BadCall("reconstruction must be what scene.reconstruct gave, such as '$reconstruction'.")
    return cast(Reconstruction, value)


def view_of(scene: Reconstruction, image_index: int) -> int:
    """An image's place in the reconstruction's lists."""
    if image_index not in (known := scene["image_indices"]):
        raise BadCall(f"Image {image_index} is not in this reconstruction, which has the images {known}.")
    return known.index(image_index)


def points_seen(scene: Reconstruction, view: int, where: Array) -> Array:
    """The world's points that a view shows in a boolean mask, or at one (x, y) in fractions of the image."""
    if (depth := scene["depth_maps"][view]) is None:
        return np.empty((0, 3))
    camera = scene["cameras"][view]
    if where.ndim == 1:
        places = where[None]
    else:
        pixels = np.argwhere(where)[:, ::-1]
        places = (pixels[sample_rows(len(pixels), _MASK_SAMPLE)] + 0.5) / camera.size
    columns, rows = to_pixels(places, depth.shape[::-1]).T
    points = camera.back_project(places * camera.size - 0.5, depth[rows, columns])
    return moved(scene["poses"][view], points[(points[:, 2] > 0) & (points[:, 2] < MAX_DEPTH)])
