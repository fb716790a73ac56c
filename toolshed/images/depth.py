"""Depth maps of any format and unit, as metres."""

from __future__ import annotations

import contextlib
import io
import math
import re

import numpy as np
from PIL import Image, ImageOps

from toolshed.errors import InputError, unknown
from toolshed.geometry import Array, valid_depth
from toolshed.geometry.cloud import MAX_DEPTH
from toolshed.images.files import (
    MAX_PIXELS,
    Source,
    check_size,
    decoding,
    open_image,
    read_bytes,
    require_decoder,
    source_name,
)

DEPTH_UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}

_EXR_MAGIC = b"v/1\x01"
_EXR_DEPTH_CHANNEL = re.compile(r"z|(.*\.)?depth(\.[zvy])?", re.IGNORECASE)
_RENDERERS_BACKGROUND = 1e9  # where a ray hits nothing, Blender writes 1e10


def load_depth(source: Source, unit: str | float | None = None, max_pixels: int = MAX_PIXELS) -> Array:
    """An H×W float32 depth map in metres, from a 16-bit PNG or PGM, or a TIFF, NPY, EXR or PFM file.

    Holes become 0.

    Args:
        source: A path, or a file's bytes.
        unit: `m`, `cm`, `mm`, or the metres in one stored unit. Floats are metres unless it is given;
            whole numbers need it.
        max_pixels: The largest map accepted.
    """
    return to_metres(read_stored_depth(source, max_pixels, unit is not None), unit, source_name(source))


def read_stored_depth(source: Source, max_pixels: int, has_unit: bool) -> Array:
    """A depth file's H×W numbers, as they are stored. `has_unit` says that the caller knows their unit."""
    name, data = source_name(source), read_bytes(source)
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        return _read_npy(name, data, max_pixels)
    if data.startswith(_EXR_MAGIC):
        return _read_exr(name, data, max_pixels)
    return _read_image(name, data, max_pixels, has_unit)


def to_metres(stored: Array, unit: str | float | None, name: str) -> Array:
    """The numbers of the depth file `name` as float32 metres, with every mark for a hole made 0."""
    if unit is None and stored.dtype.kind != "f":
        raise InputError(f"{name} holds whole numbers, so state their unit: mm, cm, m, or metres per unit.")
    with np.errstate(over="ignore", invalid="ignore"):
        depth = stored.astype(np.float32) * np.float32(_metres_per_unit("m" if unit is None else unit))
        valid = valid_depth(depth) & (depth < _RENDERERS_BACKGROUND)
    # The largest 16-bit number, whole or float, is many sensors' and renderers' mark for "no reading".
    if stored.dtype.itemsize == 2 and stored.dtype.kind in "uf":
        valid &= stored != (65535 if stored.dtype.kind == "u" else 65504)
    if np.count_nonzero(valid & (depth < MAX_DEPTH)) < np.count_nonzero(valid) / 10:
        raise InputError(
            f"Nearly all of {name} is over 100 m away in the unit {unit or 'm'}. Check the unit."
        )
    return np.where(valid, depth, np.float32(0))


def has_depth_mode(image: Image.Image) -> bool:
    """Whether the image has one channel of more than 8 bits, as a depth map has."""
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def _metres_per_unit(unit: str | float) -> float:
    with contextlib.suppress(ValueError, TypeError):
        metres = DEPTH_UNITS.get(str(unit).strip().lower()) or float(unit)
        if 0 < metres < math.inf:
            return metres
    raise InputError(unknown("depth unit", unit, [*DEPTH_UNITS, "or the metres in one stored unit"]))


def _read_image(name: str, data: bytes, max_pixels: int, has_unit: bool) -> Array:
    if re.match(rb"PF\s", data):
        raise InputError(f"{name} is a PFM file with three channels. Save depth with one (header Pf).")
    with open_image(data, max_pixels, name) as opened:
        if not has_depth_mode(opened):
            raise InputError(
                f"{name} is an 8-bit picture (mode {opened.mode}), which holds no metric depth. "
                "Save depth as a 16-bit grey PNG or as NPY."
            )
        if opened.format != "PPM":
            return np.asarray(ImageOps.exif_transpose(opened))
        if opened.mode == "I":  # PGM, whose values Pillow stretches from the header's maximum to 65535
            maximum = int(re.sub(rb"#.*", b"", data[:4096]).split()[3])
            return np.asarray(np.rint(np.asarray(opened) * (maximum / 65535)), np.uint16)
        if (scale := opened.info["scale"]) != 1 and not has_unit:
            raise InputError(
                f"{name} has the scale {scale:g} in its header, which programs read differently. "
                "State the unit of its numbers: mm, cm, m, or metres per unit."
            )
        return np.asarray(opened)


def _read_npy(name: str, data: bytes, max_pixels: int) -> Array:
    file = io.BytesIO(data)
    with decoding(name):
        old = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = header(file)
        sides = shape if len(shape) == 2 else [side for side in shape if side != 1]
        if len(sides) != 2 or dtype.kind not in "iuf":
            raise InputError(f"{name} holds {dtype} of shape {shape}; save height × width numbers.")
        check_size(name, sides[1], sides[0], max_pixels)
        return np.asarray(np.load(io.BytesIO(data), allow_pickle=False).reshape(sides))


def _read_exr(name: str, data: bytes, max_pixels: int) -> Array:
    exr = require_decoder("OpenEXR", name)
    with decoding(name):
        headers = [part.header for part in exr.File(io.BytesIO(data), header_only=True).parts]
        for header in headers:
            (left, top), (right, bottom) = (map(int, corner) for corner in header["dataWindow"])
            check_size(name, right - left + 1, bottom - top + 1, max_pixels)
            if not np.array_equal(header["dataWindow"], header["displayWindow"]):
                raise InputError(f"{name} stores only a window of its image. Save the whole image.")
        parts = exr.File(io.BytesIO(data), separate_channels=True).parts
        channels = {key: channel.pixels for part in parts for key, channel in part.channels.items()}
        if not channels or len(parts) < len(headers):  # the library skips what it cannot decode
            raise ValueError("its pixels cannot be decoded")
    chosen = [pixels for key, pixels in channels.items() if _EXR_DEPTH_CHANNEL.fullmatch(key)]
    # Without a channel named for it, depth is in the red one alone (Record3D) or repeated in all three.
    chosen = chosen or [pixels for key, pixels in channels.items() if key != "A" and pixels.any()]
    first: Array = chosen[0] if chosen else np.zeros_like(next(iter(channels.values())))
    if not all(np.array_equal(first, other, equal_nan=True) for other in chosen[1:]):
        raise InputError(
            f"{name} has channels that differ ({', '.join(channels)}), so it is unclear which is depth. "
            "Save one channel, or name it Z."
        )
    return first
