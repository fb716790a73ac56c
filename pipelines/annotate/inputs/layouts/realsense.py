"""Snapshots of the RealSense Viewer, one for each stream and saved under the same name.

The photo is x_Color.png. x_Depth.raw holds the sensor's 16-bit numbers, and x_Depth.png is only a picture of
them. Each stream's camera is in its _metadata.csv. Neither gives the depth unit or the cameras' distance.
"""

from __future__ import annotations

from pathlib import Path
from typing import Self

import numpy as np

from toolshed.errors import InputError
from toolshed.geometry import Array, Camera
from toolshed.images.files import check_size, read_bytes

from ..calibration import INTRINSICS, SIZE, Calibration
from ..camera_files import read_calibration
from ..folders import Folder
from ..registration import register
from .base import Layout


class RealSenseViewer(Layout):
    name = "the RealSense Viewer"
    label = "the snapshot's _Color_metadata.csv"
    about_missing_unit = (
        "The RealSense Viewer does not save it. Give data.depth_unit: mm for most D400 cameras, 0.0001 for "
        "the D405 and 0.00025 for the L515, unless you changed Depth Units."
    )

    def __init__(self, root: Path, snapshots: set[str]) -> None:
        super().__init__(root)
        self._snapshots = snapshots

    @classmethod
    def find(cls, folder: Folder) -> Self | None:
        ending = "_Color_metadata.csv"
        snapshots = {name.removesuffix(ending) for name in folder.files if name.endswith(ending)}
        return cls(folder.path, snapshots) if snapshots else None

    def covers(self, photo: Path) -> bool:
        return super().covers(photo) and photo.stem.removesuffix("_Color") in self._snapshots

    def reads(self, name: str) -> bool:
        snapshot, _, ending = name.replace("_metadata.", ".").rpartition("_")
        return snapshot in self._snapshots and ending in ("Color.csv", "Color.raw", "Depth.csv", "Depth.png")

    def depth_map(self, photo: Path) -> Path:
        return photo.with_name(photo.stem.removesuffix("_Color") + "_Depth.raw")

    def calibration(self, photo: Path) -> Calibration:
        return read_calibration(photo.with_name(f"{photo.stem}_metadata.csv"))

    def read_depth(self, path: Path, max_pixels: int, has_unit: bool) -> Array:
        sensor, data = _sensor(path), read_bytes(path)
        check_size(str(path), *sensor.size, max_pixels)
        if len(data) != 2 * sensor.width * sensor.height:
            raise InputError(
                f"{path} has {len(data):,} bytes, but its metadata say {sensor.width}x{sensor.height} 16-bit "
                "numbers. Save the snapshot again, with the decimation filter off."
            )
        return np.frombuffer(data, "<u2").reshape(sensor.height, sensor.width)

    def align(self, depth: Array, path: Path, camera: Camera, is_nominal: bool) -> tuple[Array, list[str]]:
        return register(depth, _sensor(path), camera), [
            "The RealSense Viewer does not save the distance between its cameras (up to 6 cm), so depth is "
            "shifted sideways by that much. Small objects need frames that were aligned when recorded."
        ]


def _sensor(raw: Path) -> Camera:
    given = read_calibration(path := raw.with_name(f"{raw.stem}_metadata.csv"))
    if missing := [name for name in (*INTRINSICS, *SIZE) if name not in given]:
        raise InputError(f"{path} lacks {', '.join(missing)}. Save the snapshot again.")
    return Camera(*(given[name] for name in (*INTRINSICS, *SIZE)))
