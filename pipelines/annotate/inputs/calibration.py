"""Camera files, in our own plain form or as ROS, OpenCV, Open3D and RealSense write them."""

from __future__ import annotations

import math
import re
import reprlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from toolshed._util.documents import read_document
from toolshed.errors import InputError
from toolshed.geometry import Camera

_MATRICES = ("k", "cam_k", "camera_matrix", "intrinsic_matrix")
_ALIASES = {
    **{name: name for name in ("fx", "fy", "cx", "cy", "width", "height", "depth_unit")},
    "ppx": "cx",
    "ppy": "cy",
    "image_width": "width",
    "image_height": "height",
    "depth_units": "depth_unit",
    "unit": "depth_unit",
}


def read_calibration(path: Path) -> dict[str, Any]:
    """Whichever of fx, fy, cx, cy, width, height and depth_unit the file gives. Other keys are ignored."""
    document = read_document(path, "camera file")
    try:
        found: dict[str, Any] = {}
        for key, value in _entries(document):
            if value in (None, ""):
                continue
            given: Mapping[str, str | float]
            if key in _MATRICES:
                given = _from_matrix(key, value)
            elif name := _ALIASES.get(key):
                given = {name: _unit(value) if name == "depth_unit" else _number(key, value)}
            else:
                continue
            for name, number in given.items():
                if found.setdefault(name, number) != number:
                    raise ValueError(f"it gives {name} twice, as {found[name]} and {number}")
        if not found:
            raise ValueError("it has none of fx, fy, cx, cy, K and depth_unit at its top level")
    except ValueError as error:
        raise InputError(f"Cannot use the camera file {path}: {error}.") from None
    return found


def make_camera(given: Mapping[str, Any], size: tuple[int, int]) -> Camera | None:
    """The camera of an image of this size, or None if nothing is known of it."""
    if len(missing := [name for name in ("fx", "fy", "cx", "cy") if name not in given]) == 4:
        return None
    if ("width" in given) != ("height" in given):
        missing.append("height" if "width" in given else "width")
    if missing:
        raise InputError(f"The camera lacks {', '.join(missing)}. Add it to the camera file or data.camera.")
    width, height = given.get("width", size[0]), given.get("height", size[1])
    camera = Camera(given["fx"], given["fy"], given["cx"], given["cy"], width, height)
    if min(camera.fx, camera.fy) < width / 20 or not (0 <= camera.cx <= width and 0 <= camera.cy <= height):
        raise InputError(
            f"{camera} does not fit its image. Give fx, fy, cx and cy in pixels, "
            "with the width and height at which they were calibrated."
        )
    return camera


def _entries(document: Any) -> Iterable[tuple[str, Any]]:
    if not isinstance(document, dict):
        raise ValueError(
            'it should hold keys and values, such as {"fx": 600, "fy": 600, "cx": 320, "cy": 240}'
        )
    for key, value in document.items():
        if str(key).isdigit() and value is None:  # what YAML makes of {fx: 525,5}
            raise ValueError(f"write the decimals '{key}' with a point, not a comma")
        if isinstance(key, str):
            yield re.sub(r"[ -]", "_", key.strip().lower()), value


def _from_matrix(key: str, matrix: Any) -> dict[str, float]:
    if isinstance(matrix, dict):
        matrix = dict(_entries(matrix)).get("data")
    cells = matrix if isinstance(matrix, list) else []
    if len(cells) == 3 and all(isinstance(row, list) and len(row) == 3 for row in cells):
        cells = [cell for row in cells for cell in row]
    if len(cells) != 9:
        raise ValueError(f"{key} should be a 3×3 matrix, or its 9 numbers")
    k = [_number(key, cell) for cell in cells]
    by_columns = k[2] == k[5] == 0  # Open3D's order
    if k[8] != 1 or (not by_columns and (k[6] or k[7])):
        raise ValueError(f"the last row of {key} should be 0, 0, 1")
    return {"fx": k[0], "fy": k[4], "cx": k[6 if by_columns else 2], "cy": k[7 if by_columns else 5]}


def _number(key: str, value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    shown = "a collection" if isinstance(value, list | dict) else reprlib.repr(value)
    raise ValueError(f"{key} is {shown}; write a number such as 525.5")


def _unit(value: Any) -> str | float:
    return value.strip().lower() if isinstance(value, str) else _number("depth_unit", value)
