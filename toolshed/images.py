"""Read photos and depth maps as people save them, and keep a photo's depth and camera with it."""

from __future__ import annotations

import contextlib
import io
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from toolshed.errors import InputError, unknown
from toolshed.geometry import Array, Camera, valid_depth

MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 512 * 2**20
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
DEPTH_UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}

# Pillow knows more formats, but opens some of them by running other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
_FILM_DIAGONAL_MM = math.hypot(36, 24)
_MM_PER_EXIF_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}

Source = str | os.PathLike[str] | bytes


def load_image(source: Source, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """An upright 8-bit RGB image from a path or a file's bytes. Transparent parts become white.

    Of the file's metadata only the focal length is kept, so equal photos hash alike.

    Raises:
        InputError: The file is missing, damaged, no image, or larger than `max_pixels`.
    """
    with _opened(source, max_pixels) as opened:
        focal = exif_focal_length(opened)
        image = to_rgb(ImageOps.exif_transpose(opened))
    image.info = {} if focal is None else {"focal_per_diagonal": focal / math.hypot(*image.size)}
    return image


def to_rgb(image: Image.Image) -> Image.Image:
    """An image of any mode as 8-bit RGB; the same object if it is that already."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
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


def load_depth(source: Source, unit: str | float | None = None, max_pixels: int = MAX_PIXELS) -> Array:
    """An H×W float32 depth map in metres, from a 16-bit PNG, a TIFF or an NPY file. Holes become 0.

    Args:
        source: A path, or a file's bytes.
        unit: `m`, `cm`, `mm`, or the metres in one stored unit. Floats are metres unless it is given;
            whole numbers need it.
        max_pixels: The largest map accepted.
    """
    name, data = _name(source), _read(source)
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        stored = _read_npy(name, data, max_pixels)
    else:
        with _opened(data, max_pixels, name) as opened:
            if opened.mode not in ("I", "F") and not opened.mode.startswith("I;16"):
                raise InputError(
                    f"{name} is an 8-bit picture (mode {opened.mode}), which holds no metric depth. "
                    "Save depth as a 16-bit grey PNG or as NPY."
                )
            stored = np.asarray(ImageOps.exif_transpose(opened))
    if unit is None and stored.dtype.kind != "f":
        raise InputError(f"{name} holds whole numbers, so state their unit: mm, cm, m, or metres per unit.")
    with np.errstate(over="ignore", invalid="ignore"):
        depth = stored.astype(np.float32) * np.float32(_metres_per_unit("m" if unit is None else unit))
    if stored.dtype == np.uint16:
        depth[stored == 65535] = 0  # many sensors' mark for "no reading"
    valid, readings = valid_depth(depth), np.count_nonzero(np.isfinite(depth) & (depth > 0))
    if np.count_nonzero(valid) < readings / 10:
        raise InputError(
            f"Nearly all of {name} is over 100 m away in the unit {unit or 'm'}. Check the unit."
        )
    return np.where(valid, depth, np.float32(0))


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


def _metres_per_unit(unit: str | float) -> float:
    with contextlib.suppress(ValueError, TypeError):
        metres = DEPTH_UNITS.get(str(unit).strip().lower()) or float(unit)
        if 0 < metres < math.inf:
            return metres
    raise InputError(unknown("depth unit", unit, [*DEPTH_UNITS, "or the metres in one stored unit"]))


def _name(source: Source) -> str:
    return "The file" if isinstance(source, bytes) else str(source)


def _read(source: Source) -> bytes:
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


def _check_size(name: str, width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise InputError(f"{name} is too large: {width}x{height}, over {max_pixels:,} pixels. Scale it down.")


@contextlib.contextmanager
def _opened(source: Source, max_pixels: int, name: str | None = None) -> Iterator[Image.Image]:
    name, data = name or _name(source), _read(source)
    Image.init()
    formats = [kind for kind in _FORMATS if kind in Image.OPEN]
    try:
        with warnings.catch_warnings(action="ignore"):
            opened = Image.open(io.BytesIO(data), formats=formats)
        with opened:
            _check_size(name, *opened.size, max_pixels)
            yield opened
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{name} is too large: over {max_pixels:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        found = "is not an image, or its header is damaged" if data else "is empty"
        raise InputError(f"{name} {found}. Readable formats: {', '.join(formats)}.") from None
    except Exception as error:  # each decoder has exceptions of its own
        raise InputError(f"{name} is damaged ({error}). Save or copy it again.") from None


def _read_npy(name: str, data: bytes, max_pixels: int) -> Array:
    file = io.BytesIO(data)
    try:
        old = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = header(file)
        sides = shape if len(shape) == 2 else [side for side in shape if side != 1]
        if len(sides) != 2 or dtype.kind not in "iuf":
            raise InputError(f"{name} holds {dtype} of shape {shape}; save height × width numbers.")
        _check_size(name, sides[1], sides[0], max_pixels)
        return np.asarray(np.load(io.BytesIO(data), allow_pickle=False).reshape(sides))
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{name} is damaged ({error}). Save or copy it again.") from None
