"""A sequence in the TUM RGB-D benchmark's format. rgb.txt and depth.txt list each file with its time.

Depth is aligned with the photos, but the two are not taken at the same moments.
"""

from __future__ import annotations

import bisect
import math
import os
import re
from pathlib import Path
from typing import Self

from toolshed._util.documents import decode_text
from toolshed.geometry import Camera

from ..camera_files import read_limited
from ..folders import Folder
from .base import MAX_INDEX_BYTES, Layout, reading

MAX_GAP = 0.02  # seconds, as in the benchmark's own associate.py

_LINE = re.compile(r'"?(\d+(?:\.\d*)?(?:[eE]\+?\d+)?)"?[\s,;]+"?([^\s\d,;"].*?|\d+[^\s,;"]*\.[A-Za-z]+)"?')


class Tum(Layout):
    name = "TUM RGB-D"
    depth_unit = 1 / 5000
    about_published_camera = (
        "TUM RGB-D stores no camera, so the one that its makers recommend is used: "
        "fx = fy = 525, cx = 319.5, cy = 239.5."
    )

    def __init__(self, root: Path, depth_maps: dict[str, str | None], is_benchmark: bool) -> None:
        super().__init__(root)
        self._depth_maps = depth_maps
        # Other data sets borrow the format, and have cameras of their own.
        self.published_camera = Camera(525, 525, 319.5, 239.5, 640, 480) if is_benchmark else None

    @classmethod
    def find(cls, folder: Folder) -> Self | None:
        if len(lists := folder.named("rgb.txt", "depth.txt")) != 2:
            return None
        (photos, comments), (maps, _) = (_read_list(folder.path / name) for name in lists)
        paired = {photo: _nearest(maps, time) for time, photo in photos}
        return cls(folder.path, paired, "freiburg" in (folder.path.resolve().name + comments).lower())

    def covers(self, photo: Path) -> bool:
        return os.path.abspath(photo) in self._depth_maps

    def reads(self, name: str) -> bool:
        return name.lower() == "depth.txt"

    def about_missing_depth(self, photo: Path) -> str:
        return f"No depth map was taken within {MAX_GAP} s of this photo, or its file is missing."

    def depth_map(self, photo: Path) -> Path | None:
        return Path(found) if (found := self._depth_maps[os.path.abspath(photo)]) else None


def _nearest(maps: list[tuple[float, str]], time: float) -> str | None:
    after = bisect.bisect(maps, (time, ""))
    around = maps[max(after - 1, 0) : after + 1]
    gap, path = min(((abs(other - time), path) for other, path in around), default=(math.inf, None))
    return path if gap <= MAX_GAP else None


def _read_list(path: Path) -> tuple[list[tuple[float, str]], str]:
    """Each file's time and path, in order of time, and the comments."""
    entries, comments, root = [], [], os.path.abspath(path.parent)
    with reading(path):
        for number, line in enumerate(decode_text(read_limited(path, MAX_INDEX_BYTES)).splitlines(), 1):
            if not (line := line.strip().strip("\x00\x1a\ufeff")) or line.startswith("#"):
                comments.append(line)
            elif len(line) < 4096 and (match := _LINE.fullmatch(line)):
                file = os.path.normpath(os.path.join(root, match[2].replace("\\", "/")))
                entries.append((float(match[1]), file))
            else:
                raise ValueError(
                    f"line {number} should be a time and a file, such as 1305031102.175304 rgb/1.png"
                )
        if not entries:
            raise ValueError("it lists no files")
    return sorted(entries), "".join(comments)
