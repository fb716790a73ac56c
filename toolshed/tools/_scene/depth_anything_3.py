"""The feed-forward back end: Depth Anything 3 gives every view's pose, camera and depth in one pass."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import numpy as np
from PIL import Image

from toolshed.errors import BadCall, StartError, ToolFault
from toolshed.geometry import Array, Camera, valid_depth
from toolshed.tools._scene.views import Joined, View, agree, groups_of
from toolshed.tools._vision.models import model_folder, model_version, pick_device

DEFAULT_MODEL = "depth-anything/DA3NESTED-GIANT-LARGE-1.1"


class DepthAnything3:
    def __init__(self, model_id: str, device: str | None) -> None:
        try:
            from depth_anything_3 import api  # type: ignore[import-not-found]
        except ModuleNotFoundError as error:
            raise StartError(
                f"The scene tool's backend depth_anything_3 needs an environment of its own ({error}). "
                "Build it with: toolshed env create scene tools=views_gpu"
            ) from error
        self._model = (
            api.DepthAnything3.from_pretrained(model_folder(model_id)).to(pick_device(device)).eval()
        )
        self.version = model_version(model_id)

    def join(self, views: list[View]) -> Joined:
        """The model gives a pose to any image at all, so only views that then agree count as joined."""
        shapes = [view.image.width / view.image.height for view in views]
        if max(shapes) > 1.01 * min(shapes):  # the model would crop them
            raise BadCall("These images differ in shape. Name images that are all upright, or all wide.")
        prediction = self._model.inference([view.image.resize(views[0].image.size) for view in views])
        depths = [
            _resized(depth, view.image.size) for view, depth in zip(views, prediction.depth, strict=True)
        ]
        scale = self._scale(views, depths, prediction)
        to_cameras = np.tile(np.eye(4), (len(views), 1, 1))
        to_cameras[:, :3] = prediction.extrinsics[:, :3]
        to_cameras[:, :3, 3] *= scale
        poses = to_cameras[0] @ np.linalg.inv(to_cameras)  # the model's world may be any one of the cameras
        height, width = prediction.depth.shape[1:]
        placed = []
        for view, depth, matrix in zip(views, depths, prediction.intrinsics, strict=True):
            if view.focal_source != "calibration":
                # The model counts from the image's corner, and Camera from the first pixel's centre.
                cx, cy = matrix[:2, 2] - 0.5
                camera = Camera(matrix[0, 0], matrix[1, 1], cx, cy, width, height)
                view = dataclasses.replace(
                    view, camera=camera.resized(*view.image.size), focal_source="model"
                )
            if view.depth is None:
                view = dataclasses.replace(view, depth=depth * np.float32(scale), depth_source="estimated")
            placed.append(view)
        pairs = [
            (a, b)
            for a, b in itertools.combinations(range(len(views)), 2)
            if agree(placed[a], placed[b], np.linalg.inv(poses[b]) @ poses[a])
        ]
        groups = groups_of(len(views), pairs)
        return Joined(groups, placed, poses if len(groups) == 1 else None)

    def _scale(self, views: list[View], depths: list[Array], prediction: Any) -> float:
        """The metres in one unit of the model's. Measured depth wins over the model's own scale."""
        ratios = [
            np.median(view.depth[known] / depth[known])
            for view, depth in zip(views, depths, strict=True)
            if view.depth is not None and (known := valid_depth(view.depth) & valid_depth(depth)).any()
        ]
        if prediction.extrinsics is None or not (ratios or prediction.is_metric):
            raise ToolFault(
                f"{self.version} gives no poses in metres. Set scene's model_id to {DEFAULT_MODEL}."
            )
        return float(np.median(ratios)) if ratios else 1.0


def _resized(depth: Array, size: tuple[int, int]) -> Array:
    return np.asarray(Image.fromarray(depth.astype(np.float32)).resize(size, Image.Resampling.NEAREST))
