"""Listing a folder, and sorting its files into photos, depth maps, masks and camera files."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from PIL import Image

from toolshed.errors import ConfigError
from toolshed.images import IMAGE_SUFFIXES

from . import names
from .names import ARRAY_SUFFIXES, CALIBRATION_SUFFIXES, DEPTH_SUFFIXES, fold, split

#: Pillow's modes for one channel of more than 8 bits.
DEPTH_MODES = ("I", "F", "I;16", "I;16B", "I;16L")

_SAMPLED = 4

ByKey = dict[str, list[str]]


@dataclass
class Folder:
    """The names in a folder, in order, without hidden ones. A folder that does not exist is empty."""

    path: Path
    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Folder:
        folder = cls(path)
        try:
            with contextlib.suppress(FileNotFoundError), os.scandir(path) as entries:
                for entry in entries:
                    if not entry.name.startswith(".") and entry.name != "__MACOSX":
                        is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                        (folder.folders if is_folder else folder.files).append(entry.name)
        except OSError as error:
            raise ConfigError(f"Cannot list {path}: {error.strerror}.") from None
        folder.files.sort()
        folder.folders.sort()
        return folder

    def named(self, *wanted: str) -> list[str]:
        """The files that have one of these folded names."""
        return [name for folded in wanted for name in self._by_folded_name.get(folded, ())]

    @cached_property
    def _by_folded_name(self) -> ByKey:
        return _grouped((fold(name), name) for name in self.files)

    @cached_property
    def depth_maps(self) -> ByKey:
        """For a folder of depth maps: its files by frame, both with and without a word such as `depth`."""
        stems = [(parts[0], name) for name in self.files if (parts := split(name))[1] in DEPTH_SUFFIXES]
        return _grouped((key, name) for stem, name in stems for key in (stem, *names.keys(names.DEPTH, stem)))

    def holds_depth_maps(self, levels: int = 3) -> bool:
        """Whether it has depth maps and no photos, judged by the suffixes and a few files' headers."""
        suffixes = {name: split(name)[1] for name in self.files}
        if not IMAGE_SUFFIXES.difference(DEPTH_SUFFIXES).isdisjoint(suffixes.values()):
            return False
        maps = [name for name, suffix in suffixes.items() if suffix in (*DEPTH_SUFFIXES, *ARRAY_SUFFIXES)]
        if not maps and self.folders and levels:
            return Folder.read(self.path / self.folders[0]).holds_depth_maps(levels - 1)
        ends = maps[:_SAMPLED] + maps[-_SAMPLED:]
        return bool(maps) and all(stored_mode(self.path / name) in (*DEPTH_MODES, "L", None) for name in ends)


@dataclass
class Contents:
    """The files of a folder of photos, by what they are."""

    #: Each photo with the keys of its frame, the most exact first.
    photos: dict[str, list[str]] = field(default_factory=dict)
    #: Every file that looks like depth, and by frame those that can be read.
    depth_files: list[str] = field(default_factory=list)
    depth_maps: ByKey = field(default_factory=dict)
    #: Every file that looks like calibration, and by frame those that name one. The whole folder's key is "".
    calibration_files: list[str] = field(default_factory=list)
    cameras: ByKey = field(default_factory=dict)
    masks: list[str] = field(default_factory=list)
    recordings: list[str] = field(default_factory=list)
    #: Photos in a format that is not read, unless the camera saved a JPEG or the like beside them.
    unread_photos: list[str] = field(default_factory=list)


