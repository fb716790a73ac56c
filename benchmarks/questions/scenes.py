"""Simulator scenes as a folder of RGB-D photos, and a detector that finds their objects without the truth."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from toolshed import BaseTool, ToolResult, tool_method
from toolshed.geometry import cloud_from_depth
from toolshed.geometry.planes import find_support
from toolshed.images import camera_of, depth_of
from toolshed.sim.layout import COLOURS, random_layout
from toolshed.sim.scene import Scene, observe
from toolshed.sim.sensor import Sensor
from toolshed.sim.world import SIZE, World

_ABOVE_TABLE_M = 0.006
_STEP_M = 0.012  # between neighbouring pixels: a larger step in depth parts two objects
_LEAST_PX, _SURE_PX = 60, 400


def scene_of(seed: int) -> Scene:
    """The simulator gives each object its own colour, so at odd seeds one or two take the first one's.

    Otherwise every count would be 1, and no name could be ambiguous.
    """
    layout = random_layout(seed)
    twins = (1 + seed // 2 % 2) * (seed % 2)
    first, others = layout.objects[0], layout.objects[1:]
    repainted = [dataclasses.replace(one, colour=first.colour) for one in others[:twins]]
    world = World(dataclasses.replace(layout, objects=(first, *repainted, *others[twins:])), SIZE)
    with contextlib.closing(Sensor(world)) as sensor:
        return observe(world, sensor)


def write_photo(scene: Scene, seed: int, folder: Path, depth_noise: float) -> None:
    """The picture, its depth in whole millimetres and its camera. The noise is the simulator's own kind."""
    noise = depth_noise * scene.depth**2 * np.random.default_rng(seed).standard_normal(scene.depth.shape)
    millimetres = np.nan_to_num(1000 * (scene.depth + noise)).round()
    folder.mkdir(parents=True, exist_ok=True)
    scene.image.save(folder / f"{seed}.png")
    stored = np.where((millimetres > 0) & (millimetres < 65535), millimetres, 0).astype(np.uint16)
    Image.fromarray(stored).save(folder / f"{seed}.depth.png")
    camera = dataclasses.asdict(scene.camera) | {"depth_unit": "mm"}
    (folder / f"{seed}.camera.json").write_text(json.dumps(camera))


def blobs_of(image: Image.Image) -> list[tuple[str, np.ndarray]]:
    """The colour and the pixels of each connected patch of one colour that rises from the table."""
    depth, camera = depth_of(image), camera_of(image)
    cloud = cloud_from_depth(ndimage.median_filter(depth, 3), camera)
    heights, smooth = np.zeros((2, depth.size))
    heights[cloud.pixels], smooth[cloud.pixels] = find_support(cloud).height(cloud), cloud[:, 2]
    heights, smooth = heights.reshape(depth.shape), smooth.reshape(depth.shape)
    is_even = ndimage.morphological_gradient(smooth, 3) < _STEP_M
    palette = np.array(list(COLOURS.values()))
    nearest = (np.asarray(image) @ (palette / np.linalg.norm(palette, axis=1, keepdims=True)).T).argmax(-1)
    found = []
    for number, colour in enumerate(COLOURS):
        patches, count = ndimage.label(
            (nearest == number) & (heights > _ABOVE_TABLE_M) & (smooth < 1) & is_even
        )
        sizes = np.bincount(patches.ravel())
        masks = [patches == patch for patch in range(1, count + 1) if sizes[patch] >= _LEAST_PX]
        found += [(colour, ndimage.binary_dilation(mask)) for mask in masks]
    return found


class ColourDetector(BaseTool):
    """Find the objects on a table by their height above it, and name them by their colour."""

    def get_name(self) -> str:
        return "detector"

    @tool_method(pure=True, stores=())
    def detect_boxes(self, image: Image.Image) -> ToolResult:
        """Find every object. A small patch scores low, since it may be a piece of a hidden one.

        Args:
            image: A photo with its measured depth.
        """
        found = [
            {
                "label": f"{colour} object",
                "score": min(1.0, mask.sum() / (2 * _SURE_PX)),
                "box": np.divide(Image.fromarray(mask).getbbox(), image.size * 2).tolist(),
            }
            for colour, mask in blobs_of(image)
        ]
        return ToolResult(found, outcome="ok" if found else "no_result")


class ColourSegmenter(BaseTool):
    """A quick stand-in for SAM 2: the detector's own patch. The benchmark's figures use the real SAM 2."""

    _last: tuple[bytes, list[tuple[str, np.ndarray]]] = (b"", [])

    def get_name(self) -> str:
        return "sam2"

    @tool_method(pure=True, stores=("segmentation_mask",))
    def segment_from_box(self, image: Image.Image, box: list[float]) -> ToolResult:
        """Give the patch whose box is nearest to this one.

        Args:
            image: A photo with its measured depth.
            box: Its corners.
        """
        if self._last[0] != image.tobytes():
            self._last = image.tobytes(), blobs_of(image)
        wanted = np.multiply(box, image.size * 2)
        masks = (mask for _, mask in self._last[1])
        mask = min(masks, key=lambda mask: np.abs(Image.fromarray(mask).getbbox() - wanted).sum())
        return ToolResult({"mask": mask}, text="Segmented.", variables={"segmentation_mask": mask})
