"""A guess at an object's whole shape, from the side that the camera sees."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from toolshed.geometry import Array
from toolshed.grasping.gripper import transform
from toolshed.grasping.view import View

_FINEST, _MAX_CELLS, _BORDER = 0.0025, 64, 3
_LEVEL_VIEW = np.sin(np.radians(12))  # from lower than this, an object's top tells nothing


class Solid:
    """A grid that is filled under the object's visible points, except where the camera sees through."""

    def __init__(self, view: View) -> None:
        points = np.vstack([view.target, _far_side(view)])
        low, high = points.min(axis=0), points.max(axis=0)
        low[2] = min(low[2], max(low[2] - 0.03, 0)) if view.has_floor else low[2] - 0.01
        self.cell = max(_FINEST, 1.5 * view.pixel_size, float((high - low).max()) / _MAX_CELLS)
        self._origin = low - _BORDER * self.cell
        shape = np.ceil((high - low) / self.cell).astype(int) + 2 * _BORDER + 1
        x, y, z = np.rint((points - self._origin) / self.cell).astype(int).T
        top = np.zeros(shape[:2], int)
        np.maximum.at(top, (x, y), z)
        levels = np.arange(shape[2])
        filled = (levels <= ndimage.grey_closing(top, size=2)[..., None]) & (levels >= _BORDER)
        cells = np.argwhere(filled)
        filled[tuple(cells[view.behind(self._origin + cells * self.cell) < -self.cell].T)] = False
        filled[x, y, z] = True

        self._density = ndimage.gaussian_filter(filled.astype(np.float32), 0.8)
        self._slope = np.gradient(ndimage.gaussian_filter(self._density, 1.2))
        self.centroid: Array = self._origin + np.argwhere(filled).mean(axis=0) * self.cell
        self.surface: Array = self._origin + np.argwhere(filled & ~ndimage.binary_erosion(filled)) * self.cell

    def contains(self, points: Array) -> Array:
        return self._at(self._density, points) > 0.5

    def normals(self, points: Array) -> Array:
        """Outward unit normals at points near the surface."""
        slope = np.stack([self._at(axis, points) for axis in self._slope], axis=-1)
        return np.asarray(-slope / np.maximum(np.linalg.norm(slope, axis=-1, keepdims=True), 1e-9))

    def _at(self, grid: Array, points: Array) -> Array:
        cells = np.moveaxis((points - self._origin) / self.cell, -1, 0)
        return np.asarray(ndimage.map_coordinates(grid, cells, order=1))


def _far_side(view: View) -> Array:
    """For a level view, the back of an object that is taken to be as deep as its outline is narrow."""
    rays = view.target - view.eye
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    if -rays[np.argmax(view.target[:, 2]), 2] > _LEVEL_VIEW:
        return np.empty((0, 3))
    pixels = view.camera.project(transform(view.to_camera, view.target))
    pixels = np.nan_to_num(pixels).clip(0, view.camera.size)
    step = max(1.5, float(np.ptp(pixels, axis=0).max()) / _MAX_CELLS)
    cells = tuple(((pixels - pixels.min(axis=0)) / step + 2).astype(int).T)
    outline = np.zeros((_MAX_CELLS + 5, _MAX_CELLS + 5), bool)
    outline[cells] = True
    inset = ndimage.distance_transform_edt(ndimage.binary_closing(outline) | outline)[cells] - 0.5
    chord = 2 * np.sqrt(inset * (2 * inset.max() - inset)) * step * view.pixel_size
    return np.vstack([view.target + share * chord[:, None] * rays for share in (0.25, 0.5, 0.75, 1)])
