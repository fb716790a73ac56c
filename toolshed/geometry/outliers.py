"""Tell an object's points from the depth that bleeds in through its mask.

A mask overshoots by a pixel or two and closes small gaps, and depth smears across edges. All three put
points along the line of sight, away from the object's surface. Every length here derives from the
image's resolution or the object's own size, so one rule serves a mug and a motorcycle.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from toolshed.geometry.camera import Array
from toolshed.geometry.cloud import PointCloud, camera_and_pixels, sample_rows

#: The rule looks at no more points than this, spread evenly.
SAMPLE = 12_000

_TOO_FEW = 50
_MASK_GRID = 256  # SAM 2 decides a mask at this resolution, which bounds how exact its edge can be
_MAX_SLOPE = 4.0  # depth per sideways step: a surface turned 76° from the camera
_MIN_DENSITY = 0.1  # of the object's usual density
_MIN_SHARE = 0.2  # of the largest part's points


def inliers(points: PointCloud, mask: Array) -> PointCloud:
    """An even sample of a mask's points (all, up to `SAMPLE`), without those that are not the object's."""
    sample: PointCloud = points[sample_rows(len(points), SAMPLE)]
    if len(sample) >= _TOO_FEW:
        sample = sample[~_jumps_at_edge(sample, mask)]
    if len(sample) >= _TOO_FEW:
        sample = sample[_in_body(np.asarray(sample, dtype=np.float64))]
    return sample


def _jumps_at_edge(sample: PointCloud, mask: Array) -> Array:
    """The points on the mask's rim that are far, in 3D, from the inner points beside them."""
    camera, pixels = camera_and_pixels(sample)
    rim = math.ceil(max(camera.size) / _MASK_GRID)
    rows, columns = np.divmod(pixels, camera.width)
    inner = np.ones(len(sample), bool)
    for down in (-rim, 0, rim):
        for across in (-rim, 0, rim):
            inner &= mask[
                (rows + down).clip(0, camera.height - 1), (columns + across).clip(0, camera.width - 1)
            ]
    jumps = np.zeros(len(sample), bool)
    if inner.all() or inner.sum() < _TOO_FEW:
        return jumps
    xyz, uv = np.asarray(sample, dtype=np.float64), np.stack([columns, rows], axis=1)
    spacing = math.sqrt(np.count_nonzero(mask) / len(sample))  # in pixels
    in_image, nearest = _tree(uv[inner]).query(uv[~inner], distance_upper_bound=2 * (rim + spacing))
    beside = np.isfinite(in_image)  # a thin part has no inner points to judge it by
    judged = np.flatnonzero(~inner)[beside]
    reach = _MAX_SLOPE * np.maximum(in_image[beside], spacing) * xyz[inner, 2][nearest[beside]] / camera.fx
    in_space, _ = _tree(xyz[inner]).query(xyz[judged], distance_upper_bound=reach.max(initial=0))
    jumps[judged] = in_space > reach
    return jumps


def _in_body(xyz: Array) -> Array:
    """The points of the large, dense, connected parts, and of small dense ones within their depth."""
    offsets = xyz - np.median(xyz, axis=0)
    radius = float(np.median(np.linalg.norm(offsets, axis=1)))
    if radius == 0:
        return np.ones(len(xyz), bool)
    cell = 2 * radius / len(xyz) ** (1 / 3)  # so that even a solid has points in neighbouring cells
    grid = np.floor(offsets / cell).clip(-(2**19), 2**19).astype(np.int64)
    _, first, cell_of, counts = np.unique(
        grid @ [2**42, 2**21, 1], return_index=True, return_inverse=True, return_counts=True
    )
    a, b = _tree(grid[first]).query_pairs(1.8, output_type="ndarray").T  # the 26 neighbours
    around = counts + np.bincount(a, counts[b], len(counts)) + np.bincount(b, counts[a], len(counts))
    dense = around >= _MIN_DENSITY * np.median(around[cell_of])
    linked = dense[a] & dense[b]
    graph = coo_matrix((np.ones(linked.sum()), (a[linked], b[linked])), shape=(len(counts),) * 2)
    _, part_of = connected_components(graph, directed=False)
    sizes = np.bincount(part_of, counts)
    body = (sizes >= _MIN_SHARE * sizes.max())[part_of][cell_of]  # an occluder may cut the object up
    if body.mean() < 0.5:  # scattered points: there is no body to tell strays from
        return np.ones(len(xyz), bool)
    depths = xyz[body, 2]
    return np.asarray(dense[cell_of] & (xyz[:, 2] >= depths.min()) & (xyz[:, 2] <= depths.max()))


def _tree(points: Array) -> KDTree:
    return KDTree(points, balanced_tree=False, compact_nodes=False)
