"""Oriented boxes, and fitting them to points."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from toolshed.geometry.camera import Array
from toolshed.geometry.cloud import PointCloud, sample_rows
from toolshed.geometry.orientation import frames_by_area, refine, smallest_frames, volumes
from toolshed.geometry.outliers import SAMPLE, inliers
from toolshed.geometry.planes import PARALLEL, Plane, find_support

#: Which way each corner lies along the box's three axes.
CORNER_SIGNS = np.array(
    [[-1, -1, -1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1], [1, 1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, -1]]
)
#: The twelve pairs of corners that differ along one axis.
EDGES = tuple(
    (a, b) for a, b in itertools.combinations(range(8), 2) if (CORNER_SIGNS[a] != CORNER_SIGNS[b]).sum() == 1
)

Upright = bool | Literal["auto"]

_FLAT = 0.01
_WORTH_TILTING = 0.75  # a tilted box wins if its volume is under this share of the upright one's
_HIDDEN_FOOT = 0.25  # of an object's height: with a larger gap below it, it may hang or stand on another
_CHUNK = 32_768  # points at a time, so that the work stays in the processor's cache


@dataclass(frozen=True, eq=False)
class Box:
    """A box whose `rotation` has its axes as columns: right-handed, the longest side first."""

    centre: Array
    rotation: Array
    extent: Array

    @property
    def corners(self) -> Array:
        return np.asarray(self.centre + (CORNER_SIGNS * self.extent / 2) @ self.rotation.T)

    @property
    def volume(self) -> float:
        return float(self.extent.prod())

    @property
    def degenerate(self) -> bool:
        """Whether it is flat, a line or a point: its shortest side is under 1% of its longest."""
        return bool(self.extent[2] <= _FLAT * self.extent[0])


@dataclass(frozen=True, eq=False)
class Measurement:
    """An object's box, with what it was fitted to."""

    box: Box
    point_count: int  # how many of the mask's points the box holds
    points: Array  # those points, or an even sample of them
    surface: Plane | None  # the large surface that is next to the object, if any

    def height(self, up: Array) -> float:
        """How tall the object is along a unit vector, however its box is turned.

        It is measured from a level surface just below the object, since the foot is often hidden or has
        been taken for part of that surface.
        """
        ground = self._ground(up)
        return float(ground.height(self.points).max() if ground else np.ptp(self.points @ up))

    def unseen_foot(self, up: Array) -> float:
        """The part of `height` that lies below the object's lowest point. It could be a shelf or a pallet.

        A gap that the surface's own noise explains counts as none.
        """
        if (ground := self._ground(up)) is None:
            return 0.0
        gap = float(ground.height(self.points).min())
        return gap if gap > 2 * ground.tolerance else 0.0

    def _ground(self, up: Array) -> Plane | None:
        """The surface that the object is taken to stand on."""
        if self.surface is None or self.surface.normal @ up <= PARALLEL:
            return None
        above = self.surface.height(self.points)
        return self.surface if above.min() < _HIDDEN_FOOT * above.max() else None


def fit_box(points: ArrayLike, support: Plane | None = None) -> Box:
    """The smallest box around finite N×3 points, or the smallest that stands upright on a plane."""
    xyz = np.asarray(points)
    if xyz.ndim != 2 or xyz.shape[1] != 3 or not len(xyz):
        raise ValueError(f"A box needs N×3 points, at least one; got shape {xyz.shape}.")
    sample = xyz[sample_rows(len(xyz), SAMPLE)].astype(np.float64)
    if support is None:
        frames = smallest_frames(sample)
        frame = _closest_fitting(sample, frames, volumes(sample, frames), slack=0.01, axes=3)
    else:
        frame = _closest_fitting(sample, *frames_by_area(sample, support.normal), slack=0.1, axes=2)
    low, high, _ = _bounds(xyz, frame)
    if support is not None:
        low[2] = min(-support.offset, high[2])
    return _box(frame, low, high)


def fit_object(
    scene: PointCloud,
    points: PointCloud,
    mask: Array,
    *,
    remove_outliers: bool = True,
    upright: Upright = "auto",
) -> tuple[Box, int]:
    """The box of the points that a mask selected, and how many of them it holds. See `measure_object`."""
    measured = measure_object(scene, points, mask, remove_outliers=remove_outliers, upright=upright)
    return measured.box, measured.point_count


