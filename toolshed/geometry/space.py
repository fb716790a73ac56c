"""The room between objects, and the room left on a surface."""

from __future__ import annotations

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from toolshed.geometry.camera import Array
from toolshed.geometry.cloud import PointCloud, camera_and_pixels, sample_rows
from toolshed.geometry.orientation import frame_around
from toolshed.geometry.planes import Plane

_GRID = 320


def closest_pair(first: Array, second: Array) -> tuple[Array, Array]:
    """The point of each set that is nearest to the other set."""
    a, b = np.asarray(first, dtype=np.float64), np.asarray(second, dtype=np.float64)
    tree = KDTree(a)
    bound = tree.query(b[sample_rows(len(b), 64)])[0].min()  # lets the full search give up early
    distances, nearest = tree.query(b, distance_upper_bound=bound + 1e-9)
    return a[nearest[distances.argmin()]], b[distances.argmin()]


def free_places(scene: PointCloud, plane: Plane, headroom: float) -> tuple[Array, Array]:
    """A grid of free points on a plane, and the radius of the free circle around each.

    A place is free if the camera sees the plane there and nothing hangs within `headroom` above it. What
    is hidden behind an object, out of view or past the surface's edge is not free.
    """
    camera, pixels = camera_and_pixels(scene)
    points, across = np.asarray(scene), frame_around(plane.normal)[:, :2]
    heights = plane.height(points)
    on_plane = np.abs(heights) < plane.tolerance
    flat = points[on_plane][sample_rows(int(on_plane.sum()), 20_000)] @ across
    if not len(flat):
        return np.empty((0, 3)), np.empty(0)
    low, high = np.percentile(flat, [0.5, 99.5], axis=0)
    cell = max(float((high - low).max()), 1e-6) / _GRID
    shape = tuple(np.ceil((high - low) / cell).astype(int) + 1)
    places = (low + cell * np.indices(shape).reshape(2, -1).T) @ across.T - plane.offset * plane.normal

    shown = np.zeros(camera.height * camera.width, np.int8)  # 0: no reading, 1: the plane, 2: something else
    shown[pixels] = np.where(on_plane, 1, 2)
    in_image = camera.project(places)
    visible = ((in_image >= 0) & (in_image <= np.subtract(camera.size, 1))).all(axis=1)
    seen = np.full(len(places), 2, np.int8)
    seen[visible] = shown[np.rint(in_image[visible]).astype(int) @ [1, camera.width]]
    grid = seen.reshape(shape)
    free = ndimage.binary_closing(grid == 1, np.ones((5, 5))) | (grid == 1)  # past specks of noise and holes

    above = points[(heights > 2 * plane.tolerance) & (heights < headroom)]
    cells = np.rint((above @ across - low) / cell).astype(int)
    free[tuple(cells[((cells >= 0) & (cells < shape)).all(axis=1)].T)] = False
    radii = (ndimage.distance_transform_edt(np.pad(free, 1))[1:-1, 1:-1] - 0.5) * cell
    return places[free.ravel()], radii[free]
