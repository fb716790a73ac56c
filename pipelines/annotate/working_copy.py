"""The scaled-down copy of a photo that the tools work on, and the photo's own entry in the results.

The models see about a megapixel whatever they are given, so a larger copy gains nothing. At 24 megapixels
one point cloud would take 384 MB, and each mask 24 MB.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from PIL import Image

from toolshed.geometry import Camera
from toolshed.images import attach_camera, attach_depth, camera_of, depth_of, exif_focal_length
from toolshed.records.annotations import completed
from toolshed.records.shapes import ImageRef
from toolshed.tools._vision.replies import rounded

from . import rle
from .inputs import LoadedPhoto
from .objects import ImageAnnotations, View
from .overlay import draw_overlay


class WorkingCopy:
    """A photo of at most `most_pixels`, with its depth and camera. It keeps none of the original's pixels."""

    def __init__(self, photo: LoadedPhoto, most_pixels: int) -> None:
        self.image = _scaled_down(photo.image, most_pixels)
        self._size, self._camera = photo.image.size, camera_of(photo.image)
        self._focal_source = "published" if photo.is_nominal else "calibration" if self._camera else None
        self._camera_from, self._warnings = photo.camera_from, list(photo.warnings)
        self._notes = list(photo.notes)

    def output(self, found: ImageAnnotations, store: Callable[[Image.Image], ImageRef]) -> dict[str, Any]:
        """The record's `output`, with masks and camera at the original's size. `store` keeps the overlay."""
        view = found.view or View()
        depth = view.depth_source or ("estimated" if depth_of(self.image) is None else "measured")
        camera, focal_source = self._camera_and_source(found.view)
        output = completed(
            {
                "only_2d": found.view is None,
                "depth": depth if found.view else None,
                "camera": asdict(camera) if camera else None,
                "camera_from": self._camera_from,
                "focal_source": focal_source,
                "up": rounded(view.up, 6) if view.up else None,
                "up_source": view.up_source,
                "warnings": self._warnings,
                "notes": self._notes,
                "objects_left_out": found.left_out,
                "overlay": None,
                "objects": found.objects,
            }
        )
        output["overlay"] = store(draw_overlay(self.image, output))
        for one in output["objects"]:
            if one["mask"] and self.image.size != self._size:
                one["mask"] = rle.resized(one["mask"], *self._size)
                one["area"] = rle.area(rle.runs(one["mask"]))
        return output

    def _camera_and_source(self, view: View | None) -> tuple[Camera | None, str | None]:
        """The camera that the sizes were measured with, or else what the photo's files say."""
        if view is not None and view.camera is None:  # a user's own tools need not say
            return None, view.focal_source
        if view is not None and view.camera is not None and view.camera != camera_of(self.image):
            return view.camera.resized(*self._size), view.focal_source
        if self._camera is None and (focal := exif_focal_length(self.image)):
            return Camera.centred(focal, *self.image.size).resized(*self._size), "exif"
        return self._camera, self._focal_source


def _scaled_down(image: Image.Image, most_pixels: int) -> Image.Image:
    scale = math.sqrt(most_pixels / (image.width * image.height))
    if scale >= 1:
        return image
    size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
    small = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    small.info = {key: value for key, value in image.info.items() if key not in ("depth", "camera")}
    if (camera := camera_of(image)) is None:
        return small
    camera, depth = camera.resized(*size), depth_of(image)
    return attach_camera(small, camera) if depth is None else attach_depth(small, depth, camera)
