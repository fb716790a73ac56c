"""A scene of a BOP data set: scene_camera.json, rgb/ or gray/, and depth/.

Data sets with several sensors end each of those names with the sensor's, as in rgb_photoneo/.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Self

from ..calibration import Calibration, number, parse_calibration
from ..folders import Folder
from .base import Layout, read_index, reading

_CAMERAS = re.compile(r"scene_camera(_\w+)?\.json")
_PHOTOS = re.compile(r"(?:rgb|gray)(\w*)")
_KEYS = ("cam_K", "depth_scale", "cam_model")


class Bop(Layout):
    name = "BOP"
    label = "scene_camera.json"

    def __init__(self, root: Path, frames: dict[str, dict[str, Any]]) -> None:
        super().__init__(root)
        self._frames = frames  # by the sensor's ending, then by the frame's number

    @classmethod
    def find(cls, folder: Folder) -> Self | None:
        frames = {}
        for name in folder.files:
            if match := _CAMERAS.fullmatch(name):
                with reading(folder.path / name):
                    frames[match[1] or ""] = _frames(read_index(folder.path / name))
        return cls(folder.path, frames) if frames else None

    def covers(self, photo: Path) -> bool:
        return self._sensor(photo) is not None

    def reads(self, name: str) -> bool:
        return bool(_CAMERAS.fullmatch(name))

    def depth_map(self, photo: Path) -> Path:
        png = self.root / f"depth{self._sensor(photo)}" / f"{photo.stem}.png"
        return png.with_suffix(".tif") if photo.suffix == ".tif" and not png.exists() else png

    def calibration(self, photo: Path) -> Calibration:
        sensor = self._sensor(photo) or ""
        with reading(self.root / f"scene_camera{sensor}.json"):
            if (frame := self._frames[sensor].get(photo.stem.lstrip("0"))) is None:
                raise ValueError(f"it has no entry for {photo.name}")
            if "cam_model" in frame:
                raise ValueError("its cam_model is no pinhole camera; undistort the images, and give cam_K")
            # T-LESS crops each image differently, so the principal point may be anywhere.
            found = parse_calibration({"cam_K": frame.get("cam_K", [])}) | {"is_exact": True}
            if "depth_scale" in frame:  # millimetres in one stored unit
                found["depth_unit"] = number("depth_scale", frame["depth_scale"]) / 1000
        return found

    def _sensor(self, photo: Path) -> str | None:
        name = photo.absolute().parent.name
        match = _PHOTOS.fullmatch(name)
        endings = (f"_{name}", match[1]) if match else ()  # HOT3D has scene_camera_gray1.json for gray1/
        return next((ending for ending in endings if ending in self._frames), None)


def _frames(document: Any) -> dict[str, Any]:
    entries = document.items() if isinstance(document, dict) else ()
    frames = {
        str(key).strip().lstrip("0"): {name: frame[name] for name in _KEYS if name in frame}
        for key, frame in entries
        if isinstance(frame, dict)
    }
    if not frames:
        raise ValueError("it should give cam_K and depth_scale under each frame's number")
    return frames
