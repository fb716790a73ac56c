"""The question types about the room around objects: free space on a surface, and what fits into a gap."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import ndimage

from toolshed.errors import require
from toolshed.geometry import Array, cloud_from_depth
from toolshed.geometry.planes import PARALLEL, find_support

from .candidates import POINT_FORM, Candidate, Cue, groups, shuffled
from .image import AnnotatedImage, AnnotatedObject

#: Each direction's words, and its parts to the camera's right and away from the camera.
_DIRECTIONS = {"to the left of": (-1, 0), "to the right of": (1, 0), "in front of": (0, -1), "behind": (0, 1)}
_REACH = 1.5  # times the object's length
_SECTOR = math.cos(math.radians(60))  # a spot counts within this angle of its direction
_LEAST_FREE = 0.002  # of the image
_FIT_MARGIN = 1.25

_FREE = (
    "Point to an empty spot {where} {one} as the camera sees it, on the surface that it stands on and "
    "within {reach} cm of its middle.",
    "Seen from the camera, where is there free space {where} {one}? Stay on the surface under it, at most "
    "{reach} cm from its middle.",
)
_FIT = (
    "Is the gap between {first} and {second} wide enough for {one}, if it may be turned but not tipped over?",
    "Is there room between {first} and {second} for {one} to slide through, without tipping it over?",
)


def free_space(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    """It needs measured depth: without that, an object that the detector missed would pass for free space."""
    depth, camera, up = image.depth, image.camera, image.up
    if depth is None or camera is None or up is None or not image.measured:
        return
    cloud = cloud_from_depth(depth, camera)
    points = np.full((*depth.shape, 3), np.nan, np.float32)
    points.reshape(-1, 3)[cloud.pixels] = cloud
    for one in shuffled(rng, image.measured):
        own = points[image.mask(one.index) & np.isfinite(points[..., 2])]
        surface = find_support(cloud, own) if len(own) else None
        if surface is None or surface.normal @ up < PARALLEL:
            continue
        if abs(surface.height(one.corners).min()) > 2 * surface.tolerance:  # it hangs, or stands on another
            continue
        free = _free_pixels(image, np.abs(surface.height(points)) < surface.tolerance)
        offsets = (points - one.centre) @ _ground_axes(up)
        reach_cm = max(1, round(float(f"{100 * _REACH * one.length:.1g}")))
        radii = np.linalg.norm(offsets, axis=-1)
        for where, direction in shuffled(rng, _DIRECTIONS.items()):
            region = free & (radii < reach_cm / 100) & (offsets @ direction > _SECTOR * radii)
            if region.mean() >= _LEAST_FREE:
                text = rng.choice(_FREE).format(where=where, one=one, reach=reach_cm)
                fields: dict[str, Any] = {"objects": [one], "basis": "metric", "uses_up": True}
                yield Candidate(f"{text} {POINT_FORM}", region, "point_in_mask", **fields)
                break


def fit(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    """Yes if even the object's longer side passes, and No if even its shorter one does not."""
    if (up := image.up) is None or len(image.measured) < 3:
        return
    shapely, axes = require("shapely", "eval"), _ground_axes(up)
    boxes = {i: found["box_3d"] for i, found in enumerate(image.annotation["objects"]) if found["box_3d"]}
    outlines = {i: shapely.MultiPoint(box["corners"] @ axes).convex_hull for i, box in boxes.items()}
    for one, first, second in groups(rng, image.measured, 3):
        if first.index > second.index:  # the same gap again
            continue
        error = first.error + second.error
        if abs(_foot(first, up) - _foot(second, up)) > error:  # they stand on different surfaces
            continue
        between = shapely.shortest_line(outlines[first.index], outlines[second.index])
        # A table under them is in the way only if it clearly rises above their feet. Any other thing is,
        # however low.
        under = {i for i, outline in outlines.items() if outline.contains(outlines[first.index].centroid)}
        rises = {i: max(box["corners"] @ up) - _foot(first, up) for i, box in boxes.items()}
        standing = (i for i, rise in rises.items() if rise > (error if i in under else 0))
        if any(between.intersects(outlines[i]) for i in standing if i not in (first.index, second.index)):
            continue
        sides = np.linalg.norm(
            np.diff(shapely.get_coordinates(outlines[one.index].oriented_envelope), axis=0), axis=1
        )
        fits = between.length - error / 2 > _FIT_MARGIN * sides.max()
        if fits or 0 < _FIT_MARGIN * between.length < sides.min() - error / 2:
            answer = "Yes" if fits else "No"
            yield Candidate(
                f"{rng.choice(_FIT).format(first=first, second=second, one=one)} Answer Yes or No.",
                answer,
                "yes_no",
                objects=[one, first, second],
                basis="metric",
                uses_up=True,
                evidence=f"the gap is {between.length:.3f} m; {one} is {min(sides):.3f} × {max(sides):.3f} m",
                cues=[Cue(one.found["label"], answer)],
            )


def _ground_axes(up: Array) -> Array:
    """3×2: the level directions to the camera's right and away from it."""
    right = np.array([1.0, 0, 0]) - up[0] * up
    right /= np.linalg.norm(right)
    return np.stack([right, np.cross(up, right)], axis=1)


def _foot(one: AnnotatedObject, up: Array) -> float:
    return float((one.corners @ up).min())


def _free_pixels(image: AnnotatedImage, on_surface: Array) -> Array:
    """The surface, without specks of noise and without flat things that lie on it, such as a book."""
    free = ndimage.binary_opening(ndimage.binary_closing(on_surface, iterations=2), iterations=2)
    for index in range(len(image.annotation["objects"])):
        mask = image.mask(index)
        if (mask & free).sum() < 0.5 * free.sum():  # or else it is the table itself
            free &= ~mask
    return np.asarray(free)
