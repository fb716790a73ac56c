"""Registration: redrawing a depth map as the colour camera beside the depth sensor would have seen it."""

from __future__ import annotations

import math

import numpy as np

from toolshed.geometry import Array, Camera


def register(
    depth: Array, sensor: Camera, colour: Camera, offset: tuple[float, float, float] = (0, 0, 0)
) -> Array:
    """The depth along the colour camera's pixels, at about the sensor's own resolution. Holes are 0.

    Args:
        depth: Metres, as `sensor` saw them.
        sensor: The depth camera.
        colour: The colour camera, which looks in the same direction.
        offset: Where the sensor is in the colour camera's frame, in metres.
    """
    # On a finer grid than the sensor's, the points would leave gaps between them.
    scale = min(1.0, sensor.fx / colour.fx, sensor.fy / colour.fy)
    target = colour.resized(math.ceil(colour.width * scale), math.ceil(colour.height * scale))
    rows, columns = np.nonzero(depth)
    points = sensor.back_project(np.stack([columns, rows], axis=-1), depth[rows, columns]) + offset
    pixels = np.rint(target.project(points))
    seen = ((pixels >= 0) & (pixels < target.size)).all(axis=1)
    x, y = pixels[seen].astype(np.intp).T
    nearest = np.full((target.height, target.width), np.inf, np.float32)
    np.minimum.at(nearest, (y, x), points[seen, 2].astype(np.float32))
    return np.where(np.isfinite(nearest), nearest, np.float32(0))
