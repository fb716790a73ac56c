"""The feature-matching back end: OpenCV's SIFT and PnP for each pair of views, then one joint adjustment."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from toolshed.errors import require
from toolshed.geometry import Array
from toolshed.geometry.poses import moved
from toolshed.tools._scene.adjustment import Link, adjust
from toolshed.tools._scene.views import Joined, View, agree, groups_of

_SIDE = 1024  # features are sought in a copy of at most this size
_FEATURES = 2500
_CONTRAST = 0.015  # OpenCV's default of 0.04 finds little indoors
_RATIO = 0.85  # of the distances to the best and the second best match
_MIN_MATCHES = 15
_MIN_SPREAD = 0.02  # of the image's size: matches along one line leave the camera free to turn about it
#: How far from its match a point may be projected, as a share of the image's size.
_REPROJECTION = {"measured": 0.006, "estimated": 0.02}
_NEIGHBOURS = 4  # views that lie this near in the list are always tried as a pair


@dataclass(frozen=True, eq=False)
class _Features:
    pixels: Array
    descriptors: Array
    depth: Array


def join_by_features(views: list[View]) -> Joined:
    """Place the views. One without depth is placed by another's depth, and adds no points."""
    cv2 = require("cv2", "views")
    features = [_detect(cv2, view) for view in views]
    links: list[Link] = []
    groups = groups_of(len(views), [])
    for a, b in sorted(itertools.combinations(range(len(views)), 2), key=lambda pair: pair[1] - pair[0]):
        is_near = min(b - a, len(views) - (b - a)) <= _NEIGHBOURS  # a walk often ends where it began
        if is_near or not any(a in group and b in group for group in groups):
            source, target = sorted((a, b), key=lambda index: views[index].depth_error)
            if link := _link(cv2, views, features, source, target):
                links.append(link)
                groups = groups_of(len(views), [(one.source, one.target) for one in links])
    return Joined(groups, views) if len(groups) > 1 else adjust(views, links)


def _detect(cv2: Any, view: View) -> _Features:
    scale = min(1.0, _SIDE / max(view.image.size))
    width, height = (max(1, round(side * scale)) for side in view.image.size)
    grey = np.asarray(view.image.convert("L").resize((width, height), Image.Resampling.LANCZOS))
    sift = cv2.SIFT_create(_FEATURES, contrastThreshold=_CONTRAST, enable_precise_upscale=True)
    points, descriptors = sift.detectAndCompute(grey, None)
    if not points:
        return _Features(np.empty((0, 2)), np.empty((0, 128), np.float32), np.empty(0))
    pixels = (np.array([point.pt for point in points]) + 0.5) * view.image.size / (width, height) - 0.5
    order = np.lexsort((descriptors.sum(axis=1), *pixels.T))  # OpenCV's own order depends on its threads
    # RootSIFT: these are unit vectors, so that a product of matrices compares them all.
    rooted = np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True).clip(min=1))
    return _Features(pixels[order], rooted[order], view.depth_at(pixels[order]))


def _matches(ours: _Features, theirs: _Features) -> tuple[Array, Array]:
    """The features that are each other's best match, by a clear margin, with one match for each place."""
    similarity, rows = ours.descriptors @ theirs.descriptors.T, np.arange(len(ours.pixels))
    best = similarity.argmax(axis=1)
    first = similarity[rows, best]
    is_mutual = first >= similarity.max(axis=0)[best]
    similarity[rows, best] = -1
    is_clear = 1 - first < _RATIO**2 * (1 - similarity.max(axis=1))
    rows = rows[is_mutual & is_clear & np.isfinite(ours.depth)]
    rows = rows[np.unique(np.rint(ours.pixels[rows]), axis=0, return_index=True)[1]]
    return rows, best[rows]


def _link(cv2: Any, views: list[View], features: list[_Features], source: int, target: int) -> Link | None:
    ours, theirs, camera = features[source], features[target], views[target].camera
    if views[source].depth is None or min(len(ours.pixels), len(theirs.pixels)) < _MIN_MATCHES:
        return None
    rows, others = _matches(ours, theirs)
    if len(rows) < _MIN_MATCHES:
        return None
    points, pixels = (
        views[source].camera.back_project(ours.pixels[rows], ours.depth[rows]),
        theirs.pixels[others],
    )
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    limit = _REPROJECTION[views[source].depth_source] * max(camera.size)
    try:
        found, turn, shift, _ = cv2.solvePnPRansac(
            points, pixels, matrix, None, None, None, False, 1000, limit, 0.999, None, cv2.SOLVEPNP_SQPNP
        )
    except cv2.error:  # how it refuses points that all lie in one place
        return None
    if not found:
        return None
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = cv2.Rodrigues(turn)[0], shift.ravel()
    points = moved(pose, points)
    fits = np.linalg.norm(camera.project(points) - pixels, axis=1) < limit
    if fits.sum() < _MIN_MATCHES:
        return None
    if np.linalg.eigvalsh(np.cov(pixels[fits].T))[0] < (_MIN_SPREAD * max(camera.size)) ** 2:
        return None
    scale, ratios = 1.0, (points[:, 2] / theirs.depth[others])[fits]
    if views[target].depth_source == "estimated" and np.isfinite(ratios).any():
        scale = float(np.nanmedian(ratios))
    if not agree(views[source], views[target], pose, scale):
        return None
    return Link(source, target, ours.pixels[rows[fits]], pixels[fits], pose, scale)
