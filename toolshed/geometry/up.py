"""Which way is up in one view, told from the floors and table tops in it.

A view shows no gravity: a floor seen by a camera that looks 50° down has the same points as a wall seen by
one that looks 40° up. So the image is taken to be upright, and a surface counts as level only where its
being a wall would need a camera that looks steeply upwards.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from toolshed.geometry.camera import Array
from toolshed.geometry.cloud import sample_rows

#: `level_surface`: a large flat surface that would be a wall only if the camera looked over 45° up.
#: `assumed_level`: one seen more steeply, with things on it. A camera that looks 25° to 45° up at a wall with
#: things on it sees the same, so this is a guess.
UpSource = Literal["level_surface", "assumed_level"]

_SAMPLE = 4_000
_NEIGHBOURS = 24  # the points around each one that give its normal
_GUESSES = 100
_THICKNESS = 0.015  # of the depth: a surface's points lie this near its plane, even in estimated depth
_CLEAR = 3 * _THICKNESS  # beyond this, a point belongs to something else
_MIN_SHARE, _MIN_THINGS = 0.06, 0.005  # of the view: a surface, and the things on it
_MIN_WIDTH = 0.1  # of the depth: a narrow strip could be tilted about its length
_SURE_PITCH, _MAX_PITCH, _MAX_ROLL = 45, 65, 25  # degrees
_VIEWS = 8  # of several views, so many are searched for level surfaces
_TILT_WEIGHT = 0.005  # the variance of a hand-held camera's roll over that of its tilt
_SAME_DIRECTION = np.cos(np.radians(12))


@dataclass(frozen=True, eq=False)
class Up:
    direction: Array  # a unit vector in the camera's frame
    source: UpSource


@dataclass(frozen=True, eq=False)
class _Surface:
    normal: Array  # on the camera's side
    points: Array

    def height(self, points: Array) -> Array:
        """How far each point is above the surface, as a share of its depth."""
        return np.asarray((points - self.points.mean(axis=0)) @ self.normal / points[:, 2])


def find_up(scene: Array) -> Up | None:
    """The direction against gravity in an N×3 cloud, or None where the view does not show it."""
    points = np.asarray(scene).take(sample_rows(len(scene), _SAMPLE), axis=0).astype(np.float64)
    points = points[np.isfinite(points).all(axis=1) & (points[:, 2] > 0)]
    if len(points) < _NEIGHBOURS / _MIN_SHARE:
        return None
    surfaces = _flat_surfaces(points)
    candidates = [surface for surface in surfaces if _may_be_level(surface.normal)]
    sure = [surface for surface in candidates if _pitch(surface.normal) <= _SURE_PITCH]
    if sure or not candidates:
        direction = _common_normal(sure)
        return None if direction is None else Up(direction, "level_surface")
    # A table has things on it. What rises from a bare wall is only the ceiling and the other walls.
    things = points[np.all([np.abs(surface.height(points)) > _CLEAR for surface in surfaces], axis=0)]
    least = _MIN_THINGS * len(points)
    direction = _common_normal([one for one in candidates if np.sum(one.height(things) > 0) >= least])
    return None if direction is None else Up(direction, "assumed_level")


def shared_up(poses: Array, clouds: Sequence[Array | None]) -> tuple[Array, str]:
    """Up in the world of several camera-to-world poses, given each view's own cloud, and its source.

    That is an `UpSource` where most views that show a level surface agree on it, or else `upright_cameras`.
    """
    rights, tops = poses[:, :3, 0], -poses[:, :3, 1].mean(axis=0)
    found = [
        Up(poses[index, :3, :3] @ up.direction, up.source)
        for index in sample_rows(len(poses), _VIEWS)
        if (cloud := clouds[index]) is not None and (up := find_up(cloud))
    ]
    # What is level for one camera must not have the others lying on their sides.
    found = [up for up in found if np.median(np.abs(rights @ up.direction)) < np.sin(np.radians(_MAX_ROLL))]
    agreeing = [[up for up in found if up.direction @ one.direction > _SAME_DIRECTION] for one in found]
    if len(most := max(agreeing, key=len, default=[])) > len(found) / 2:
        direction = np.median([up.direction for up in most], axis=0)
        is_sure = any(up.source == "level_surface" for up in most)
        return direction / np.linalg.norm(direction), "level_surface" if is_sure else "assumed_level"
    # People tilt a camera freely but seldom roll it, so up is at right angles to each camera's right.
    direction = np.linalg.solve(rights.T @ rights / len(poses) + _TILT_WEIGHT * np.eye(3), tops)
    direction = direction if np.linalg.norm(direction) > 1e-6 else -poses[0, :3, 1]
    return direction / np.linalg.norm(direction), "upright_cameras"


def _pitch(normal: Array) -> float:
    """The degrees that the camera looks down, if this is up."""
    return float(np.degrees(np.arctan2(-normal[2], -normal[1])))


def _may_be_level(normal: Array) -> bool:
    roll = np.degrees(np.arctan2(abs(normal[0]), -normal[1]))
    return bool(roll <= _MAX_ROLL and abs(_pitch(normal)) <= _MAX_PITCH)


def _common_normal(surfaces: list[_Surface]) -> Array | None:
    """The direction that two thirds of these surfaces' points share. A ramp beside a floor leaves none."""
    if not surfaces:
        return None
    normals = np.array([surface.normal for surface in surfaces])
    sizes = np.array([len(surface.points) for surface in surfaces])
    weights = max((normals @ normals.T > _SAME_DIRECTION) * sizes, key=np.sum)
    mean = weights @ normals
    return mean / np.linalg.norm(mean) if weights.sum() >= 2 / 3 * sizes.sum() else None


def _flat_surfaces(points: Array) -> list[_Surface]:
    """The large planes whose points also face the plane's way, which a slice through clutter does not."""
    normals = _normals(points[KDTree(points).query(points, _NEIGHBOURS)[1]])
    rng, least = np.random.default_rng(0), _MIN_SHARE * len(points)

    def on(normal: Array, origin: Array) -> Array:
        """Which points lie on a plane."""
        distances = np.abs(points @ normal - origin @ normal)
        return np.asarray((distances < tolerances) & (normals @ normal > _SAME_DIRECTION))

    surfaces = []
    while len(points) >= least:
        points, normals = np.asfortranarray(points), np.asfortranarray(normals)  # quicker to multiply
        tolerances = _THICKNESS * points[:, 2]
        guesses = rng.integers(len(points), size=_GUESSES)
        members = max(map(on, normals[guesses], points[guesses]), key=np.count_nonzero)
        for _ in range(3):
            if members.sum() >= 3:
                members = on(_normals(points[members][None])[0], points[members].mean(axis=0))
        if members.sum() < least:
            break
        found = points[members]
        width = np.sqrt(12 * np.linalg.eigvalsh(np.cov(found.T))[1])  # of an even strip with this spread
        if width >= _MIN_WIDTH * np.median(found[:, 2]):
            surfaces.append(_Surface(_normals(found[None])[0], found))
        points, normals = points[~members], normals[~members]
    return surfaces


def _normals(groups: Array) -> Array:
    """The normal of the plane through each of M×K×3 groups of points, on the camera's side."""
    centres = groups.mean(axis=1)
    offsets = groups - centres[:, None]
    normals = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)[1][..., 0]
    return np.asarray(np.where((normals * centres).sum(axis=1, keepdims=True) > 0, -normals, normals))