def measure_object(
    scene: PointCloud,
    points: PointCloud,
    mask: Array,
    *,
    remove_outliers: bool = True,
    upright: Upright = "auto",
) -> Measurement:
    """Fit a box to the points that a mask selected.

    Args:
        scene: The whole cloud.
        points: The mask's points.
        mask: The mask itself, whose edge is where depth bleeds in.
        remove_outliers: Leave out what is not the object's; see `toolshed.geometry.outliers`.
        upright: Whether the box of an object on a level surface stands on it, and so includes a hidden
            foot. `auto` tilts it only if that makes it a quarter smaller: around an irregular shape, quite
            different turns give almost the same volume, and a few points would decide between them.
    """
    kept = np.asarray(inliers(points, mask) if remove_outliers else points)
    surface = support = find_support(scene, kept) if upright else None
    if support is not None and remove_outliers:
        kept = kept[support.height(kept) > support.tolerance]
    box = fit_box(kept, support)
    if support is not None and upright == "auto":
        smallest = fit_box(kept)
        if smallest.volume < _WORTH_TILTING * box.volume:
            box, support = smallest, None
    if not remove_outliers or len(points) <= SAMPLE:
        return Measurement(box, len(kept), kept, surface)
    # The box was fitted to a sample: let it grow by the sample's spacing to hold the points between.
    middle = box.centre @ box.rotation
    half = box.extent / 2 + box.extent[0] / SAMPLE**0.5 / 2
    low, high, count = _bounds(np.asarray(points), box.rotation, (middle - half, middle + half))
    if support is not None:
        low, high = np.minimum(low, middle - box.extent / 2), np.maximum(high, middle + box.extent / 2)
    return Measurement(_box(box.rotation, low, high), count, kept, surface)


def fit_inside(inner: ArrayLike, outer: ArrayLike) -> tuple[Array, bool] | None:
    """The room to spare along each side of `outer`, and whether `inner` had to be turned askew; or None."""
    small, large = np.asarray(inner, dtype=np.float64), np.asarray(outer, dtype=np.float64)
    spare = large - np.sort(small)[large.argsort().argsort()]
    if (spare >= 0).all():
        return spare, False

    def fill(frames: Array) -> Array:
        return np.asarray((np.abs(frames) @ small / large).max(axis=1))

    starts = Rotation.from_quat(np.random.default_rng(0).normal(size=(2_000, 4))).as_matrix()
    frames = refine(starts[fill(starts).argsort()[:32]], fill, step=0.3, rounds=32)
    spare = large - np.abs(frames[fill(frames).argmin()]) @ small
    return (spare, True) if (spare >= 0).all() else None


def _closest_fitting(points: Array, frames: Array, sizes: Array, slack: float, axes: int) -> Array:
    """Of the frames within `slack` of the smallest, the one whose faces lie closest to the points.

    Two faces of a box, as one view shows them, fit an equally small box along their diagonal.
    """
    tied = frames[sizes <= sizes.min() * (1 + slack)]
    along = tied.transpose(0, 2, 1)[:, :axes] @ points[sample_rows(len(points), 2_000)].T
    gaps = np.minimum(along - along.min(axis=2, keepdims=True), along.max(axis=2, keepdims=True) - along)
    return np.asarray(tied[gaps.min(axis=1).mean(axis=1).argmin()])


def _bounds(
    points: Array, frame: Array, limits: tuple[Array, Array] | None = None
) -> tuple[Array, Array, int]:
    """The least and greatest coordinates in a frame of the points within limits, and their number."""
    kind = np.float32 if points.dtype == np.float32 and len(points) > SAMPLE else np.float64
    axes, low, high, count = frame.T.astype(kind), np.full(3, np.inf), np.full(3, -np.inf), 0
    for start in range(0, len(points), _CHUNK):
        along = axes @ points[start : start + _CHUNK].T
        if limits is not None:
            inside = (along >= limits[0].astype(kind)[:, None]) & (along <= limits[1].astype(kind)[:, None])
            if not inside.all():
                along = along.compress(inside.all(axis=0), axis=1)
        low = np.minimum(low, along.min(axis=1, initial=np.inf))
        high = np.maximum(high, along.max(axis=1, initial=-np.inf))
        count += along.shape[1]
    return low, high, count


def _box(frame: Array, low: Array, high: Array) -> Box:
    order = np.argsort(low - high, kind="stable")
    first, second = (axis * np.sign(axis[np.abs(axis).argmax()]) for axis in frame.T[order[:2]])
    rotation = np.stack([first, second, np.cross(first, second)], axis=1)
    return Box(frame @ ((low + high) / 2), rotation, (high - low)[order])
