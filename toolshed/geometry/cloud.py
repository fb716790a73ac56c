"""Point clouds that carry their camera, and the choice of points by a mask."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from toolshed.geometry.camera import Array, Camera

#: Point clouds end at this many metres, since sky and horizon would swamp what is fitted to them.
MAX_DEPTH = 100.0


class PointCloud(np.ndarray[Any, Any]):
    """An N×3 array that knows its camera and each point's pixel, as `row * width + column`.

    Choosing rows, `copy` and `astype` keep both. Arithmetic gives a plain array, since moved points no
    longer lie on their pixels; after any other operation both are None.
    """

    camera: Camera | None = None
    pixels: Array | None = None

    def __new__(cls, points: ArrayLike, camera: Camera | None, pixels: Array | None) -> PointCloud:
        cloud = np.asarray(points).view(cls)
        cloud.camera, cloud.pixels = camera, pixels
        return cloud

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return PointCloud, (np.asarray(self), self.camera, self.pixels)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __getitem__(self, key: Any) -> Any:
        chosen = np.asarray(self)[key]
        whole_rows = isinstance(key, tuple) and len(key) == 2 and _is_all(key[1])
        rows = key[0] if whole_rows else key
        if self.pixels is None or isinstance(rows, tuple) or np.shape(chosen)[1:] != (3,):
            return chosen
        return PointCloud(chosen, self.camera, self.pixels[rows])

    def copy(self, order: Any = "C") -> PointCloud:
        return PointCloud(np.array(self, order=order), self.camera, self.pixels)

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return PointCloud(np.asarray(self).astype(*args, **kwargs), self.camera, self.pixels)


def _is_all(key: Any) -> bool:
    return isinstance(key, slice) and key == slice(None)


def valid_depth(depth: Array) -> Array:
    """Where a depth map has a reading, however far. Zero, negatives, NaN and infinity are holes."""
    return (depth > 0) & (depth < np.inf)


def cloud_from_depth(depth: Array, camera: Camera) -> PointCloud:
    """One float32 point for each pixel that has a reading nearer than `MAX_DEPTH`, in row order."""
    if depth.shape != (camera.height, camera.width):
        raise ValueError(f"The depth map's shape is {depth.shape}, but the camera's size is {camera.size}.")
    z = np.asarray(depth, dtype=np.float32)
    points = np.empty((*z.shape, 3), np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        points[..., 0] = z * ((np.arange(camera.width) - camera.cx) / camera.fx).astype(np.float32)
        points[..., 1] = z * ((np.arange(camera.height) - camera.cy) / camera.fy).astype(np.float32)[:, None]
    points[..., 2] = z
    pixels = np.flatnonzero((z > 0) & (z < MAX_DEPTH)).astype(np.int32)
    rows = points.reshape(-1, 3)
    return PointCloud(rows if len(pixels) == z.size else rows.take(pixels, axis=0), camera, pixels)


def locate(points: Array, camera: Camera) -> PointCloud:
    """Give bare points a camera, by projection. Points that it cannot see are left out."""
    xyz = np.asarray(points)
    z = xyz[:, 2]
    with np.errstate(all="ignore"):
        column, row = xyz[:, 0] / z * camera.fx, xyz[:, 1] / z * camera.fy
        column += camera.cx + 0.5
        row += camera.cy + 0.5
        seen = (z > 0) & (z < np.inf) & (column >= 0) & (column < camera.width)
        seen &= (row >= 0) & (row < camera.height)
        pixels = row.astype(np.int32) * np.int32(camera.width) + column.astype(np.int32)
    if seen.all():
        return PointCloud(xyz, camera, pixels)
    return PointCloud(xyz.compress(seen, axis=0), camera, pixels[seen])


def camera_and_pixels(cloud: PointCloud) -> tuple[Camera, Array]:
    if cloud.camera is None or cloud.pixels is None:
        raise ValueError("This cloud has lost its camera; give it one with locate().")
    return cloud.camera, cloud.pixels


def in_mask(cloud: PointCloud, mask: Array) -> Array:
    """For each point, whether its pixel is set in an H×W mask of the camera's size."""
    camera, pixels = camera_and_pixels(cloud)
    if mask.shape != (camera.height, camera.width):
        raise ValueError(f"The mask's shape is {mask.shape}, but the camera's size is {camera.size}.")
    return np.asarray(mask, dtype=bool).ravel().take(pixels)


def select(cloud: PointCloud, mask: Array) -> PointCloud:
    """The points inside a mask."""
    camera, pixels = camera_and_pixels(cloud)
    rows = np.flatnonzero(in_mask(cloud, mask))
    if len(rows) == len(cloud):
        return cloud
    return PointCloud(np.asarray(cloud).take(rows, axis=0), camera, pixels.take(rows))


def sample_rows(count: int, limit: int) -> Array:
    """At most `limit` of `count` row numbers: ascending, evenly spread, and the same each time."""
    if count <= limit:
        return np.arange(count)
    starts = np.arange(limit + 1, dtype=np.int64) * count // limit
    return np.random.default_rng(0).integers(starts[:-1], starts[1:])  # a fixed stride would alias with rows
