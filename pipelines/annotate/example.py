"""The demo's photo, written out as a user's own RGB-D files would be."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from toolshed.errors import require
from toolshed.records.files import replacing, write_json

CREDIT = (
    "Photo and depth: Middlebury 2014 stereo data sets (Scharstein, Hirschmüller, Kitajima, Krathwohl, "
    "Nešić, Wang and Westling, GCPR 2014), as shipped with scikit-image."
)

# The calibration that `skimage.data.stereo_motorcycle` documents.
_FOCAL_PX, _CX, _CY = 994.978, 311.193, 254.877
_PRINCIPAL_POINT_DX, _BASELINE_MM = 31.086, 193.001


def write_example(folder: Path) -> None:
    """Write motorcycle.png with its depth map and camera file, unless they are there."""
    camera_file = folder / "motorcycle.camera.json"
    if camera_file.exists():
        return
    left, _, disparity = require("skimage.data", "vision").stereo_motorcycle()
    depth_mm = np.nan_to_num(_FOCAL_PX * _BASELINE_MM / (disparity + _PRINCIPAL_POINT_DX))
    folder.mkdir(parents=True, exist_ok=True)
    for name, pixels in (
        ("motorcycle.png", left),
        ("motorcycle.depth.png", np.rint(depth_mm).astype(np.uint16)),
    ):
        with replacing(folder / name) as file:
            Image.fromarray(pixels).save(file, "PNG")
    write_json(camera_file, {"fx": _FOCAL_PX, "fy": _FOCAL_PX, "cx": _CX, "cy": _CY, "depth_unit": "mm"})
