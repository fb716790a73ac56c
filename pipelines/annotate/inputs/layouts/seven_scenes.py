"""A sequence of 7-Scenes: seq-01/frame-000000.color.png, .depth.png and .pose.txt.

The frames are a Kinect's raw ones, so depth is not aligned with colour. The makers publish only the depth
sensor's nominal intrinsics. The colour camera's, and the 2.5 cm between the two, are a Kinect's usual ones.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Self

from toolshed.geometry import Array, Camera

from ..folders import Folder
from ..registration import register
from .base import Layout

_PHOTO = re.compile(r"(frame-\d{6})\.color\.png")
_SENSOR = Camera(585, 585, 320, 240, 640, 480)
_SENSOR_OFFSET = (-0.025, 0.0, 0.0)


class SevenScenes(Layout):
    name = "7-Scenes"
    depth_unit = 0.001
    published_camera = Camera(525, 525, 320, 240, 640, 480)
    about_published_camera = (
        "7-Scenes has no calibration. Its depth (published focal length 585) was aligned with its photos "
        "using a Kinect's usual colour camera (focal length 525, 2.5 cm to the side)."
    )

    @classmethod
    def find(cls, folder: Folder) -> Self | None:
        first = next(filter(None, map(_PHOTO.fullmatch, folder.files)), None)
        if first is None or not folder.named(f"{first[1]}.depth.png"):
            return None
        is_sequence = re.fullmatch(r"seq-\d\d", folder.path.resolve().name)
        return cls(folder.path) if is_sequence or folder.named(f"{first[1]}.pose.txt") else None

    def covers(self, photo: Path) -> bool:
        return super().covers(photo) and bool(_PHOTO.fullmatch(photo.name))

    def depth_map(self, photo: Path) -> Path:
        return photo.with_name(photo.name.replace(".color.", ".depth."))

    def align(self, depth: Array, path: Path, camera: Camera, is_nominal: bool) -> tuple[Array, list[str]]:
        if is_nominal and depth.shape == (_SENSOR.height, _SENSOR.width):
            return register(depth, _SENSOR, camera, _SENSOR_OFFSET), []
        if camera != _SENSOR:  # another data set with the same names
            return depth, []
        return depth, [
            "The camera that was given is 7-Scenes' depth sensor, which is not aligned with its photos, so "
            "sizes come out about a tenth too small. Without a camera, the depth is aligned first."
        ]
