"""Metrics on regions of the image: pointing at a hull or a mask, box overlap and pose overlap."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from toolshed.errors import require

from .coordinates import Point

Mask = NDArray[np.bool_]

MAX_MASK_PIXELS = 50_000_000
_MASK_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF")
_ON_EDGE = 1e-9
_FARTHEST = math.exp(-5 * math.sqrt(2))


def nndc(point: Point, centre: Point) -> float:
    """The distance reward: 1 at the centre, 0 a whole diagonal away."""
    return max(0.0, (math.exp(-5 * math.dist(point, centre)) - _FARTHEST) / (1 - _FARTHEST))


def point_at_hull(point: Point, truth: Sequence[Point]) -> tuple[bool, float]:
    """Whether the point is in or on the convex hull, and its NNDC to the hull's centroid."""
    region = _hull(truth)
    centroid = region.centroid
    return bool(region.distance(_hull([point])) <= _ON_EDGE), nndc(point, (centroid.x, centroid.y))


def point_at_mask(point: Point, mask: Mask) -> tuple[bool, float]:
    """Whether the point's pixel is on the mask, and its NNDC to the mask's centroid."""
    height, width = mask.shape
    x, y = point
    inside = 0 <= x <= 1 and 0 <= y <= 1
    hit = inside and bool(mask[min(int(y * height), height - 1), min(int(x * width), width - 1)])
    across = np.average(np.arange(width) + 0.5, weights=mask.sum(axis=0)) / width
    down = np.average(np.arange(height) + 0.5, weights=mask.sum(axis=1)) / height
    return hit, nndc(point, (float(across), float(down)))


def hull_area(points: Sequence[Point]) -> float:
    return float(_hull(points).area)


def has_area(points: Sequence[Point]) -> bool:
    """Whether the points are not all on one line. It is quick, since every truth of a table is checked."""
    x0, y0 = points[0]
    x1, y1 = max(points, key=lambda point: math.dist(point, (x0, y0)))
    return any(abs((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)) > 1e-14 for x, y in points)


def hull_outline(points: Sequence[Point]) -> list[Point]:
    """The corners of the convex hull, in order."""
    return [(x, y) for x, y in require("shapely", "eval").get_coordinates(_hull(points)).tolist()]


def hull_iou(first: Sequence[Point], second: Sequence[Point]) -> float:
    """Intersection over union of two convex hulls."""
    a, b = _hull(first), _hull(second)
    if not (a.area > 0 and b.area > 0):
        return 0.0
    if a.equals_exact(b, 0):
        return 1.0
    with np.errstate(all="ignore"):  # absurd coordinates overflow inside GEOS
        shared = a.intersection(b).area
    return min(1.0, float(shared / (a.area + b.area - shared))) if shared > 0 else 0.0


def decode_mask(text: str) -> Mask | None:
    """A mask from an image file in base64, with or without a data URI's prefix. None if it is blank.

    The mask is what is brighter than half the brightest value, or what is opaque in an image of one colour.
    """
    try:
        file = io.BytesIO(base64.b64decode(text.rpartition(",")[2]))
        with Image.open(file, formats=_MASK_FORMATS) as image:
            if image.width * image.height > MAX_MASK_PIXELS:
                return None
            grey = np.asarray(image if image.mode.startswith(("I", "F")) else image.convert("L"))
            if image.has_transparency_data and grey.min() == grey.max():
                alpha = np.asarray(image.convert("RGBA").getchannel("A"))
                grey = alpha if alpha.min() < alpha.max() else grey
    except (ValueError, OSError, SyntaxError, Image.DecompressionBombError):
        return None
    return grey > grey.max() / 2 if grey.max() > 0 else None


def encode_mask(mask: Mask) -> str:
    """A mask as the benchmarks store it."""
    buffer = io.BytesIO()
    Image.fromarray(mask.astype(np.uint8) * 255).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def _hull(points: Sequence[Point]) -> Any:
    shapely = require("shapely", "eval")
    # Snapping and clipping keep GEOS clear of underflow and overflow, and change no real answer.
    return shapely.multipoints(np.clip(points, -1e6, 1e6).round(12)).convex_hull
