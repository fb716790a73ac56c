"""Putting together what the settings and several camera files say about one photo."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from toolshed.errors import InputError

from ..settings import DataSettings
from .calibration import INTRINSICS, UNIT, Calibration, is_complete
from .camera_files import CameraFile
from .layouts import Layout

CameraSource = CameraFile | Layout


@dataclass(slots=True)
class Merged:
    values: Calibration
    camera_from: list[str] = field(default_factory=list)  # the sources of the intrinsics, the nearest first
    discovered: Calibration = field(default_factory=dict)  # the values that other programs' files gave
    notes: list[str] = field(default_factory=list)


def merge(
    photo: Path, sources: Sequence[CameraSource], data: DataSettings, has_depth: bool, has_layouts_depth: bool
) -> Merged:
    """Key by key, the settings win over the nearest file, and that over those further out.

    Args:
        photo: The photo's path.
        sources: From the outermost folder's to the photo's own.
        data: The settings.
        has_depth: The photo has a depth map, and so needs a unit.
        has_layouts_depth: That map is its data set's own, for which alone the data set's unit holds.
    """
    values = data.camera.model_dump(exclude_none=True)
    values |= {"depth_unit": data.depth_unit} if data.depth_unit else {}
    merged = Merged(values, ["data.camera"] if has_intrinsics(values) else [])
    for source in reversed(sources):
        is_layout = isinstance(source, Layout)
        is_explicit = isinstance(source, CameraFile) and source.is_explicit
        has_camera = is_complete(values)
        needs_unit = "depth_unit" not in values and (has_layouts_depth if is_layout else has_depth)
        try:
            found = source.calibration(photo) if is_explicit or needs_unit or not has_camera else {}
        except InputError as error:
            if is_explicit or (not has_camera and (is_layout or has_depth)):
                raise
            merged.notes.append(str(error))
            continue
        new = {key: value for key, value in found.items() if key not in values}
        if not needs_unit:
            new = {key: value for key, value in new.items() if key not in UNIT}
        if has_camera:
            # A size belongs to its own intrinsics. Only the user's files and settings complete one another.
            is_users = is_explicit and not has_intrinsics(merged.discovered)
            new = {
                key: value for key, value in new.items() if key in UNIT or (is_users and key != "warnings")
            }
            if not is_explicit and source.label:
                merged.notes.append(f"The camera is from {merged.camera_from[0]}, not from {source.label}.")
        values |= new
        merged.discovered |= {} if is_explicit else new
        merged.camera_from += [source.label] if has_intrinsics(new) else []
    return merged


def has_intrinsics(values: Calibration) -> bool:
    return not values.keys().isdisjoint(INTRINSICS)
