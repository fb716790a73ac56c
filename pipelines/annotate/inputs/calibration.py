"""The numbers of a camera, from the keys and matrices that ROS, OpenCV, Open3D and others give them."""

from __future__ import annotations

import contextlib
import math
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

#: Whichever of these a file gives: `INTRINSICS`, `SIZE`, `UNIT`, and `warnings` about its camera.
Calibration = dict[str, Any]

INTRINSICS = ("fx", "fy", "cx", "cy")
SIZE = ("width", "height")
#: `depth_scale` is kept as it was written, since programs mean different things by it.
UNIT = ("depth_unit", "depth_scale")

_MATRICES = ("k", "cam_k", "camera_matrix", "intrinsic_matrix", "m_calibrationcolorintrinsic")
_ALIASES = {
    **{name: name for name in (*INTRINSICS, *SIZE, "depth_unit")},
    **dict.fromkeys(("image_width", "resolution_x", "m_colorwidth"), "width"),
    **dict.fromkeys(("image_height", "resolution_y", "m_colorheight"), "height"),
    **dict.fromkeys(("depth_units", "unit"), "depth_unit"),
    "ppx": "cx",
    "ppy": "cy",
}
_UNITS_PER_METRE = ("factor_depth", "m_depthshift")  # YCB-Video's and ScanNet's
_DISTORTION = ("d", "distortion_coefficients", "dist_coeffs", "coeffs")
_FISHEYE_MODELS = ("equidistant", "fisheye", "kannala_brandt4")
_NOTABLE_DISTORTION = 0.03


def parse_calibration(document: Any) -> Calibration:
    """What a camera file's mapping, or bare matrix, gives. Other keys are ignored. Raises `ValueError`."""
    if isinstance(document, list) and len(document) in (3, 4, 9, 12, 16):
        document = {"K": document}
    found: Calibration = {}
    for key, value in _entries(document):
        for name, given in ({} if value in (None, "") else _read_entry(key, value)).items():
            if found.setdefault(name, given) != given:
                raise ValueError(f"it gives {name} twice, as {found[name]} and {given}")
    if found.keys() <= {"depth_scale"}:
        raise ValueError("it has none of fx, fy, cx, cy, K and depth_unit at its top level")
    if is_complete(found):
        entries = dict(_entries(document))
        found |= _region_of_interest(found, entries.get("roi"))
        if warnings := tuple(_warnings(found, entries)):
            found["warnings"] = warnings
    return found


def is_complete(calibration: Mapping[str, Any]) -> bool:
    return all(name in calibration for name in INTRINSICS)


def number(key: str, value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and math.isfinite(read := float(value)):
            return read
    shown = "a collection" if isinstance(value, list | dict) else reprlib.repr(value)
    raise ValueError(f"{key} is {shown}; write a number such as 525.5")


def _entries(document: Any) -> Iterable[tuple[str, Any]]:
    if not isinstance(document, dict):
        raise ValueError(
            'it should hold keys and values, such as {"fx": 600, "fy": 600, "cx": 320, "cy": 240}'
        )
    for key, value in document.items():
        if str(key).isdigit() and value is None:  # what YAML makes of {fx: 525,5}
            raise ValueError(f"write the decimals '{key}' with a point, not a comma")
        if isinstance(key, str):
            yield re.sub(r"[\s-]", "_", key.strip().lower()), value


def _read_entry(key: str, value: Any) -> Calibration:
    name = _ALIASES.get(key)
    if key in _MATRICES or (
        key == "intrinsics" and isinstance(value, list) and len(_cells(value)) in (9, 16)
    ):
        return _from_matrix(key, value)
    if key in _UNITS_PER_METRE:
        if (per_metre := number(key, value)) <= 0:
            raise ValueError(f"{key} should be above 0")
        return {"depth_unit": 1 / per_metre}
    if key == "depth_scale":
        with contextlib.suppress(ValueError):
            return {key: number(key, value)}
    if name == "depth_unit" and isinstance(value, str):
        return {name: value.strip().lower()}
    return {name: number(key, value)} if name else {}


def _cells(matrix: Any) -> list[Any]:
    """A matrix's numbers, from rows, a flat list, text, or the key `data`, as ROS and OpenCV have it."""
    if isinstance(matrix, dict):
        matrix = dict(_entries(matrix)).get("data")
    if isinstance(matrix, str):
        return list(matrix.split())
    if not isinstance(matrix, list):
        return []
    if all(isinstance(row, list) and len(row) == len(matrix[0]) for row in matrix):
        return [cell for row in matrix for cell in row]
    return matrix


def _from_matrix(key: str, matrix: Any) -> Calibration:
    cells = _cells(matrix)
    if len(cells) not in (9, 12, 16):
        raise ValueError(f"{key} should be a 3×3, 3×4 or 4×4 matrix, or its numbers")
    numbers, columns = [number(key, cell) for cell in cells], 3 if len(cells) == 9 else 4
    if not any(numbers):
        raise ValueError(f"{key} is all zeros, which is how ROS says that the camera is not calibrated")
    k = [numbers[row * columns : row * columns + 3] for row in range(3)]
    if k[0][2] == k[1][2] == 0:  # Open3D and Record3D write it column by column
        k = [list(column) for column in zip(*k, strict=True)]
    if k[2] != [0, 0, 1]:
        raise ValueError(f"the last row of {key} should be 0, 0, 1")
    return {"fx": k[0][0], "fy": k[1][1], "cx": k[0][2], "cy": k[1][2]}


def _region_of_interest(camera: Calibration, roi: Any) -> Calibration:
    """ROS gives the camera of the whole sensor, and beside it the part that the images show."""
    if not isinstance(roi, dict) or not (roi.get("width") and roi.get("height") and "x_offset" in roi):
        return {}
    left, top, width, height = (number(f"roi.{key}", roi.get(key)) for key in ("x_offset", "y_offset", *SIZE))
    return {"cx": camera["cx"] - left, "cy": camera["cy"] - top, "width": width, "height": height}


def _warnings(camera: Calibration, entries: Mapping[str, Any]) -> Iterable[str]:
    header = entries.get("header")
    if isinstance(header, dict) and "depth" in str(header.get("frame_id")).lower():
        yield (
            f"The calibration is of a depth sensor ({header['frame_id']}). Sizes are right only if the "
            "photos were aligned to it; otherwise give the colour camera's camera_info."
        )
    advice = "Sizes near the edges are off unless the images were undistorted and this is their camera."
    if str(entries.get("distortion_model")).lower() in _FISHEYE_MODELS:
        yield f"The calibration is of a fisheye lens, and is used as a pinhole camera. {advice}"
    elif (shift := _edge_shift(camera, entries)) > _NOTABLE_DISTORTION:
        yield f"The lens's distortion, about {shift:.0%} at the image's edge, is not corrected. {advice}"


def _edge_shift(camera: Calibration, entries: Mapping[str, Any]) -> float:
    """How far radial distortion moves the middle of the image's far edge, as a share of its radius."""
    with contextlib.suppress(ValueError, ArithmeticError):  # the coefficients serve only this warning
        cells = next((_cells(entries[key]) for key in _DISTORTION if key in entries), [])
        k1, k2, _, _, k3, k4, k5, k6 = (number("distortion", cell) for cell in [*cells, *[0] * 8][:8])
        r2 = max(camera["cx"] / camera["fx"], camera["cy"] / camera["fy"]) ** 2
        stretch = (1 + k1 * r2 + k2 * r2**2 + k3 * r2**3) / (1 + k4 * r2 + k5 * r2**2 + k6 * r2**3)
        return float(abs(stretch - 1))
    return 0.0
