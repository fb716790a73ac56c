"""Files that look like depth, calibration, masks or photos and were not used, as sentences for the user."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

_SHOWN = 3
_MAX_REASONS = 10

_DEPTH = (
    "Looks like depth, and was not used: {}. Name each depth map like its photo (kitchen.jpg and "
    "kitchen.depth.png), or give their folder as data.depth_dir."
)
_CALIBRATION = (
    "Looks like calibration, and was not used: {}. To use the colour camera's, name it camera.json or "
    "camera.yaml, or give data.camera. Depth maps must be aligned with that camera."
)
_MASKS = "Looks like masks, labels or copies, and was not annotated: {}. data.layout=plain takes every image."
_RECORDINGS = "Recordings are not opened: {}. Export their frames first; an .r3d file only needs unzipping."
_VIDEOS = "Videos among the photos were not annotated: {}. To include them, give data.video_frames=32."
_UNREAD_PHOTOS = "Photos in a format that is not read: {}. Export them as JPEG or PNG."
_NAMED_LIKE_DEPTH = "Named like depth, but annotated as photos, since they are ordinary pictures: {}."


class Leftovers:
    """Collects such files during a search. Those that a photo then uses are struck off."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._used: set[str] = set()
        self._reasons: list[str] = []
        self.depth: list[str] = []
        self.calibration: list[str] = []
        self.masks: list[str] = []
        self.recordings: list[str] = []
        self.videos: list[str] = []
        self.unread_photos: list[str] = []
        self.named_like_depth: list[str] = []

    def use(self, paths: Iterable[str | Path]) -> None:
        self._used.update(map(os.path.abspath, paths))

    def is_used(self, path: str | Path) -> bool:
        return os.path.abspath(path) in self._used

    def explain(self, path: Path, reason: str) -> None:
        """Names one file with a sentence of its own, unless there are too many such."""
        if len(self._reasons) < _MAX_REASONS:
            self._reasons.append(reason)
            self.use([path])

    def name(self, path: str | Path) -> str:
        return os.path.relpath(path, self._root)

    def warnings(self) -> list[str]:
        groups = {
            _DEPTH: self.depth,
            _CALIBRATION: self.calibration,
            _MASKS: self.masks,
            _RECORDINGS: self.recordings,
            _VIDEOS: self.videos,
            _UNREAD_PHOTOS: self.unread_photos,
            _NAMED_LIKE_DEPTH: self.named_like_depth,
        }
        sentences = []
        for sentence, paths in groups.items():
            if unused := [
                path for path in dict.fromkeys(map(os.path.abspath, paths)) if path not in self._used
            ]:
                more = f" and {len(unused) - _SHOWN:,} more" if len(unused) > _SHOWN else ""
                sentences.append(sentence.format(", ".join(map(self.name, unused[:_SHOWN])) + more))
        return sentences + self._reasons