def sort_files(folder: Folder) -> Contents:
    """Goes by names. Only a file whose name leaves a doubt is opened, and only its header is read."""
    found = Contents()
    photos: list[str] = []
    named_depth: list[str] = []
    named_mask: list[str] = []
    arrays: list[str] = []
    is_calibration_folder = names.CALIBRATION.fullmatch(fold(folder.path.name))
    for name in folder.files:
        stem, suffix = split(name)
        is_depth = bool(names.DEPTH.search(stem) or names.DISPARITY.search(stem))
        camera_key = names.key(names.CALIBRATION, stem) if suffix in CALIBRATION_SUFFIXES else None
        if suffix in IMAGE_SUFFIXES:
            is_mask = suffix in DEPTH_SUFFIXES and bool(names.MASK.search(stem))
            (named_depth if is_depth else named_mask if is_mask else photos).append(name)
        elif camera_key is not None:
            found.calibration_files.append(name)
            found.cameras.setdefault(camera_key, []).append(name)
        elif names.MANIFEST.fullmatch(stem + suffix) or (
            is_calibration_folder and suffix in CALIBRATION_SUFFIXES
        ):
            found.calibration_files.append(name)
        elif suffix in names.RECORDING_SUFFIXES:
            found.recordings.append(name)
        elif suffix in names.UNREAD_PHOTO_SUFFIXES:
            found.unread_photos.append(name)
        elif is_depth and suffix in (*ARRAY_SUFFIXES, ".csv"):
            found.depth_files.append(name)
        elif suffix in ARRAY_SUFFIXES:
            arrays.append(name)

    keyed = _frame_keys(photos)
    frames = {key for keys in keyed.values() for key in keys}
    found.calibration_files = [name for name in found.calibration_files if split(name)[0] not in frames]
    found.unread_photos = [name for name in found.unread_photos if split(name)[0] not in frames]
    series = {_without_numbers(key) for key in frames} if named_depth else set()
    for name in named_mask:
        is_mask = not frames.isdisjoint(_stems_before(names.MASK, split(name)[0]))
        (found.masks if is_mask else photos).append(name)
    for name in named_depth:
        (found.depth_files if _is_depth(folder.path, name, frames, series) else photos).append(name)
    found.depth_files += [
        name for name in arrays if split(name)[1] in (".exr", ".pfm", ".depth") or split(name)[0] in frames
    ]
    readable = [(parts[0], name) for name in found.depth_files if (parts := split(name))[1] in DEPTH_SUFFIXES]
    found.depth_maps = _grouped(
        (key, name) for stem, name in readable for key in names.keys(names.DEPTH, stem)
    )

    twins = _sixteen_bit_twins(folder.path, photos)
    for name in twins:
        found.depth_files.append(name)
        found.depth_maps.setdefault(split(name)[0], []).append(name)
    is_unchanged = len(photos) == len(keyed) and not twins
    found.photos = keyed if is_unchanged else _frame_keys(sorted(set(photos) - set(twins)))
    return found


def stored_mode(path: Path) -> str | None:
    """Pillow's mode for a file in a format that can hold depth; None for other and for damaged files."""
    if split(path.name)[1] in DEPTH_SUFFIXES and os.path.isfile(path):
        with contextlib.suppress(Exception), Image.open(path, formats=("PNG", "TIFF", "PPM")) as image:
            return image.mode
    return None


def _is_depth(folder: Path, name: str, frames: set[str], series: set[str]) -> bool:
    """Whether an image with "depth" in its name is a depth map or a picture of one, and no photo."""
    stem = split(name)[0]
    own = _stems_before(names.DEPTH, stem) + _stems_before(names.DISPARITY, stem)
    if stem.endswith(".depth") or not frames.isdisjoint(own):
        return True
    if any(_without_numbers(key) in series for key in names.keys(names.DEPTH, stem)):
        return True
    return stored_mode(folder / name) in (*DEPTH_MODES, "L")


def _stems_before(role: re.Pattern[str], stem: str) -> list[str]:
    """The frames that a name may mean, allowing for an ending as in `hall_mask_2` or `hall_depth_vis`."""
    starts = [stem[: match.start()].rstrip("._- ") for match in role.finditer(stem)]
    return names.keys(role, stem) + [start for start in starts if start]


def _frame_keys(photos: list[str]) -> dict[str, list[str]]:
    """A key that two photos of different stems could claim is left to the one that it names exactly."""
    stems = {name: split(name)[0] for name in photos}
    shorter = {stem: names.keys(names.COLOUR, stem) for stem in stems.values()}
    claims = Counter(key for stem, keys in shorter.items() for key in {stem, *keys})
    return {name: [stem, *(key for key in shorter[stem] if claims[key] == 1)] for name, stem in stems.items()}


def _sixteen_bit_twins(folder: Path, photos: list[str]) -> list[str]:
    """The depth maps that differ from their photo only in the suffix, as `0001.png` beside `0001.jpg`."""
    twins = []
    for group in _grouped((split(name)[0], name) for name in photos).values():
        if len(group) > 1:
            deep = [name for name in group if stored_mode(folder / name) in DEPTH_MODES]
            twins += deep if len(deep) < len(group) else []
    return twins


def _without_numbers(key: str) -> str:
    return re.sub(r"[\d._ -]+", "", key)


def _grouped(pairs: Iterable[tuple[str, str]]) -> ByKey:
    groups: ByKey = defaultdict(list)
    for key, name in pairs:
        groups[key].append(name)
    return dict(groups)
