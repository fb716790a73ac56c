"""Photos of any format and mode, as upright 8-bit RGB."""

from __future__ import annotations

import contextlib
import math

import numpy as np
from PIL import ExifTags, Image, ImageOps

from toolshed.images.depth import has_depth_mode
from toolshed.images.files import MAX_PIXELS, Source, open_image

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jpeg", ".jpg"}
    | {".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)

_FILM_DIAGONAL_MM = math.hypot(36, 24)
_MM_PER_EXIF_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}


def load_image(source: Source, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """An upright 8-bit RGB image from a path or a file's bytes. Transparent parts become white.

    Of the file's metadata only the focal length is kept, so equal photos hash alike.

    Raises:
        InputError: The file is missing, damaged, no image, or larger than `max_pixels`.
    """
    with open_image(source, max_pixels) as opened:
        focal = exif_focal_length(opened)
        image = to_rgb(ImageOps.exif_transpose(opened))
    image.info = {} if focal is None else {"focal_per_diagonal": focal / math.hypot(*image.size)}
    return image


def to_rgb(image: Image.Image) -> Image.Image:
    """An image of any mode as 8-bit RGB; the same object if it is that already."""
    if has_depth_mode(image):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0).clip(min=0)
        # Cameras keep 10 and 12 bits in 16, and float images run to 1.
        top = float(values.max())
        white = next((level for level in (1, 255, 1023, 4095, 65535) if top <= level), top)
        return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8)).convert("RGB")
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert(
            "RGB"
        )
    return image if image.mode == "RGB" else image.convert("RGB")


def exif_focal_length(image: Image.Image) -> float | None:
    """The focal length in pixels that the photo's EXIF data imply, if they do."""
    diagonal = math.hypot(*image.size)
    if "focal_per_diagonal" in image.info:
        return float(image.info["focal_per_diagonal"]) * diagonal
    tag = ExifTags.Base
    with contextlib.suppress(Exception):  # broken EXIF data do not spoil a photo
        exif = image.getexif()
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        if tags.get(tag.FocalLengthIn35mmFilm):
            focal = float(tags[tag.FocalLengthIn35mmFilm]) * diagonal / _FILM_DIAGONAL_MM
        else:
            unit = _MM_PER_EXIF_UNIT[tags.get(tag.FocalPlaneResolutionUnit, 2)]
            shot = max(tags.get(tag.ExifImageWidth, 0), tags.get(tag.ExifImageHeight, 0)) or max(image.size)
            focal = float(tags[tag.FocalLength] * tags[tag.FocalPlaneXResolution]) / unit
            focal *= max(image.size) / shot
        if 0.1 < focal / diagonal < 100:
            return focal
    return None
