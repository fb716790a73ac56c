"""nerfstudio's transforms.json, which lists each frame's files and may give it intrinsics of its own."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..calibration import Calibration, parse_calibration
from ..folders import Folder
from .base import Layout, read_index, reading

_RENAMED = {"fl_x": "fx", "fl_y": "fy", "cx": "cx", "cy": "cy", "w": "width", "h": "height"}
_DISTORTION = ("k1", "k2", "p1", "p2", "k3")
_KEYS = (*_RENAMED, *_DISTORTION, "camera_model", "is_fisheye")
_PINHOLE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL")


@dataclass(frozen=True, slots=True)
class _Frame:
    camera: dict[str, Any]
    depth_map: str | None
    mask: str | None


class Nerfstudio(Layout):
    name = "nerfstudio"
    label = "transforms.json"
    about_missing_unit = (
        "It may be made from COLMAP's points, which have no scale. If a sensor measured it, give "
        "data.depth_unit=mm. Otherwise give data.layout=plain, with the folder of photos as data.path."
    )

    def __init__(self, folder: Folder, shared: dict[str, Any], frames: dict[str, _Frame]) -> None:
        super().__init__(folder.path)
        self._shared, self._frames = shared, frames
        self._no_photos = {path for frame in frames.values() for path in (frame.depth_map, frame.mask)}
        # ns-process-data can make depth maps from COLMAP's points, whose scale is arbitrary.
        self.depth_unit = None if "colmap" in folder.folders else 0.001

    @classmethod
    def find(cls, folder: Folder) -> Self | None:
        if not (found := folder.named("transforms.json")):
            return None
        with reading(folder.path / found[0]):
            document = read_index(folder.path / found[0])
            listed = document.get("frames") if isinstance(document, dict) else None
            if not isinstance(listed, list) or not all(isinstance(frame, dict) for frame in listed):
                raise ValueError("it should have a list of frames, as nerfstudio writes it")
            if not any("fl_x" in one for one in (document, *listed)):
                raise ValueError("it gives no fl_x, the focal length in pixels")
            frames = {}
            for frame in listed:
                if (photo := _path(folder, frame, "file_path")) is None:
                    raise ValueError("one of its frames has no file_path")
                frames[photo] = _Frame(
                    _camera(frame), _path(folder, frame, "depth_file_path"), _path(folder, frame, "mask_path")
                )
        return cls(folder, _camera(document), frames)

    def covers(self, photo: Path) -> bool:
        return self._frame(photo) is not None

    def reads(self, name: str) -> bool:
        return name.lower() == "transforms.json"

    def about_missing_depth(self, photo: Path) -> str | None:
        return "Its depth_file_path in transforms.json does not exist." if self.depth_map(photo) else None

    def lists_as_no_photo(self, image: Path) -> bool:
        return os.path.abspath(image) in self._no_photos

    def is_copy(self, folder_name: str) -> bool:
        """images_2, images_4 and images_8 hold the photos scaled down, unless the frames name them."""
        start = os.path.join(os.path.abspath(self.root / folder_name), "")
        is_scaled = re.fullmatch(r"images_\d+", folder_name)
        return bool(is_scaled) and not any(photo.startswith(start) for photo in self._frames)

    def depth_map(self, photo: Path) -> Path | None:
        frame = self._frame(photo)
        return Path(frame.depth_map) if frame and frame.depth_map else None

    def calibration(self, photo: Path) -> Calibration:
        frame = self._frame(photo)
        given = self._shared | (frame.camera if frame else {})
        with reading(self.root / self.label):
            model = "OPENCV_FISHEYE" if given.get("is_fisheye") else given.get("camera_model", "OPENCV")
            if str(model).strip().upper() not in _PINHOLE_MODELS:
                raise ValueError(f"its camera_model {model} is no pinhole camera; undistort the images first")
            renamed = {name: given[key] for key, name in _RENAMED.items() if key in given}
            return parse_calibration(renamed | {"d": [given.get(key, 0) for key in _DISTORTION]})

    def _frame(self, photo: Path) -> _Frame | None:
        path = os.path.abspath(photo)
        return self._frames.get(path) or self._frames.get(os.path.splitext(path)[0])


def _camera(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: entries[key] for key in _KEYS if entries.get(key) is not None}


def _path(folder: Folder, frame: dict[str, Any], key: str) -> str | None:
    if not isinstance(path := frame.get(key), str) or not path.strip():
        return None
    return os.path.abspath(os.path.join(folder.path, path.strip().replace("\\", "/")))
