"""A ScanNet scene as its Python reader exports it: color/, depth/ and intrinsic/intrinsic_color.txt.

The 25,000-frame subset has intrinsics_color.txt in the scene's own folder. The C++ reader's export needs no
layout: its frames pair by name, and its _info.txt is a camera file.
"""

from __future__ import annotations

from pathlib import Path
from typing import Self

from ..calibration import Calibration
from ..camera_files import read_calibration
from ..folders import Folder
from .base import Layout

_FILES = [
    f"{kind}{s}_{sensor}.txt"
    for kind in ("intrinsic", "extrinsic")
    for s in ("", "s")
    for sensor in ("color", "depth")
]
_PHOTO_SIZES = ((1296, 968), (640, 480))


class ScanNet(Layout):
    name = "ScanNet"
    depth_unit = 0.001

    def __init__(self, root: Path, label: str) -> None:
        super().__init__(root)
        self.label = label

    @classmethod
    def find(cls, folder: Folder) -> Self | None:
        if "color" not in folder.folders:
            return None
        if "intrinsic" in folder.folders and (folder.path / "intrinsic/intrinsic_color.txt").exists():
            return cls(folder.path, "intrinsic/intrinsic_color.txt")
        if "pose" in folder.folders and (found := folder.named("intrinsics_color.txt")):
            return cls(folder.path, found[0])
        return None

    def covers(self, photo: Path) -> bool:
        return photo.absolute().parent.name == "color"

    def reads(self, name: str) -> bool:
        return name in _FILES  # the depth camera's say the same at a smaller size

    def depth_map(self, photo: Path) -> Path:
        return self.root / "depth" / f"{photo.stem}.png"

    def calibration(self, photo: Path) -> Calibration:
        # The reader can scale the photos down, and leaves the intrinsics as they were.
        return read_calibration(self.root / self.label) | {"likely_sizes": _PHOTO_SIZES}
