"""A recording of the iPhone app Record3D. Depth is float metres, aligned with the photo but smaller.

Its "EXR + JPG" export has metadata.json, rgb/0.jpg and depth/0.exr. An unzipped .r3d file has metadata,
rgbd/0.jpg and rgbd/0.depth.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Self

import numpy as np

from toolshed.errors import InputError
from toolshed.geometry import Array
from toolshed.images.files import decoding, require_decoder

from ..calibration import INTRINSICS, Calibration, parse_calibration
from ..camera_files import read_limited
from ..folders import Folder
from .base import Layout, read_index, reading

_MAX_PACKED_BYTES = 2 * 2**20  # its largest map, 640 × 480 floats, is 1.2 MB before compression


class Record3D(Layout):
    name = "Record3D"

    def __init__(self, file: Path, metadata: dict[str, Any]) -> None:
        super().__init__(file.parent)
        self.label = file.name
        self._shared = {"K": metadata["K"], "width": metadata["w"], "height": metadata["h"]}
        self._per_frame = metadata.get("perFrameIntrinsicCoeffs")  # autofocus changes the focal length

    @classmethod
    def find(cls, folder: Folder) -> Self | None:
        found = folder.named("metadata.json", "metadata")
        if not found or not ("rgbd" in folder.folders or {"rgb", "depth"} <= set(folder.folders)):
            return None
        with reading(file := folder.path / found[0]):
            metadata = read_index(file)
        return (
            cls(file, metadata) if isinstance(metadata, dict) and {"K", "w", "h"} <= set(metadata) else None
        )

    def covers(self, photo: Path) -> bool:
        return photo.absolute().parent.name in ("rgb", "rgbd")

    def depth_map(self, photo: Path) -> Path:
        if photo.absolute().parent.name == "rgbd":
            return photo.with_suffix(".depth")
        return self.root / "depth" / f"{photo.stem}.exr"

    def calibration(self, photo: Path) -> Calibration:
        with reading(self.root / self.label):
            found = parse_calibration(self._shared)
            frames = self._per_frame if isinstance(self._per_frame, list) else []
            if photo.stem.isdecimal() and int(photo.stem) < len(frames):
                if not isinstance(own := frames[int(photo.stem)], list) or len(own) != 4:
                    raise ValueError("each of perFrameIntrinsicCoeffs should be fx, fy, cx and cy")
                found |= parse_calibration(dict(zip(INTRINSICS, own, strict=True)))
        return found

    def read_depth(self, path: Path, max_pixels: int, has_unit: bool) -> Array:
        if path.suffix != ".depth":
            return super().read_depth(path, max_pixels, has_unit)
        with reading(path):
            packed = read_limited(path, _MAX_PACKED_BYTES)
        with decoding(str(path)):
            stored = np.frombuffer(require_decoder("lzfse", str(path)).decompress(packed), "<f4")
        # Older recordings do not state the map's size, but it always has the photo's shape.
        camera = self.calibration(path)
        width = round(math.sqrt(stored.size * camera["width"] / max(camera["height"], 1)))
        if not width or stored.size % width:
            raise InputError(f"{path} has {stored.size} values, which do not fit the photo's shape.")
        return stored.reshape(-1, width)
