"""What one depth picture tells about an object and its surroundings."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from toolshed.geometry import Array, Camera, PointCloud, find_support, inliers
from toolshed.geometry.cloud import camera_and_pixels, sample_rows
from toolshed.geometry.orientation import frame_around
from toolshed.grasping.gripper import transform

#: Down, for a camera that looks a little down. It stands in when no supporting plane shows.
USUAL_DOWN = np.array([0.0, 0.7, 0.3]) / np.hypot(0.7, 0.3)
MAX_OBSTACLES = 8192
_MAX_NEAR = 60_000
_SURROUNDINGS = 0.3  # metres around the object in which the gripper could meet something
_VOXEL = 0.005  # obstacles are thinned to one point in a cube of this side


@dataclass(frozen=True)
class View:
    """Points are in a local frame whose z axis is up. If there is a floor, it is z = 0."""

    camera: Camera
    depth: Array  # NaN where there is no reading
    to_camera: Array
    has_floor: bool
    target: Array
    others: Array  # nearby points that are neither the object's nor the floor's
    flat: bool = False  # the mask shows the floor itself, or something as low

    @property
    def eye(self) -> Array:
        return np.asarray(np.linalg.inv(self.to_camera)[:3, 3])

    @property
    def pixel_size(self) -> float:
        """The metres that one pixel covers at the object."""
        return float(np.linalg.norm(self.target.mean(axis=0) - self.eye) / self.camera.fx)

    def obstacles(self) -> Array:
        """The other points, thinned out, and the unseen space under them. Of too many, the nearest."""
        tops = thin(self.others, 2 * _VOXEL)
        own = KDTree(thin(self.target, _VOXEL)).query(tops, distance_upper_bound=2 * _VOXEL)[0]
        tops = tops[np.isinf(own)]  # points beside the object's own are taken for stray points of it
        under = thin(
            (tops[:, None] - np.arange(0.01, 0.1, 0.01)[:, None] * (0, 0, 1)).reshape(-1, 3), 2 * _VOXEL
        )
        unseen = (self.behind(under) > _VOXEL) & ((under[:, 2] > 0) | (not self.has_floor))
        points = np.vstack([thin(self.others, _VOXEL), under[unseen]])
        distances = np.linalg.norm(points - self.target.mean(axis=0), axis=1)
        return np.asarray(points[np.argsort(distances)[:MAX_OBSTACLES]])

    def behind(self, points: Array) -> Array:
        """How far each point lies behind the surface that the camera sees. Negative is free; NaN, unknown."""
        seen = transform(self.to_camera, points)
        pixels = np.nan_to_num(np.rint(self.camera.project(seen)), nan=-1)
        inside = np.all((pixels >= 0) & (pixels < self.camera.size), axis=-1)
        column, row = np.moveaxis(np.where(inside[..., None], pixels, 0).astype(int), -1, 0)
        return np.where(inside, seen[..., 2] - self.depth[row, column], np.nan)

    def widened(self) -> View | None:
        """The view in which all that hangs together with the object is part of it. None if nothing does."""
        low, high = self.target.min(axis=0) - 0.12, self.target.max(axis=0) + 0.12
        cell = max(0.004, 2 * self.pixel_size, float((high - low).max()) / 100)
        near = np.flatnonzero(np.all((self.others > low) & (self.others < high), axis=1))
        own, rest = (
            tuple(((points - low) / cell).astype(int).T) for points in (self.target, self.others[near])
        )
        filled = np.zeros(((high - low) / cell).astype(int) + 1, bool)
        filled[own] = filled[rest] = True
        labels = ndimage.label(filled, np.ones((3, 3, 3)))[0]
        joined = near[np.isin(labels[rest], labels[own])]
        return (
            self._with_added_to_target(joined)
            if len(joined) > 0.1 * len(self.target) and not self.flat
            else None
        )

    def _with_added_to_target(self, rows: Array) -> View:
        target = np.vstack([self.target, self.others[rows]])
        return replace(self, target=target, others=np.delete(self.others, rows, axis=0))


def make_view(scene: PointCloud, chosen: PointCloud, mask: Array) -> View:
    """The view of a cloud, of which `chosen` are the points in the object's mask."""
    camera, pixels = camera_and_pixels(scene)
    points = np.asarray(scene)
    depth = np.full((camera.height, camera.width), np.nan, np.float32)
    depth.reshape(-1)[pixels] = points[:, 2]
    own = np.asarray(inliers(chosen, mask), dtype=np.float64)
    plane = find_support(scene, own) or find_support(scene)  # a lid has no plane right under it
    if plane is not None and np.median(plane.height(own)) < -2 * plane.tolerance:
        plane = None

    centre, up = own.mean(axis=0), -USUAL_DOWN if plane is None else plane.normal
    to_camera = np.eye(4)
    to_camera[:3] = np.column_stack([frame_around(up), centre - (plane.height(centre) if plane else 0) * up])
    to_local = np.linalg.inv(to_camera)
    target = transform(to_local, own)
    near = transform(to_local.astype(np.float32), points[sample_rows(len(points), 5 * _MAX_NEAR)])
    low, high = target.min(axis=0) - _SURROUNDINGS, target.max(axis=0) + _SURROUNDINGS
    near = near[np.all((near > low) & (near < high), axis=1)]

    rough = -np.inf  # how high the floor's noise reaches
    if plane is not None:
        level = np.abs(near[np.abs(near[:, 2]) < 0.02, 2])
        rough = max(0.003, 5 * float(np.median(level))) if len(level) else 0.003
    near = near[near[:, 2] > rough]
    others = near[sample_rows(len(near), _MAX_NEAR)].astype(np.float64)
    low_lying = np.flatnonzero(others[:, 2] < 2 * rough)
    apart = max(_VOXEL, 4 * float(centre[2]) / camera.fx)
    lone = np.isinf(KDTree(others).query(others[low_lying], k=[5], distance_upper_bound=apart)[0][:, 0])
    others = np.delete(others, low_lying[lone], axis=0)

    raised = target[:, 2] > rough
    if raised.mean() < 0.1:
        return View(camera, depth, to_camera, True, target, others, flat=True)
    view = View(camera, depth, to_camera, plane is not None, target[raised], others)
    return view._with_added_to_target(_rim(view, mask))


def _rim(view: View, mask: Array) -> Array:
    """Which of the other points are the object's after all: the masked ones, and the rim that masks miss.

    Where a surface curves away, a few pixels of rim are a long way in depth.
    """
    width = max(4, round(max(view.camera.size) / 160))  # in pixels
    close = max(0.005, 3 * view.pixel_size)
    distances = KDTree(thin(view.target, close / 2)).query(view.others, distance_upper_bound=4 * close)[0]
    rows = np.flatnonzero(np.isfinite(distances))
    pixels = np.nan_to_num(view.camera.project(transform(view.to_camera, view.others[rows])))
    steps = np.array(list(itertools.product((-width, 0, width), repeat=2)))
    around = np.rint(pixels[:, None] + steps).clip(0, np.subtract(view.camera.size, 1)).astype(int)
    return np.asarray(rows[mask[around[..., 1], around[..., 0]].any(axis=1) | (distances[rows] < close)])


def thin(points: Array, side: float) -> Array:
    """One of the points in each cube of a grid."""
    cells = np.floor(points / side).astype(np.int64)
    keys = (cells[:, 0] << 42) + (cells[:, 1] << 21) + cells[:, 2]
    return np.asarray(points[np.unique(keys, return_index=True)[1]])
