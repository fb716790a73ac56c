"""Walking a user's folders, and giving each photo its depth map and its cameras."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from toolshed.errors import ConfigError, InputError
from toolshed.images import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Frame
from toolshed.images.video import DEFAULT_FRAMES, sampled_frames

from ..settings import DataSettings
from . import names, pairing
from .camera_files import CameraFile, read_calibration
from .folders import Contents, Folder, sort_files
from .layouts import Layout, recognise
from .leftovers import Leftovers
from .merging import CameraSource
from .names import fold, split
from .photos import Photo


@dataclass(frozen=True)
class Inputs:
    photos: dict[str, Photo]  # by id, in a fixed order
    warnings: list[str]  # about files that were found and not used
    depth_map_ids: frozenset[str]  # the paths from data.path of the files that were found to be depth

    def check(self) -> None:
        """A broken camera file that every image shares would fail them all, so say it now."""
        first, *others = self.photos.values()
        shared = first.camera_files if others else ()
        for cameras in {photo.cameras for photo in others} if shared else ():
            paths = [one.path for one in cameras if isinstance(one, CameraFile)]
            shared = tuple(path for path in shared if path in paths)
        for path in shared:
            read_calibration(path)


def find_inputs(path: Path, data: DataSettings, skip: Path | None = None) -> Inputs:
    """The image `path`, or those under it up to `data.limit`. Hidden files, runs and `skip` are left out."""
    depth_dir = Path(data.depth_dir).expanduser() if data.depth_dir else None
    for key, given in (("data.path", path), ("data.depth_dir", depth_dir)):
        if given is not None and not os.path.exists(given):
            raise ConfigError(f"{key}={given} does not exist (the working folder is {Path.cwd()}).")
    search = _Search(path if path.is_dir() else path.parent, data)
    place = search.start(depth_dir, path.is_dir())
    if path.is_dir():
        skipped = {one.resolve() for one in (depth_dir, skip, skip and skip / "blobs") if one}
        found = search.with_videos(search.walk(path, place, frozenset(skipped - {path.resolve()})))
    else:
        found = search.one_photo(path, place)
    photos = {photo.id: photo for photo in itertools.islice(found, data.limit)}
    warnings = search.warnings(is_whole=path.is_dir() and len(photos) != data.limit)
    if not photos:
        what = f"holds no images ({' '.join(sorted(IMAGE_SUFFIXES))})" if path.is_dir() else "is no photo"
        raise ConfigError(" ".join([f"data.path={path} {what}.", *warnings]))
    return Inputs(photos, warnings, search.depth_map_ids())


@dataclass(frozen=True)
class _Place:
    """What a folder inherits from those above it."""

    prefix: str = ""  # its path from data.path
    cameras: tuple[CameraSource, ...] = ()
    layout: Layout | None = None
    depth_folder: Path | None = None  # holds the depth maps of its photos


class _Search:
    def __init__(self, root: Path, data: DataSettings) -> None:
        self._root, self._data = root, data
        self._left = Leftovers(root)
        self._depth_folders: list[Path] = []
        self._videos: dict[str, Path] = {}  # by their path from data.path

    def start(self, depth_dir: Path | None, is_folder: bool) -> _Place:
        """A data set's folder of photos, such as scene/rgb, has its depth and camera one level up."""
        here, place = Path(os.path.abspath(self._root)), _Place(depth_folder=depth_dir)
        if depth_dir and is_folder and not here.resolve().is_relative_to(depth_dir.resolve()):
            self._depth_folders.append(depth_dir)
        is_sequence = re.fullmatch(r"seq-\d+|rgbd", fold(here.name))
        if self._data.layout or not (is_sequence or names.COLOUR.search(fold(here.name))):
            return place
        with contextlib.suppress(ConfigError):  # the folder above may be closed to this user
            above = Folder.read(here.parent)
            layout = recognise(above, self._left)
            depth = pairing.depth_folder_for(here.name, pairing.depth_folders(above))
            if layout or depth or is_sequence:
                contents = sort_files(above)
                cameras = pairing.folder_cameras(above, contents, layout, self._left, is_above=True)
                self._note_calibration(above, contents.cameras.get("", []), layout)
                place = replace(place, cameras=cameras, layout=layout)
            if depth and not depth_dir:
                self._depth_folders.append(depth)
                place = replace(place, depth_folder=depth if place.cameras else None)
        return place

    def one_photo(self, path: Path, place: _Place) -> Iterator[Photo]:
        if split(path.name)[1] in VIDEO_SUFFIXES:
            yield from self._frames(path, path.name)
            return
        if self._data.layout:
            yield Photo(path.name, path, self._data)
            return
        folder = Folder.read(path.parent)
        contents = sort_files(folder)
        if path.name in contents.depth_files:
            self._left.depth.append(str(path))
            return
        keys = contents.photos.get(path.name, [split(path.name)[0]])
        contents = replace(contents, photos={path.name: keys})
        self._note_calibration(folder, contents.cameras.get("", []), None)
        yield from self._photos(
            folder, contents, self._enter(folder, contents, place), pairing.depth_folders(folder)
        )

    def walk(self, path: Path, place: _Place, skipped: frozenset[Path]) -> Iterator[Photo]:
        if (real := path.resolve()) in skipped:  # which ends a link back to a folder above, too
            return
        folder = Folder.read(path)
        if place.prefix and folder.named("run.json") and folder.named("records.jsonl"):
            return
        subfolders, depth_folders = folder.folders, {}
        if self._data.layout:
            images = (name for name in folder.files if split(name)[1] in IMAGE_SUFFIXES)
            yield from (Photo(place.prefix + name, path / name, self._data) for name in images)
        elif not place.prefix and names.DEPTH.fullmatch(fold(real.name)) and folder.holds_depth_maps():
            self._depth_folders.append(path)
            return
        else:
            contents = sort_files(folder)
            place = self._enter(folder, contents, place)
            depth_folders = pairing.depth_folders(folder)
            subfolders = self._set_aside(folder, contents, place.layout, depth_folders)
            yield from self._photos(folder, contents, place, depth_folders)
        videos = (name for name in folder.files if split(name)[1] in VIDEO_SUFFIXES)
        self._videos |= {place.prefix + name: path / name for name in videos}
        for name in subfolders:
            depth = place.depth_folder / name if place.depth_folder else None
            if not self._data.depth_dir:
                depth = pairing.depth_folder_for(name, depth_folders) or depth
            inner = replace(place, prefix=f"{place.prefix}{name}/", depth_folder=depth)
            yield from self.walk(path / name, inner, skipped | {real})

    def with_videos(self, photos: Iterator[Photo]) -> Iterator[Photo]:
        """Videos among photos are often copies of them, so they count only if `data.video_frames` is set."""
        has_photos = False
        for photo in photos:
            has_photos = True
            yield photo
        for name, path in self._videos.items():
            if has_photos and self._data.video_frames is None:
                self._left.videos.append(str(path))
            else:
                yield from self._frames(path, name)

    def _frames(self, path: Path, name: str) -> list[Photo]:
        """A video's sampled frames. One that cannot be read is one photo, which fails with the cause."""
        try:
            frames = sampled_frames(path, self._data.video_frames or DEFAULT_FRAMES)
        except InputError:
            return [Photo(name, path, self._data, frame=Frame(0.0, 0, 0.0))]
        return [Photo(f"{name}#t={frame.time:.3f}", path, self._data, frame=frame) for frame in frames]

    def warnings(self, is_whole: bool) -> list[str]:
        """After part of the photos, a folder of depth maps is named only if none of them was used."""
        for folder in self._depth_folders:
            files = [
                os.path.join(inner, name)
                for inner, _, listed in os.walk(folder)
                for name in sorted(listed)
                if not name.startswith(".") and split(name)[1] in (*IMAGE_SUFFIXES, *names.ARRAY_SUFFIXES)
            ]
            if is_whole or not any(map(self._left.is_used, files)):
                self._left.depth += files
        return self._left.warnings()

    def depth_map_ids(self) -> frozenset[str]:
        """Complete once `warnings` has listed the folders of depth maps."""
        return frozenset(map(self._left.name, self._left.depth))

    def _enter(self, folder: Folder, contents: Contents, place: _Place) -> _Place:
        layout = recognise(folder, self._left)
        cameras = place.cameras + pairing.folder_cameras(folder, contents, layout, self._left)
        return replace(place, cameras=cameras, layout=layout or place.layout)

    def _note_calibration(self, folder: Folder, files: list[str], layout: Layout | None) -> None:
        unread = (name for name in files if not (layout and layout.reads(name)))
        self._left.calibration += [os.path.join(folder.path, name) for name in unread]

    def _set_aside(
        self, folder: Folder, contents: Contents, layout: Layout | None, depth_folders: dict[str, Path]
    ) -> list[str]:
        """Notes all in the folder that is no photo, and gives the subfolders that may hold photos."""
        left, inside = self._left, os.path.join(folder.path, "")
        self._note_calibration(folder, contents.calibration_files, layout)
        left.depth += [inside + name for name in contents.depth_files if not (layout and layout.reads(name))]
        left.masks += [inside + name for name in contents.masks]
        left.recordings += [inside + name for name in contents.recordings]
        left.unread_photos += [inside + name for name in contents.unread_photos]
        depth = set(pairing.folders_like_depth(folder))
        self._depth_folders += [folder.path / name for name in sorted(depth)]
        is_data_set = bool(depth_folders) or (layout is not None and layout.root == folder.path)
        others = pairing.folders_without_photos(folder, layout, is_data_set) - depth
        left.masks += [inside + name for name in sorted(others)]
        return [name for name in folder.folders if name not in depth and name not in others]

    def _photos(
        self, folder: Folder, contents: Contents, place: _Place, depth_folders: dict[str, Path]
    ) -> list[Photo]:
        """All at once, so that `data.limit` does not leave the later ones' files looking unused."""
        if not contents.photos:
            return []
        is_given = bool(self._data.depth_dir)
        depth = (not is_given and pairing.own_depth_folder(folder, depth_folders)) or place.depth_folder
        finder = pairing.DepthFinder(folder, contents, Folder.read(depth) if depth else None, is_given)
        files = tuple(one for one in place.cameras if isinstance(one, CameraFile))
        with_layout = tuple(one for one in place.cameras if one in files or one is place.layout)
        self._left.use(one.path for one in files)
        photos = []
        for name, keys in contents.photos.items():
            path = folder.path / name
            if place.layout and place.layout.lists_as_no_photo(path):
                self._left.masks.append(str(path))  # unless it turns out to be a depth map in use
                continue
            layout = place.layout if place.layout and place.layout.covers(path) else None
            depth_maps = finder.find(path, keys, layout)
            own = pairing.photo_cameras(folder, contents, keys, self._left)
            self._left.use([*depth_maps, *(one.path for one in own)])
            missing = None if depth_maps else finder.about_missing(path, layout)
            if not depth_maps and names.DEPTH.search(keys[0]):
                self._left.named_like_depth.append(str(path))
            cameras = (with_layout if layout else files) + own
            photos.append(Photo(place.prefix + name, path, self._data, depth_maps, cameras, layout, missing))
        return photos
