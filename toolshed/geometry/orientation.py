"""Find the turn that makes a box around points smallest. A frame is 3×3, with the axes as columns."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.spatial import ConvexHull, QhullError
from scipy.spatial.transform import Rotation

from toolshed.geometry.camera import Array

_FACES = 32
_STARTS = 8
_MAX_CORNERS = 300
_SWEEP = Rotation.from_rotvec(np.radians(np.arange(0, 90, 3))[:, None] * [0, 0, 1]).as_matrix()


def frame_around(axis: Array) -> Array:
    """A right-handed frame whose third axis is a given unit vector; for N×3 vectors, N frames."""
    first = np.eye(3)[np.abs(axis).argmin(axis=-1)]
    first = first - axis * (first * axis).sum(axis=-1, keepdims=True)
    first /= np.linalg.norm(first, axis=-1, keepdims=True)
    return np.stack([first, np.cross(axis, first), axis], axis=-1)


def frames_by_area(points: Array, axis: Array) -> tuple[Array, Array]:
    """Frames around an axis, with the area of the points' rectangle across it in each; the least first.

    The smallest rectangle has a side along an edge of the hull, so those are the ones tried.
    """
    base = frame_around(axis)
    flat = points @ base[:, :2]
    try:
        hull = flat[ConvexHull(flat).vertices]
    except (QhullError, ValueError):  # on one line
        along = flat[:, np.ptp(flat, axis=0).argmax()]
        hull = flat[[along.argmin(), along.argmax()]]
    edges = np.roll(hull, -1, axis=0) - hull
    edges = edges[np.argsort(-np.hypot(*edges.T))[:_MAX_CORNERS]]
    angles = np.arctan2(edges[:, 1], edges[:, 0])
    first = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    second = first[:, ::-1] * [-1, 1]
    areas = np.ptp(first @ hull.T, axis=1) * np.ptp(second @ hull.T, axis=1)
    frames = np.stack([first @ base.T[:2], second @ base.T[:2], np.tile(axis, (len(edges), 1))], axis=2)
    order = areas.argsort()
    return frames[order], areas[order]


def refine(frames: Array, cost: Callable[[Array], Array], step: float = 0.15, rounds: int = 24) -> Array:
    """Turn each frame by ever smaller random steps while its cost falls. The steps are seeded."""
    tries = 24
    turns = np.random.default_rng(0).normal(size=(rounds, tries, 3))
    turns *= step * 0.75 ** np.arange(rounds)[:, None, None]
    turns[:, 0] = 0
    for matrices in Rotation.from_rotvec(turns.reshape(-1, 3)).as_matrix().reshape(rounds, tries, 3, 3):
        tried = frames[:, None] @ matrices
        best = cost(tried.reshape(-1, 3, 3)).reshape(len(frames), tries).argmin(axis=1)
        frames = tried[np.arange(len(frames)), best]
    return frames


def volumes(points: Array, frames: Array) -> Array:
    """The volume of the points' box in each frame."""
    along = points @ frames.swapaxes(-1, -2).reshape(-1, 3).T
    return np.asarray(np.ptp(along, axis=0).reshape(-1, 3).prod(axis=1))


def smallest_frames(points: Array) -> Array:
    """Candidates for the smallest box: the best that lie on a large face of the hull, also refined."""
    centred = points - points.mean(axis=0)
    spreads, principal = np.linalg.eigh(centred.T @ centred)
    if spreads[0] <= 1e-10 * spreads[2]:  # a plane, a line or a point has no hull
        return frames_by_area(centred, principal[:, 0])[0][:1]
    corners = _outermost(centred, principal / np.sqrt(spreads))
    hull = ConvexHull(corners, qhull_options="QJ")
    sides = corners[hull.simplices[:, 1:]] - corners[hull.simplices[:, :1]]
    normals = np.cross(sides[:, 0], sides[:, 1])
    areas = np.linalg.norm(normals, axis=1)
    largest = np.argsort(-areas)[: min(_FACES, np.count_nonzero(areas))]
    axes = np.vstack([normals[largest] / areas[largest, None], principal.T])
    rough = volumes(corners, frame_around(axes)[:, None] @ _SWEEP).reshape(len(axes), -1).min(axis=1)
    starts = np.stack([frames_by_area(corners, axis)[0][0] for axis in axes[rough.argsort()[:_STARTS]]])
    return np.concatenate([starts, refine(starts, lambda tried: volumes(corners, tried))])


def _outermost(centred: Array, whitening: Array) -> Array:
    """The hull's corners; of a rounded shape, only the farthest in each of a few hundred directions."""
    whitened = centred @ whitening
    if len(centred) > _MAX_CORNERS:
        directions = np.random.default_rng(0).normal(size=(_MAX_CORNERS // 2, 3))
        along = np.vstack([np.eye(3), directions]).astype(np.float32) @ whitened.T.astype(np.float32)
        return np.asarray(centred[np.union1d(along.argmin(axis=1), along.argmax(axis=1))])
    return np.asarray(centred[ConvexHull(whitened, qhull_options="QJ").vertices])
