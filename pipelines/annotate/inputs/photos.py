"""Finding a user's images, with the depth maps and camera files that belong to them."""

from __future__ import annotations

import contextlib
import itertools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from toolshed.errors import ConfigError, InputError
from toolshed.images import IMAGE_SUFFIXES, attach_camera, attach_depth, load_depth, load_image
from toolshed.values.trusted import hash_bytes

from ..settings import DataSettings
from .calibration import make_camera, read_calibration

#: Photos that cannot be read are still listed, so that the run says so and does not pass over them.
_PHOTO_SUFFIXES = IMAGE_SUFFIXES | {".heic", ".heif"}
_DEPTH_SUFFIXES = (".png", ".npy", ".tif", ".tiff")
_DEPTH_ENDINGS = tuple(f"{mark}depth{suffix}" for mark in "._" for suffix in _DEPTH_SUFFIXES)
_CAMERA_NAMES = ("camera.json", "camera.yaml", "camera.yml")

_Listing = dict[str, list[Path]]


@dataclass(frozen=True, slots=True)
class LoadedPhoto:
    image: Image.Image
    camera_from: str | None = None
    is_nominal: bool = False
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Photo:
    id: str  # its path from data.path
    path: Path
    depth_maps: tuple[Path, ...]  # more than one is a mistake
    camera_files: tuple[Path, ...]  # from the outermost folder's to its own

    def read(self, data: DataSettings) -> LoadedPhoto:
        return LoadedPhoto(self.load(data), self.camera_files[-1].name if self.camera_files else None)

    def load(self, data: DataSettings) -> Image.Image:
        """The upright image, carrying its depth and camera. Raises `InputError`."""
        image = load_image(self.path, data.max_pixels)
        given: dict[str, Any] = {}
        for path in self.camera_files:
            given |= read_calibration(path)
        camera = make_camera(given | data.camera.model_dump(exclude_none=True), image.size)
        if not self.depth_maps:
            if data.depth_dir:
                raise InputError(f"{data.depth_dir} has no depth map for {self.id}. Name it like the image.")
            return image if camera is None else attach_camera(image, camera)
        if len(self.depth_maps) > 1:
            names = " and ".join(path.name for path in self.depth_maps)
            raise InputError(f"{self.id} has several depth maps: {names}. Keep one.")
        if camera is None:
            raise InputError(
                f"{self.id} has a depth map but no camera. Put fx, fy, cx and cy in a camera.json beside it, "
                "or under data.camera."
            )
        depth = load_depth(self.depth_maps[0], data.depth_unit or given.get("depth_unit"), data.max_pixels)
        return attach_depth(image, depth, camera)

    def stamp(self) -> str:
        """Changes when one of the files is touched. Cheap."""
        stats = [path.stat() for path in self._files()]
        return hash_bytes(*(f"{stat.st_size} {stat.st_mtime_ns}".encode() for stat in stats))[:16]

    def digest(self) -> str:
        """Changes when the content of one of the files does."""
        return hash_bytes(*(path.read_bytes() for path in self._files()))

    def _files(self) -> tuple[Path, ...]:
        return (self.path, *self.depth_maps, *self.camera_files)


@dataclass(frozen=True)
class Inputs:
    photos: dict[str, Photo]
    warnings: list[str]

    def check(self) -> None:
        """A broken camera file that every image shares would fail them all, so say it now."""
        photos = list(self.photos.values())
        if len(photos) > 1:
            for path in set(photos[0].camera_files).intersection(*(photo.camera_files for photo in photos)):
                read_calibration(path)


def find_inputs(path: Path, data: DataSettings, skip: Path | None = None) -> Inputs:
    found = find_photos(path, Path(data.depth_dir).expanduser() if data.depth_dir else None, skip)
    photos = {photo.id: photo for photo in itertools.islice(found, data.limit)}
    if not photos:
        raise ConfigError(f"data.path={path} holds no images ({' '.join(sorted(IMAGE_SUFFIXES))}).")
    return Inputs(photos, [])


def find_photos(path: Path, depth_dir: Path | None = None, skip: Path | None = None) -> Iterator[Photo]:
    """The image `path`, or those under it in a fixed order. Hidden files, runs and `skip` are left out."""
    for key, place in (("data.path", path), ("data.depth_dir", depth_dir)):
        if place is not None and not os.path.exists(place):
            raise ConfigError(f"{key}={place} does not exist (the working folder is {Path.cwd()}).")
    if path.is_dir():
        skipped = {place.resolve() for place in (depth_dir, skip, skip and skip / "blobs") if place}
        yield from _walk(path, "", depth_dir, (), frozenset(skipped - {path.resolve()}))
    else:
        files = _listing(path.parent)[0]
        yield _photo(path, "", files, _listing(depth_dir)[0] if depth_dir else None, _cameras(files, ""))


def _walk(
    folder: Path, prefix: str, depth_dir: Path | None, cameras: tuple[Path, ...], skipped: frozenset[Path]
) -> Iterator[Photo]:
    if (real := folder.resolve()) in skipped:
        return
    files, folders = _listing(folder)
    if prefix and "run.json" in files and "records.jsonl" in files:
        return
    cameras += _cameras(files, "")
    depths = _listing(depth_dir)[0] if depth_dir else None
    images = [path for paths in files.values() for path in paths if path.suffix.lower() in _PHOTO_SUFFIXES]
    depth_names = {_key(path.stem) + ending for path in images for ending in _DEPTH_ENDINGS}
    for path in sorted(images):
        if _key(path.name) not in depth_names and not _key(path.stem).endswith(".depth"):
            yield _photo(path, prefix, files, depths, cameras)
    for inner in folders:  # a link back to a folder above is skipped
        deeper = depth_dir / inner.name if depth_dir else None
        yield from _walk(inner, f"{prefix}{inner.name}/", deeper, cameras, skipped | {real})


def _photo(
    path: Path, prefix: str, files: _Listing, depths: _Listing | None, cameras: tuple[Path, ...]
) -> Photo:
    stem = _key(path.stem)
    listing, endings = (
        (files, _DEPTH_ENDINGS) if depths is None else (depths, _DEPTH_SUFFIXES + _DEPTH_ENDINGS)
    )
    maps = tuple(found for ending in endings for found in listing.get(stem + ending, ()) if found != path)
    return Photo(prefix + path.name, path, maps, cameras + _cameras(files, f"{stem}."))


def _cameras(files: _Listing, start: str) -> tuple[Path, ...]:
    return tuple(path for name in _CAMERA_NAMES for path in files.get(start + name, ()))


def _listing(folder: Path) -> tuple[_Listing, list[Path]]:
    """A folder's files by their names' keys, and its folders."""
    files: _Listing = defaultdict(list)
    folders = []
    try:
        with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.startswith(".") or entry.name == "__MACOSX":
                    continue
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                    folders.append(folder / entry.name)
                else:
                    files[_key(entry.name)].append(folder / entry.name)
    except OSError as error:
        raise ConfigError(f"Cannot list {folder}: {error.strerror}.") from None
    return files, folders


def _key(name: str) -> str:
    """Names that differ only in case, or in how an accent is encoded, mean the same file."""
    return unicodedata.normalize("NFC", name).casefold()
