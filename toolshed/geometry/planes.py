"""The surface that things stand on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolshed.geometry.camera import Array
from toolshed.geometry.cloud import sample_rows

_SAMPLE = 3_000
_GUESSES = 120
_MIN_SHARE = 0.05
_TOLERANCE = 0.006  # of the depth: about a consumer depth camera's error
#: Two unit normals are parallel if their dot product is above this.
PARALLEL = np.cos(np.radians(10))


@dataclass(frozen=True, eq=False)
class Plane:
    """The points p with `normal · p + offset = 0`. The normal is on the camera's side."""

    normal: Array
    offset: float
    tolerance: float  # how far from it a point may be and still lie on it

    def height(self, points: Array) -> Array:
        """Each point's distance above the plane."""
        return np.asarray(np.asarray(points) @ self.normal + self.offset)


def find_support(scene: Array, standing: Array | None = None) -> Plane | None:
    """The largest level surface in a cloud, or the one under the points of an object `standing` on it.

    One view shows no gravity. The camera is taken to be upright and to look anywhere from about level to
    straight down, so that of all large planes the level ones face most towards the image's top.
    """
    sample = np.asarray(scene).take(sample_rows(len(scene), 2 * _SAMPLE), axis=0).astype(np.float64)
    sample = sample[np.isfinite(sample).all(axis=1)]
    planes = _large_planes(sample[sample_rows(len(sample), _SAMPLE)])
    # Facing the camera squarely counts for a little: from above, the table does and no wall can.
    upward = [(float(plane.normal @ [0, -1, -0.25]), plane) for plane, _ in planes]
    score, reference = max(upward, key=lambda pair: pair[0], default=(0.0, None))
    if reference is None or score < 0.15:
        return None
    level = [(plane, members) for plane, members in planes if plane.normal @ reference.normal > PARALLEL]
    if standing is None:
        return max(level, key=lambda pair: len(pair[1]))[0]
    points = np.asarray(standing)[sample_rows(len(standing), _SAMPLE)]
    reach = np.ptp(np.percentile(points, [2, 98], axis=0), axis=0).max()  # how much of its foot may be hidden
    below = []
    for plane, members in level:
        low, high = np.percentile(plane.height(points), [5, 95])
        if -2 * plane.tolerance < low < reach and high > plane.tolerance:
            foot = points.mean(axis=0) - plane.normal * (plane.height(points).mean() - low)
            below.append((float(np.percentile(np.linalg.norm(members - foot, axis=1), 2)), plane))
    return min(below, key=lambda pair: pair[0])[1] if below else None


def _large_planes(points: Array) -> list[tuple[Plane, Array]]:
    """Up to five planes with their points, by seeded RANSAC, each taken out before the next is sought."""
    rng, least = np.random.default_rng(0), max(20, _MIN_SHARE * len(points))
    found: list[tuple[Plane, Array]] = []
    while len(points) >= least and len(found) < 5:
        points = np.asfortranarray(points)  # quicker to multiply
        tolerances = _TOLERANCE * np.abs(points[:, 2])
        a, b, c = points[rng.integers(len(points), size=(3, _GUESSES))]
        normals = np.cross(b - a, c - a)
        lengths = np.linalg.norm(normals, axis=1)
        normals, a = normals[lengths > 0] / lengths[lengths > 0, None], a[lengths > 0]
        offsets = (normals * a).sum(axis=1)
        close = (np.abs(points @ n - offset) < tolerances for n, offset in zip(normals, offsets, strict=True))
        members = max(close, key=np.count_nonzero, default=np.zeros(0, bool))
        if members.sum() < least:
            break
        for _ in range(2):
            plane = _fitted(points[members])
            members = members if (near := np.abs(plane.height(points)) < tolerances).sum() < least else near
        found.append((plane, points[members]))
        points = points[~members]
    return found


def _fitted(points: Array) -> Plane:
    centre = points.mean(axis=0)
    normal = np.linalg.eigh(np.cov(points.T))[1][:, 0]
    normal = -normal if normal @ centre > 0 else normal
    return Plane(normal, float(-normal @ centre), _TOLERANCE * float(np.median(np.abs(points[:, 2]))))
