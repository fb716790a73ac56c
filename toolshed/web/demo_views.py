"""The demo's photo and the other half of its stereo pair, for trying `scene.reconstruct`."""

from __future__ import annotations

import dataclasses

from PIL import Image

from toolshed.demo_photo import motorcycle
from toolshed.errors import require
from toolshed.images import attach_camera, attach_depth

#: How much further right the second camera's principal point is, in pixels, by scikit-image's calibration.
_PRINCIPAL_POINT_SHIFT = 31.086


def stereo_pair() -> list[Image.Image]:
    """The left image with its measured depth, and the right one with its calibration alone."""
    left, depth_mm, camera = motorcycle()
    right = Image.fromarray(require("skimage.data", "vision").stereo_motorcycle()[1])
    right_camera = dataclasses.replace(camera, cx=camera.cx + _PRINCIPAL_POINT_SHIFT)
    return [attach_depth(left, depth_mm / 1000, camera), attach_camera(right, right_camera)]
