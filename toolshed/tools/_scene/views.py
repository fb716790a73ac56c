"""One image with its camera and depth, and the test of whether two placed views show the same scene."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from toolshed.geometry import Array, Camera
from toolshed.geometry.cloud import MAX_DEPTH
from toolshed.geometry.poses import moved

DepthSource = Literal["measured", "estimated", "none"]

#: The error of a depth reading, as a share of the depth, once the view's scale is known.
DEPTH_ERROR = {"measured": 0.01, "estimated": 0.06, "none": np.inf}

_THUMBNAIL_SIDE = 96
_MIN_OVERLAP = 0.04  # of a view's pixels
_MIN_CORRELATION = 0.5
_MAX_SEEN_THROUGH = 0.2


@dataclass(frozen=True, eq=False)
class View:
    image: Image.Image
    camera: Camera
    depth: Array | None  # of the image's size, in metres, with 0 for a hole
    depth_source: DepthSource
    focal_source: str

    @property
    def depth_error(self) -> float:
        return DEPTH_ERROR[self.depth_source]

    def depth_at(self, pixels: Array) -> Array:
        """The median depth around each (column, row), or NaN at a hole or an edge between two surfaces."""
        if self.depth is None:
            return np.full(len(pixels), np.nan)
        near = np.rint(pixels).astype(int)[:, None] + np.mgrid[-1:2, -1:2].reshape(2, 9).T
        columns, rows = np.moveaxis(near.clip(0, np.subtract(self.camera.size, 1)), -1, 0)
        readings = np.sort(self.depth[rows, columns].astype(np.float64))
        low, middle, high = readings[:, 2], readings[:, 4], readings[:, 6]
        return np.where((low > 0) & (high < 1.1 * low) & (middle < MAX_DEPTH), middle, np.nan)

    @functools.cached_property
    def thumbnail(self) -> Array:
        """The image's detail in grey, coarse enough to bear an error of a few pixels."""
        scale = min(1.0, _THUMBNAIL_SIDE / max(self.image.size))
        width, height = (max(1, round(side * scale)) for side in self.image.size)
        grey = np.asarray(self.image.convert("L").resize((width, height), Image.Resampling.BOX), np.float64)
        # Without the broad shading, since any two rooms have a light top and a dark bottom.
        return np.asarray(ndimage.gaussian_filter(grey, 0.8) - ndimage.gaussian_filter(grey, 6))


@dataclass(frozen=True)
class Joined:
    """What a back end found. `poses` is None unless all views are in one group."""

    groups: list[list[int]]  # the views that could be joined with each other
    views: list[View]  # with their final cameras and depth
    poses: Array | None = None  # N×4×4, camera to world


def groups_of(count: int, pairs: Iterable[tuple[int, int]]) -> list[list[int]]:
    """The views that these pairs connect, directly or through others."""
    linked = np.zeros((count, count), bool)
    for pair in pairs:
        linked[pair] = True
    number, labels = connected_components(linked, directed=False)
    return [np.flatnonzero(labels == label).tolist() for label in range(number)]


def agree(source: View, target: View, pose: Array, target_scale: float = 1.0) -> bool:
    """Whether `source`, moved by `pose` into the frame of `target`, looks like it where both see the same.

    Matched features alone do not show that: two rooms may share a poster, and two videos a logo.
    `target_scale` brings the target's depth to the scale of the source's.
    """
    small, other = (view.camera.resized(*view.thumbnail.shape[::-1]) for view in (source, target))
    rows, columns = np.indices(source.thumbnail.shape).reshape(2, -1)
    rays = small.back_project(np.stack([columns, rows], axis=1), 1.0)
    points = moved(pose, rays * source.depth_at(source.camera.project(rays))[:, None])
    pixels = other.project(points)
    inside = ((pixels >= 0) & (pixels <= np.subtract(other.size, 1))).all(axis=1)
    # A mirrored image of a flat surface fits a camera behind that surface, which could not have seen it.
    if 2 * np.count_nonzero(_is_reversed(pixels.reshape(*source.thumbnail.shape, 2)) & inside) > inside.sum():
        return False
    points, pixels, shades = points[inside], pixels[inside], source.thumbnail.ravel()[inside]
    gap = np.log(points[:, 2] / (target_scale * target.depth_at(target.camera.project(points))))
    tolerance = 3 * np.hypot(source.depth_error, target.depth_error)
    seen = ~(gap > tolerance)  # the rest is hidden behind what the target sees
    if (
        seen.sum() < max(20, _MIN_OVERLAP * inside.size)
        or np.mean(gap[seen] < -tolerance) > _MAX_SEEN_THROUGH
    ):
        return False
    ours, theirs = shades[seen], ndimage.map_coordinates(target.thumbnail, pixels[seen].T[::-1], order=1)
    # The root keeps one small patch of strong contrast from deciding alone.
    ours, theirs = (np.sign(values) * np.sqrt(np.abs(values)) for values in (ours, theirs))
    return bool(min(ours.std(), theirs.std()) > 0.1 and np.corrcoef(ours, theirs)[0, 1] > _MIN_CORRELATION)


def _is_reversed(grid: Array) -> Array:
    """For each pixel of an H×W×2 map into another image, whether left and right are swapped around it."""
    down, across = np.roll(grid, -1, axis=0) - grid, np.roll(grid, -1, axis=1) - grid
    return np.ravel(across[..., 0] * down[..., 1] < across[..., 1] * down[..., 0])
