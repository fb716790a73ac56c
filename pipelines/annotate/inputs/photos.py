"""One photo with the files that belong to it, read as an image that carries its depth and camera."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from toolshed.errors import InputError
from toolshed.geometry import Array
from toolshed.images import Frame, attach_camera, attach_depth, frame_of, load_image, load_video
from toolshed.images.depth import read_stored_depth, to_metres
from toolshed.images.files import open_image
from toolshed.images.video import DEFAULT_FRAMES
from toolshed.values.trusted import hash_bytes

from ..settings import DataSettings
from .calibration import INTRINSICS, Calibration
from .camera_files import CameraFile
from .fit import fit_camera
from .folders import DEPTH_MODES, stored_mode
from .layouts import Layout
from .merging import CameraSource, Merged, has_intrinsics, merge

_WHOLE_NUMBER_SUFFIXES = (".png", ".pgm")
_IMPLAUSIBLY_NEAR = 0.02  # metres


@dataclass(slots=True)
class LoadedPhoto:
    image: Image.Image  # upright, carrying its depth and camera
    camera_from: str | None = None  # where the camera's numbers were read
    is_nominal: bool = False  # the camera is a data set's published one, not a calibration of these files
    # Neither kind of sentence has the photo's name, so that equal ones can be counted.
    warnings: list[str] = field(default_factory=list)  # reasons to doubt its sizes
    notes: list[str] = field(default_factory=list)  # choices that were made in reading it


@dataclass(frozen=True, slots=True)
class Photo:
    id: str  # its path from data.path
    path: Path
    data: DataSettings
    depth_maps: tuple[Path, ...] = ()  # more than one is a mistake
    cameras: tuple[CameraSource, ...] = ()  # from the outermost folder's to its own
    layout: Layout | None = None
    about_missing_depth: str | None = None  # set if it should have had a depth map
    frame: Frame | None = None  # set if `path` is a video

    @property
    def camera_files(self) -> tuple[Path, ...]:
        """The camera files that were written for Toolshed."""
        return tuple(one.path for one in self.cameras if isinstance(one, CameraFile) and one.is_explicit)

    def read(self) -> LoadedPhoto:
        """Raises `InputError` rather than measure with a unit or a camera that is only a guess."""
        if self.frame is not None:
            return self._read_frame()
        loaded = LoadedPhoto(load_image(self.path, self.data.max_pixels))
        merged = self._merge()
        loaded.notes, loaded.camera_from = merged.notes, " and ".join(merged.camera_from) or None
        given = self._with_published_camera(merged.values, loaded)
        if self.depth_maps:
            self._attach_depth(loaded, given)
            return loaded
        if self.data.depth_dir:
            raise InputError(f"{self.data.depth_dir} has no depth map for {self.id}. Name it like the image.")
        if self.about_missing_depth:
            loaded.warnings.append(self.about_missing_depth)
        if not self.data.layout and stored_mode(self.path) in DEPTH_MODES:
            loaded.warnings.append(
                "The image has one channel of over 8 bits, as a depth map has, and was annotated as a photo. "
                "If it is a depth map, name it like its photo with .depth before the suffix."
            )
        try:
            if has_intrinsics(given):
                camera, doubts = fit_camera(given, loaded.image.size)
                loaded.image = attach_camera(loaded.image, camera)
                loaded.warnings += doubts
        except InputError as error:
            if not merged.discovered:
                raise
            loaded.warnings.append(f"{merged.camera_from[-1]} was not used. {error}")  # may be other photos'
            loaded.camera_from = None
        return loaded

    def _read_frame(self) -> LoadedPhoto:
        """A camera file beside a video is the photos', as a rule, so only `data.camera` is used."""
        frames = load_video(self.path, self.data.video_frames or DEFAULT_FRAMES)
        if (image := next((one for one in frames if frame_of(one) == self.frame), None)) is None:
            raise InputError(f"{self.path} has changed since its frames were chosen. Run the command again.")
        loaded, merged = LoadedPhoto(image.copy()), self._merge()
        loaded.image.info = {}
        if has_intrinsics(merged.values):
            camera, loaded.warnings = fit_camera(merged.values, image.size)
            loaded.image, loaded.camera_from = attach_camera(loaded.image, camera), "data.camera"
        return loaded

    def is_in_doubt(self) -> bool:
        """Whether reading it gives a warning or an error."""
        try:
            return bool(self.read().warnings)
        except InputError:
            return True

    def stamp(self) -> str:
        """Changes when one of the files is touched. Cheap."""
        stats = [path.stat() for path in self._files()]
        touched = (f"{stat.st_size} {stat.st_mtime_ns}".encode() for stat in stats)
        return hash_bytes(*touched, *self._discovered())[:16]

    def digest(self) -> str:
        """Changes when the content of one of the files does."""
        if self.frame is not None:  # the whole video would be read again for each of its frames
            try:
                return hash_bytes(self.read().image.tobytes())
            except InputError:
                return "unreadable"
        return hash_bytes(*(path.read_bytes() for path in self._files()), *self._discovered())

    def _files(self) -> tuple[Path, ...]:
        return (self.path, *self.depth_maps, *self.camera_files)

    def _discovered(self) -> list[bytes]:
        """A data set's file may describe every frame, so only this photo's numbers stand for it."""
        if len(self.cameras) == len(self.camera_files):
            return []
        try:
            numbers = sorted(item for item in self._merge().discovered.items() if item[0] != "warnings")
        except InputError:
            return [b"unreadable"]
        return [repr(numbers).encode()] if numbers else []

    def _merge(self) -> Merged:
        return merge(self.path, self.cameras, self.data, bool(self.depth_maps), self._has_layouts_depth())

    def _has_layouts_depth(self) -> bool:
        """A data set's unit and alignment hold for its own depth maps, not for others that the user names."""
        own = self.layout.depth_map(self.path) if self.layout and self.depth_maps else None
        return own is not None and own.resolve() == self.depth_maps[0].resolve()

    def _with_published_camera(self, given: Calibration, loaded: LoadedPhoto) -> Calibration:
        camera = self.layout.published_camera if self.layout else None
        if not self.layout or not camera or has_intrinsics(given) or camera.size != loaded.image.size:
            return given
        loaded.camera_from, loaded.is_nominal = f"the usual values for {self.layout.name}", True
        loaded.warnings.append(self.layout.about_published_camera)
        return given | {name: getattr(camera, name) for name in (*INTRINSICS, "width", "height")}

    def _attach_depth(self, loaded: LoadedPhoto, given: Calibration) -> None:
        path, *others = self.depth_maps
        if others:
            names = " and ".join(one.name for one in self.depth_maps)
            raise InputError(f"{self.id} has several depth maps: {names}. Keep one.")
        if not has_intrinsics(given):
            raise InputError(
                f"{self.id} has a depth map but no camera. Put fx, fy, cx and cy in a camera.json beside it, "
                "or under data.camera. To leave depth maps out, give data.layout=plain."
            )
        layout = self.layout if self._has_layouts_depth() else None
        unit = given.get("depth_unit") or _implied_unit(given.get("depth_scale"), path, layout, loaded.notes)
        if unit is None and layout and layout.about_missing_unit:
            raise InputError(f"The unit of {path} is unknown. {layout.about_missing_unit}")
        stored = (layout.read_depth if layout else read_stored_depth)(path, self.data.max_pixels, bool(unit))
        camera, doubts = fit_camera(given, loaded.image.size, (stored.shape[1], stored.shape[0]))
        if unit is None and stored.dtype.kind != "f":
            raise InputError(
                f"{path} holds whole numbers, so state their unit as data.depth_unit, or as depth_unit in a "
                "camera.json: mm, cm, m, or metres per unit."
            )
        depth = to_metres(stored, unit, str(path))
        _check_not_too_near(depth, path, unit)
        loaded.warnings += doubts
        if layout:
            depth, doubts = layout.align(depth, path, camera, loaded.is_nominal)
            loaded.warnings += doubts
        if _is_turned_in_place(self.path, loaded.image.size, self.data.max_pixels):
            loaded.warnings.append(
                "The photo is stored turned or mirrored, and was set upright. Its sizes are right only if "
                "the depth map and the camera are those of the upright photo."
            )
        if not depth.any():
            loaded.warnings.append("The depth map has no readings, so nothing in the photo can be measured.")
        loaded.image = attach_depth(loaded.image, depth, camera)


