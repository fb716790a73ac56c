"""A depth map and a camera that travel with their photo, in Pillow's `info`."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image

from toolshed.errors import InputError
from toolshed.geometry import Array, Camera, valid_depth
from toolshed.images.photos import exif_focal_length


def attach_depth(image: Image.Image, depth_metres: Array, camera: Camera) -> Image.Image:
    """A copy of the image that carries its measured depth, which `depth_estimator` then uses.

    A depth map or a camera of another resolution is scaled to the image, if it has the same shape.
    """
    depth = np.asarray(depth_metres, dtype=np.float32)
    if depth.ndim != 2 or not depth.size:
        raise InputError(f"The depth map has shape {depth.shape}; it must be height × width.")
    _check_proportions("depth map", (depth.shape[1], depth.shape[0]), image.size)
    depth = np.where(valid_depth(depth), depth, np.float32(0))
    if depth.shape != (image.height, image.width):  # blending would invent points between surfaces
        depth = np.asarray(Image.fromarray(depth).resize(image.size, Image.Resampling.NEAREST))
    attached = attach_camera(image, camera)
    attached.info["depth"] = depth
    return attached


def attach_camera(image: Image.Image, camera: Camera) -> Image.Image:
    """A copy of the image that carries its calibration, which then wins over any estimate."""
    _check_proportions("camera", camera.size, image.size)
    attached = image.copy()
    attached.info["camera"] = camera.resized(*image.size)
    return attached


def camera_of(image: Image.Image) -> Camera | None:
    """The attached camera. Pillow hands `info` on to crops and resized copies, where it is void."""
    camera = image.info.get("camera")
    return camera if isinstance(camera, Camera) and camera.size == image.size else None


def depth_of(image: Image.Image) -> Array | None:
    """The attached depth map, if it still fits the image."""
    depth = image.info.get("depth")
    return depth if isinstance(depth, np.ndarray) and depth.shape == (image.height, image.width) else None


def crop(image: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    """A (left, top, right, bottom) part of an image, with that part's depth and camera."""
    part, camera, depth = image.crop(box), camera_of(image), depth_of(image)
    if camera is None and (focal := exif_focal_length(image)):
        camera = Camera.centred(focal, *image.size)
    part.info = {key: value for key, value in image.info.items() if key == "transparency"}
    if camera is not None:
        part.info["camera"] = camera.cropped(*box)
    if depth is not None:
        part.info["depth"] = depth[box[1] : box[3], box[0] : box[2]].copy()
    return part


def _check_proportions(what: str, size: tuple[int, int], image_size: tuple[int, int]) -> None:
    if not math.isclose(size[0] / size[1], image_size[0] / image_size[1], rel_tol=0.01):
        raise InputError(
            f"The {what} is {size[0]}x{size[1]}, but the upright image is {image_size[0]}x{image_size[1]}. "
            f"Give a {what} that is aligned with the image."
        )
