"""YCB-Video: 000001-color.png, -depth.png, -label.png, and -meta.mat with the camera and depth unit."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Self

from toolshed.images.files import decoding, read_bytes

from ..calibration import Calibration, parse_calibration
from ..folders import Folder
from .base import Layout, reading


class YcbVideo(Layout):
    name = "YCB-Video"
    label = "the frame's -meta.mat"

    @classmethod
    def find(cls, folder: Folder) -> Self | None:
        return cls(folder.path) if any(name.endswith("-meta.mat") for name in folder.files) else None

    def covers(self, photo: Path) -> bool:
        return super().covers(photo) and photo.stem.endswith("-color")

    def reads(self, name: str) -> bool:
        return name.endswith("-meta.mat")

    def depth_map(self, photo: Path) -> Path:
        return _sibling(photo, "-depth.png")

    def calibration(self, photo: Path) -> Calibration:
        from scipy.io import loadmat  # slow to import

        path, wanted = _sibling(photo, "-meta.mat"), ("intrinsic_matrix", "factor_depth")
        with decoding(str(path)):
            stored = loadmat(io.BytesIO(read_bytes(path)), variable_names=wanted)
            given = {name: stored[name].squeeze().tolist() for name in wanted if name in stored}
        with reading(path):
            return parse_calibration(given)


def _sibling(photo: Path, ending: str) -> Path:
    return photo.with_name(photo.stem.removesuffix("-color") + ending)
