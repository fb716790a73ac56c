"""The demo's photo, with its measured depth and its camera."""

from __future__ import annotations

import numpy as np
from PIL import Image

from toolshed.errors import require
from toolshed.geometry import Array, Camera

CREDIT = (
    "Photo and depth: Middlebury 2014 stereo data sets (Scharstein, Hirschmüller, Kitajima, Krathwohl, "
    "Nešić, Wang and Westling, GCPR 2014), as shipped with scikit-image."
)

# The calibration that `skimage.data.stereo_motorcycle` documents.
_FOCAL_PX, _CX, _CY = 994.978, 311.193, 254.877
_PRINCIPAL_POINT_DX, _BASELINE_MM = 31.086, 193.001


def example_photo() -> tuple[Image.Image, Array, Camera]:
    """The photo, its depth in whole millimetres with 0 for holes, and its camera."""
    left, _, disparity = require("skimage.data", "vision").stereo_motorcycle()
    depth_mm = np.nan_to_num(_FOCAL_PX * _BASELINE_MM / (disparity + _PRINCIPAL_POINT_DX))
    photo = Image.fromarray(left)
    return photo, np.rint(depth_mm).astype(np.uint16), Camera(_FOCAL_PX, _FOCAL_PX, _CX, _CY, *photo.size)
