"""Checks of the arguments that vision tools share. Each raises a `BadCall` that says what to send."""

from __future__ import annotations

import contextlib
import json
import math
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import SkipValidation

from toolshed.errors import BadCall
from toolshed.geometry import Array, Camera, PointCloud, locate, select
from toolshed.images import MAX_PIXELS, to_rgb

MAX_POINTS = 1_000
MAX_TEXT = 4_000
MAX_ASPECT = 100

# Lists to a model, though a program may pass an array of any size; `numbers` does the checking.
Numbers = Annotated[list[float], SkipValidation]
Points = Annotated[list[list[float]], SkipValidation]


def photo(image: Any) -> Image.Image:
    """The image as RGB. Text is refused: no tool opens a path that a model supplied."""
    if not isinstance(image, Image.Image):
        raise BadCall("image must be an image: give its image_index, or a stored image as '$name'.")
    short, long = sorted(image.size)
    if short < 1 or short * long > MAX_PIXELS or long > MAX_ASPECT * short:
        raise BadCall(
            f"The image is {image.width}x{image.height}. Send one of 1 to {MAX_PIXELS:,} pixels, with no "
            f"side over {MAX_ASPECT} times the other."
        )
    return to_rgb(image)


def text(name: str, value: Any, limit: int = MAX_TEXT) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= limit:
        raise BadCall(f"{name} must be text of 1 to {limit:,} characters.")
    return value.strip()


def array(name: str, value: Any, wanted: str) -> Array:
    """An array of numbers, from an array, nested lists or their JSON text."""
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        found: Array = np.asanyarray(json.loads(value) if isinstance(value, str) else value)
        if found.dtype.kind in "biuf":
            return found
    raise BadCall(f"{name} must be {wanted}; got {type(value).__name__} {str(value)[:60]!r}.")


def numbers(name: str, value: Any, shape: tuple[int, ...], wanted: str) -> Array:
    """Finite floats of a shape in which -1 is any length above 0. One row may stand for a list of rows."""
    found = np.asarray(array(name, value, wanted), dtype=np.float64)
    if shape[:1] == (-1,) and found.shape == shape[1:]:
        found = found[None]
    fits = found.ndim == len(shape) and all(n in (-1, m) for n, m in zip(shape, found.shape, strict=True))
    if not fits or not found.size:
        raise BadCall(f"{name} must be {wanted}; got shape {found.shape}.")
    if not np.isfinite(found).all():
        raise BadCall(f"{name} holds NaN or infinity. Send {wanted}, all finite.")
    return found


def fractions(name: str, value: Any, size: tuple[int, int] | None = None, least: int = 1) -> Array:
    """N×2 (x, y) points in [0, 1]. With the image's size, pixels sent by mistake get their fractions."""
    points = numbers(name, value, (-1, 2), "(x, y) as fractions of the image, from 0 to 1")
    if not least <= len(points) <= MAX_POINTS:
        raise BadCall(f"{name} has {len(points):,} points. Send {least} to {MAX_POINTS:,}.")
    for point in points[((points < 0) | (points > 1)).any(axis=1)][:1]:
        advice = "Send fractions of the width and height, from (0, 0) at top left to (1, 1)."
        if size is not None and point.max() >= 2 and (point >= 0).all() and (point <= size).all():
            x, y = point / size
            advice += f" If these are pixels of this {size[0]}x{size[1]} image, send ({x:.3f}, {y:.3f})."
        raise BadCall(f"{name}: ({point[0]:g}, {point[1]:g}) is outside the image. {advice}")
    return points


def to_pixels(points: Array, size: tuple[int, int]) -> Array:
    """The (column, row) under each point of `fractions`."""
    return np.asarray(np.minimum((points * size).astype(int), np.subtract(size, 1)))


def positive(name: str, value: float, unit: str) -> float:
    if not 0 < value < math.inf:
        raise BadCall(f"{name} is {value}. Send a finite number of {unit} above 0.")
    return float(value)


def camera(focal_length_px: float, width: int, height: int) -> Camera:
    """A centred camera."""
    if not (0 < width <= MAX_PIXELS and 0 < height <= MAX_PIXELS):
        raise BadCall(f"The size is {width}x{height}. Send the image's width and height in pixels.")
    return Camera.centred(positive("focal_length_px", focal_length_px, "pixels"), width, height)


def mask(name: str, value: Any, size: tuple[int, int] | None = None) -> Array:
    """A boolean H×W mask with something in it, of a (width, height) if one is given."""
    wanted = "a height x width mask, such as '$segmentation_mask'"
    found = np.asarray(array(name, value, wanted))
    if found.ndim == 3 and 1 in (found.shape[0], found.shape[2]):
        found = found[0] if found.shape[0] == 1 else found[..., 0]
    if found.ndim != 2 or found.size > MAX_PIXELS:
        raise BadCall(f"{name} must be {wanted}; got shape {found.shape}.")
    if size is not None and found.shape != size[::-1]:
        raise BadCall(
            f"{name} is {found.shape[0]}x{found.shape[1]} (height x width), but the image is "
            f"{size[1]}x{size[0]}. Send a mask made from the same image."
        )
    if found.dtype != bool:
        if not (found.size == 0 or 0 <= found.min() <= found.max() < np.inf):
            raise BadCall(f"{name} holds NaN, infinite or negative values. Send {wanted}.")
        if found.dtype.kind == "f" and ((found > 1) & (found != 255)).any():
            raise BadCall(f"{name} holds values above 1, as a depth map does. Send {wanted}.")
        found = found > 0.5
    if not found.any():
        raise BadCall(f"{name} is empty. Segment the object again, from a point that lies on it.")
    return found


def points_3d(value: Any) -> Array:
    """N×3 points as they came, with their camera if they have one."""
    wanted = "N x 3 points, such as '$point_cloud'"
    points = array("point_cloud", value, wanted)
    if points.ndim != 2 or points.shape[1] != 3 or not 0 < len(points) <= MAX_PIXELS:
        raise BadCall(f"point_cloud must be {wanted}; got shape {points.shape}.")
    return points


def cloud(value: Any, focal_length_px: float, size: tuple[int, int]) -> PointCloud:
    """A cloud with its own camera, or, for a bare N×3 array, with a centred one of this size."""
    points, centred = points_3d(value), camera(focal_length_px, *size)
    if isinstance(points, PointCloud) and points.camera is not None:
        return points
    located = locate(points if points.dtype.itemsize >= 4 else points.astype(np.float32), centred)
    if not len(located):
        raise BadCall(
            "No point of point_cloud is finite and in the camera's view. Send points in metres with z "
            "forward, and the focal length in pixels."
        )
    return located


def cloud_and_mask(
    point_cloud: Any, mask_value: Any, focal_length_px: float, name: str = "mask"
) -> tuple[PointCloud, Array, PointCloud]:
    """The scene's cloud, a mask that fits it, and the mask's points, of which there is at least one."""
    own = point_cloud.camera if isinstance(point_cloud, PointCloud) else None
    chosen = mask(name, mask_value, own.size if own else None)
    scene = cloud(point_cloud, focal_length_px, (chosen.shape[1], chosen.shape[0]))
    points = select(scene, chosen)
    if not len(points):
        raise BadCall(
            f"No point of point_cloud lies in {name}: the depth has a hole there, or the two come from "
            "different images. Send a mask and a cloud made from the same image."
        )
    if not math.isfinite(np.asarray(points).sum()):
        raise BadCall("point_cloud holds NaN or infinity. Send it as the depth tool stored it.")
    return scene, chosen, points
