"""One annotated image, with the objects that a question may name and those that it may measure."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from toolshed.geometry import Array, Camera
from toolshed.records import Blobs, Record
from toolshed.records.annotations import completed

from ..annotate import rle
from .naming import Found, labels_of, name_of
from .settings import QuestionSettings

#: The depth's error as a share of the distance: a consumer depth camera's, and a good depth model's.
DEPTH_ERRORS = {"measured": 0.02, "estimated": 0.15}

_WORKING_PIXELS = 640 * 480  # masks and depth are scaled down to this
_UNSEEN_SIDE = 0.15  # of an object's middle side: how far its hidden back may move its centre
_OUTLINE_PX = 3
_MOST_HIDDEN = 0.05  # the share of an object's outline that may border on something in front of it
_STEP_IN_FRONT = 0.025  # of the distance: a smaller step in depth is noise, or the object's own shape


@dataclass(frozen=True, eq=False)
class AnnotatedObject:
    """An object that `name` picks out. Lengths are metres, in the camera's frame.

    Attributes:
        index: Its position among the image's `objects` in `annotations.json`.
        name: Such as `the cup` or `the leftmost chair`.
        found: Its whole entry there.
        depth_error: The image's, as a share of the distance.
    """

    index: int
    name: str
    found: Found
    depth_error: float

    def __str__(self) -> str:
        return self.name

    @property
    def centre(self) -> Array:
        return np.array(self.found["box_3d"]["centre"])

    @property
    def corners(self) -> Array:
        return np.array(self.found["box_3d"]["corners"])

    @property
    def distance(self) -> float:
        """From the camera to its centre."""
        return float(self.found["box_3d"]["distance"])

    @property
    def length(self) -> float:
        """The longest side of its box."""
        return float(self.found["box_3d"]["extent"][0])

    @property
    def height(self) -> float | None:
        """None where the image does not show which way is up."""
        height: float | None = self.found["height"]
        return height

    @property
    def error(self) -> float:
        """How far its true centre may be from `centre`."""
        return self.depth_error * self.distance + _UNSEEN_SIDE * float(self.found["box_3d"]["extent"][1])


class AnnotatedImage:
    """What a question type is given.

    Attributes:
        file: The image's name in the run.
        annotation: Its entry in `annotations.json`.
        depth_error: As a share of the distance.
        size: The width and height of `mask` and `depth`, which are smaller than a large photo.
        named: The objects whose label is sure, and which a few words pick out.
        measured: Those of them that are seen whole, and have a sound 3D box.
        set_aside: For each other object, by its index, why it is not named or not measured.
    """

    def __init__(self, record: Record, blobs: Blobs, settings: QuestionSettings) -> None:
        self.file, self.annotation = record["id"], completed(record["output"])
        self.picture, self._blobs, self._min_score = record["images"][0], blobs, settings.min_score
        self.depth_error = settings.depth_error or DEPTH_ERRORS.get(self.annotation["depth"], 0.0)
        width, height = self.picture["width"], self.picture["height"]
        scale = min(1.0, math.sqrt(_WORKING_PIXELS / (width * height)))
        self.size = max(1, round(width * scale)), max(1, round(height * scale))
        self._masks: dict[int, Array] = {}
        self._neighbours: dict[int, set[int]] = {}
        self.named: list[AnnotatedObject] = []
        self.measured: list[AnnotatedObject] = []
        self.set_aside: dict[int, str] = {}
        for index, found in enumerate(objects := self.annotation["objects"]):
            name = name_of(found, objects)
            if doubt := self.doubt_about(index) or (name is None and "cannot be told from its like"):
                self.set_aside[index] = doubt
                continue
            self.named.append(AnnotatedObject(index, str(name), found, self.depth_error))
            if doubt := self._doubt_about_size(index, found):
                self.set_aside[index] = doubt
            else:
                self.measured.append(self.named[-1])

    @property
    def up(self) -> Array | None:
        """A unit vector against gravity, if the image shows it."""
        return None if self.annotation["up"] is None else np.array(self.annotation["up"])

    @property
    def camera(self) -> Camera | None:
        """For `size`."""
        given: Mapping[str, Any] | None = self.annotation["camera"]
        return Camera(**given).resized(*self.size) if given else None

    @functools.cached_property
    def depth(self) -> Array | None:
        """The measured depth in metres, with 0 for a hole. A run does not keep estimated depth."""
        if (depth := self._blobs.depth(self.picture)) is None:
            return None
        return np.asarray(Image.fromarray(depth).resize(self.size, Image.Resampling.NEAREST))

    def mask(self, index: int) -> Array:
        """The pixels of the object with this index; none if it was not segmented."""
        if index not in self._masks:
            given = self.annotation["objects"][index]["mask"]
            blank = np.zeros(self.size[::-1], bool)
            self._masks[index] = rle.decode(rle.resized(given, *self.size)) if given else blank
        return self._masks[index]

    def doubt_about(self, index: int) -> str:
        """Why a detection may not be one whole object of its label; empty if there is no such doubt."""
        objects = self.annotation["objects"]
        found = objects[index]
        if found["score"] is not None and found["score"] < self._min_score:
            return f"scores under --min-score {self._min_score:g}"
        if len(labels_of(found)) > 1:
            return "was found under several labels"
        if self.annotation["objects_left_out"]:
            return "may have twins among the detections past pipeline.max_objects"
        if not (found["mask"] and found["box"]):
            return "has no mask"
        # A detector may part an object at an edge of its own, or at something that stands in front of it.
        twins = [at for at, other in enumerate(objects) if at != index and other["label"] == found["label"]]
        if any(self._touching(index) & self._touching(twin) for twin in twins):
            return "may be one piece of an object that was found in several"
        return ""

    def _touching(self, index: int) -> set[int]:
        """The object itself and those that border on it in the picture, except a table under it."""
        if index not in self._neighbours:
            objects, window = self.annotation["objects"], self._window(index)
            around = ndimage.binary_dilation(self.mask(index)[window], iterations=2 * _OUTLINE_PX)
            near = {at for at in range(len(objects)) if (self.mask(at)[window] & around).any()}
            self._neighbours[index] = {at for at in near if not _holds(objects[at], objects[index])}
        return self._neighbours[index]

    def _window(self, index: int) -> tuple[slice, slice]:
        left, top, right, bottom = rle.bounds(self.mask(index))
        reach = 2 * _OUTLINE_PX
        return slice(max(0, top - reach), bottom + reach), slice(max(0, left - reach), right + reach)

    def _doubt_about_size(self, index: int, found: Found) -> str:
        if found["truncated"]:
            return "is cut by the frame"
        if found["box_3d"] is None:
            return "has no 3D box"
        if "little_depth" in found["size_caveats"]:
            return "has too little depth"
        if "unseen_foot" in found["size_caveats"]:
            return "may not reach the surface below it"
        if found["box_3d"]["degenerate"]:
            return "has a flat box"
        return "is partly hidden" if self._hidden_share(index) > _MOST_HIDDEN else ""

    def _hidden_share(self, index: int) -> float:
        """The share of the pixels just outside an object's mask that show something in front of it."""
        window = self._window(index)
        mask = self.mask(index)[window]
        outside = ndimage.distance_transform_edt(~mask)
        outline = (outside > 1) & (outside <= _OUTLINE_PX)
        if self.depth is None:
            in_front = self._nearer_objects(index, window)
        else:
            depth = self.depth[window]
            # Depth bleeds across a mask's edge, so the object's own depth is taken from further inside.
            core = ndimage.binary_erosion(mask, iterations=2) & (depth > 0)
            if not core.any() or len(depth) < 2:
                return 1.0
            pixels, nearest = ndimage.distance_transform_edt(~core, return_indices=True)
            # The floor before an object is nearer too, but it comes nearer by its slope and not in a step.
            slope = ndimage.median_filter(np.abs(np.gradient(depth, axis=0)), 5)
            in_front = (depth > 0) & (depth + slope * pixels < (1 - _STEP_IN_FRONT) * depth[tuple(nearest)])
        return float(in_front[outline].mean()) if outline.any() else 1.0

    def _nearer_objects(self, index: int, window: tuple[slice, slice]) -> Array:
        """The pixels of the other objects that may stand in front of this one."""
        objects = self.annotation["objects"]
        own, covered = objects[index], np.zeros_like(self.mask(index)[window])
        for other_index, other in enumerate(objects):
            is_nearer = other["box_3d"] is None or other["box_3d"]["distance"] < own["box_3d"]["distance"]
            if other is not own and is_nearer and not _holds(other, own):
                covered |= self.mask(other_index)[window]
        return covered


def _holds(outer: Found, inner: Found) -> bool:
    """As a table does a cup on it: the table touches it and may be the nearer one, yet hides nothing."""
    if outer["label"] == inner["label"] or not (outer["box"] and inner["box"]):
        return False
    (left, _, right, bottom), box = outer["box"], inner["box"]
    return bool(left <= box[0] and right >= box[2] and bottom >= box[3] and outer["area"] > 4 * inner["area"])
