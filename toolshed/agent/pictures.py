"""Images as a model gets them. Tools always get the original."""

from __future__ import annotations

import base64
import io
import math
from typing import Literal

from PIL import Image

from toolshed.images import to_rgb

ImageFormat = Literal["png", "jpeg"]


def fitted_size(
    size: tuple[int, int], max_pixels: int | None, max_side: int | None = None
) -> tuple[int, int]:
    width, height = size
    scale = min(
        1.0,
        math.sqrt(max_pixels / max(1, width * height)) if max_pixels else 1.0,
        max_side / max(1, width, height) if max_side else 1.0,
    )
    return max(1, int(width * scale)), max(1, int(height * scale))


def fit(image: Image.Image, max_pixels: int | None, max_side: int | None = None) -> Image.Image:
    """The image as RGB within the limits; the same object if it is that already."""
    size, image = fitted_size(image.size, max_pixels, max_side), to_rgb(image)
    return image if size == image.size else image.resize(size, Image.Resampling.BICUBIC)


def to_base64(image: Image.Image, image_format: ImageFormat, max_chars: int | None = None) -> str:
    """The image's file as base64, without metadata, and scaled down if it would pass `max_chars`."""
    image = to_rgb(image)
    while True:
        file = io.BytesIO()
        if image_format == "png":
            image.save(file, "PNG", compress_level=1, icc_profile=None)
        else:  # full colour resolution keeps the thin marks that tools draw
            image.save(file, "JPEG", quality=92, subsampling=0, comment=b"")
        text = base64.b64encode(file.getbuffer()).decode()
        if max_chars is None or len(text) <= max_chars:
            return text
        image = fit(image, int(0.9 * image.width * image.height * max_chars / len(text)))


def same_picture(one: Image.Image, other: Image.Image) -> bool:
    """Whether the pixels are equal. Pillow's `==` also compares `info`, and fails on a depth map there."""
    return one is other or (one.size == other.size and one.tobytes() == other.tobytes())