def _implied_unit(scale: float | None, path: Path, layout: Layout | None, notes: list[str]) -> float | None:
    """The metres in one stored unit, where nothing gives a `depth_unit`.

    `depth_scale` is metres a unit for RealSense, units a metre for Open3D, and millimetres a unit for BOP.
    Their values do not overlap: about 0.001, about 1000, and 0.1 to 1. The last is read only in BOP's layout.
    """
    if scale and path.suffix.lower() in _WHOLE_NUMBER_SUFFIXES and (0 < scale < 0.002 or scale >= 100):
        unit, why = min(scale, 1 / scale), "as the camera file's depth_scale implies"
    elif layout and layout.depth_unit:
        unit, why = layout.depth_unit, f"as {layout.name} stores it"
    else:
        return None
    notes.append(f"Depth is read as {1 / unit:.0f} units a metre, {why}. data.depth_unit overrides that.")
    return unit


def _is_turned_in_place(photo: Path, upright: tuple[int, int], max_pixels: int) -> bool:
    """A quarter turn shows in the depth map's shape. A half turn or a mirroring does not."""
    with open_image(photo, max_pixels) as stored:
        has_exif = "exif" in stored.info  # to look further, Pillow would decode a PNG
        orientation = stored.getexif().get(ExifTags.Base.Orientation) if has_exif else None
    return orientation in (2, 3, 4) or (orientation in (5, 6, 7, 8) and upright[0] == upright[1])


def _check_not_too_near(depth: Array, path: Path, unit: str | float | None) -> None:
    if np.count_nonzero(depth >= _IMPLAUSIBLY_NEAR) < np.count_nonzero(depth) / 10:
        raise InputError(
            f"Nearly all of {path} is under 2 cm away in the unit {unit or 'm'}. "
            "Give its real unit as data.depth_unit."
        )
