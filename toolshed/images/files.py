"""Opening an image file within limits, with an error that names what is wrong with it."""

from __future__ import annotations

import contextlib
import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from PIL import Image, UnidentifiedImageError

from toolshed.errors import InputError, MissingExtra, require

MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 512 * 2**20

# Pillow knows more formats, but opens some of them by running other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")

Source = str | os.PathLike[str] | bytes


def source_name(source: Source) -> str:
    return "The file" if isinstance(source, bytes) else str(source)


def read_bytes(source: Source) -> bytes:
    if isinstance(source, bytes):
        return source
    path = Path(source).expanduser()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB. Scale it down.")
        if not path.is_file():
            raise InputError(f"{path} is not a regular file. Name an image file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def check_size(name: str, width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise InputError(f"{name} is too large: {width}x{height}, over {max_pixels:,} pixels. Scale it down.")


def require_decoder(module: str, name: str) -> ModuleType:
    """The optional library that the file `name` needs. Without it that one file is bad input."""
    try:
        return require(module, "formats")
    except MissingExtra as error:
        raise InputError(f"{name} cannot be decoded: {error}") from None


@contextlib.contextmanager
def decoding(name: str) -> Iterator[None]:
    """Reports a decoder's failure as a damaged file. Each decoder has exceptions of its own."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{name} is damaged ({str(error).strip()}). Save or copy it again.") from None


@contextlib.contextmanager
def open_image(source: Source, max_pixels: int, name: str | None = None) -> Iterator[Image.Image]:
    """The image as it is stored, with its pixels not yet decoded."""
    name, data = name or source_name(source), read_bytes(source)
    with decoding(name), _open(data, name, max_pixels) as opened:
        check_size(name, *opened.size, max_pixels)
        yield opened


def _open(data: bytes, name: str, max_pixels: int) -> Image.Image:
    if data[4:8] == b"ftyp" and any(data[start : start + 4] in _HEIC_BRANDS for start in range(8, 32, 4)):
        # Phones store a rotation twice, in the container and in EXIF. The decoder applies the first and
        # resets the second.
        heic: Image.Image = require_decoder("pi_heif", name).HeifImageFile(io.BytesIO(data))
        return heic
    Image.init()
    formats = [kind for kind in _FORMATS if kind in Image.OPEN]
    try:
        with warnings.catch_warnings(action="ignore"):
            return Image.open(io.BytesIO(data), formats=formats)
    except Image.DecompressionBombError:
        raise InputError(f"{name} is too large: over {max_pixels:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        found = "is not an image, or its header is damaged" if data else "is empty"
        raise InputError(f"{name} {found}. Readable formats: {', '.join(formats)}, HEIC.") from None
