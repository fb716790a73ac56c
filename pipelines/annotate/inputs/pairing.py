"""Which depth map and which camera files belong to a photo, and which subfolders hold no photos."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from toolshed.errors import InputError
from toolshed.images import IMAGE_SUFFIXES

from . import names
from .calibration import Calibration
from .camera_files import CameraFile, read_calibration
from .folders import Contents, Folder
from .layouts import Layout
from .leftovers import Leftovers
from .merging import CameraSource
from .names import CAMERA_NAMES, fold, split


@dataclass
class DepthFinder:
    """Finds the depth maps of one folder's photos."""

    folder: Folder
    contents: Contents
    depth_folder: Folder | None
    is_given: bool  # the depth folder is the user's data.depth_dir, so nothing else counts

    def find(self, photo: Path, keys: list[str], layout: Layout | None) -> tuple[Path, ...]:
        """The data set's own wins over those beside the photo, and they over a folder's."""
        listed = layout.depth_map(photo) if layout else None
        if not self.is_given:
            if listed and os.path.isfile(listed):
                return (listed,)
            if beside := _first(self.folder, self.contents.depth_maps, keys, photo):
                return beside
        if self.depth_folder is None:
            return ()
        if found := _first(self.depth_folder, self.depth_folder.depth_maps, keys, photo):
            return found
        paired = self.depth_folder.named(fold(listed.name)) if listed else []  # by time, say, not by name
        return tuple(self.depth_folder.path / name for name in paired)

    def about_missing(self, photo: Path, layout: Layout | None) -> str | None:
        """What to say of a photo for which none was found, if it should have had one."""
        if about := layout and layout.about_missing_depth(photo):
            return about
        return (
            "The folder of depth maps has none that is named like this photo." if self.depth_folder else None
        )


def _first(folder: Folder, by_key: dict[str, list[str]], keys: list[str], photo: Path) -> tuple[Path, ...]:
    for key in keys:
        if found := by_key.get(key):
            if len(found) > 1:  # kitchen.depth.png wins over kitchen-depth-raw.png
                plain = (key, f"{key}.depth", f"{key}_depth")
                found = [name for name in found if split(name)[0] in plain] or found
            paths = (folder.path / name for name in found)
            return tuple(path for path in paths if path.name != photo.name or path != photo)
    return ()


def depth_folders(folder: Folder) -> dict[str, Path]:
    """The subfolders that hold depth maps, by key: "" for `depth`, and "left" for `depth_left`."""
    found: dict[str, Path] = {}
    for name in folder.folders:
        key = names.key(names.DEPTH, fold(name))
        if key is not None and Folder.read(folder.path / name).holds_depth_maps():
            is_aligned = any(word in fold(name) for word in ("aligned", "registered"))
            if key not in found or is_aligned:  # `depth_aligned` fits the photos better than `depth`
                found[key] = folder.path / name
    return found


def depth_folder_for(name: str, found: dict[str, Path]) -> Path | None:
    """Among `depth_folders`, the one beside a folder of photos such as `rgb` or `color_left`."""
    return next((found[key] for key in names.keys(names.COLOUR, fold(name)) if key in found), None)


def own_depth_folder(folder: Folder, found: dict[str, Path]) -> Path | None:
    """The subfolder `depth` is for the folder's own photos, unless it has a partner such as `rgb`."""
    return None if any(depth_folder_for(name, found) for name in folder.folders) else found.get("")


def folders_like_depth(folder: Folder) -> list[str]:
    """Subfolders named for depth or disparity that hold such maps, or pictures named like nearby photos."""
    suspects = [
        name
        for name in folder.folders
        if names.DEPTH.search(fold(name)) or names.DISPARITY.search(fold(name))
    ]
    inner = [Folder.read(folder.path / name) for name in suspects]
    if not (pictures := [one for one in inner if not one.holds_depth_maps()]):
        return suspects
    colour = [name for name in folder.folders if name not in suspects and names.COLOUR.search(fold(name))]
    nearby = [folder, *(Folder.read(folder.path / name) for name in colour)]
    stems = {stem for one in nearby for stem in _image_stems(one)}
    own_photos = {one.path.name for one in pictures if not (mine := _image_stems(one)) or not mine <= stems}
    return [name for name in suspects if name not in own_photos]


def _image_stems(folder: Folder) -> set[str]:
    return {stem for stem, suffix in map(split, folder.files) if suffix in IMAGE_SUFFIXES}


def folders_without_photos(folder: Folder, layout: Layout | None, is_data_set: bool) -> set[str]:
    """A data set's masks and 3D models. Outside a data set, `masks` may well hold photos of masks."""
    found = {
        name
        for name in folder.folders
        if fold(name).startswith("models")
        and ("image_sets" in folder.folders or os.path.exists(folder.path / name / "models_info.json"))
    }
    if is_data_set:
        found |= {name for name in folder.folders if names.MASK.search(fold(name))}
        found |= {name for name in folder.folders if layout and layout.is_copy(name)}
    return found


def folder_cameras(
    folder: Folder, contents: Contents, layout: Layout | None, left: Leftovers, is_above: bool = False
) -> tuple[CameraSource, ...]:
    """What a folder says about the camera of all photos in and below it. The last counts most."""
    explicit = folder.named(*CAMERA_NAMES)
    others = [
        name
        for name in contents.cameras.get("", ())
        if name not in explicit and not (layout and layout.reads(name))
    ]
    readable: dict[str, Calibration] = {}
    for name in others:
        try:
            readable[name] = read_calibration(folder.path / name)
        except InputError as error:
            left.explain(folder.path / name, str(error))
    chosen = [name for name in readable if names.COLOUR.search(fold(name))] or list(readable)
    if any(readable[name] != readable[chosen[0]] for name in chosen):
        chosen = []  # they disagree, and are all reported as unused

    def file(name: str, is_explicit: bool) -> CameraFile:
        return CameraFile(folder.path / name, left.name(folder.path / name), is_explicit)

    discovered = [file(name, False) for name in chosen[:1]]
    return (*discovered, *([layout] if layout else []), *(file(name, not is_above) for name in explicit))


def photo_cameras(
    folder: Folder, contents: Contents, keys: list[str], left: Leftovers
) -> tuple[CameraFile, ...]:
    """The camera files of one photo alone. The last counts most."""
    if not any(contents.cameras):
        return ()
    explicit = folder.named(*(f"{key}.{name}" for key in reversed(keys) for name in CAMERA_NAMES))
    others = [name for key in keys if key for name in contents.cameras.get(key, ()) if name not in explicit]
    return tuple(
        CameraFile(folder.path / name, left.name(folder.path / name), name in explicit)
        for name in (*others[:1], *explicit)
    )
