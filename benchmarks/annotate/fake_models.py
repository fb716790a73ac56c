"""Fakes with no weights whose results are as large as the real models'. They always draw their pictures."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from PIL import Image

from toolshed import BaseTool, ToolResult, tool_method
from toolshed.geometry import Camera
from toolshed.tools._vision.replies import depth_result


def fake_tools(objects: int) -> dict[str, Any]:
    """A tool set that finds this many objects in every image, and measures them with the real box tool."""
    fakes = {"detector": FakeDetector, "sam2": FakeSegmenter, "depth_estimator": FakeDepth}
    tools: dict[str, Any] = {
        name: {"import_path": f"{__name__}:{fake.__name__}", "timeout": 600} for name, fake in fakes.items()
    }
    tools["detector"]["args"] = {"objects": objects}
    return tools | {"bounding_box": {"timeout": 600}}


class FakeDetector(BaseTool):
    """Find a grid of boxes."""

    def __init__(self, objects: int) -> None:
        super().__init__()
        self._objects = objects

    def get_name(self) -> str:
        return "detector"

    @tool_method(pure=True, stores=())
    def detect_boxes(self, image: Image.Image) -> ToolResult:
        """Find boxes.

        Args:
            image: The image.
        """
        side = math.ceil(math.sqrt(self._objects))
        cells = [divmod(number, side) for number in range(self._objects)]
        boxes = [np.add([x, y, x, y], [0.1, 0.1, 0.9, 0.9]) / side for y, x in cells]
        return ToolResult([{"label": "box", "score": 0.9, "box": box.tolist()} for box in boxes], image=image)


class FakeSegmenter(BaseTool):
    """Fill a box."""

    def get_name(self) -> str:
        return "sam2"

    @tool_method(pure=True, stores=("segmentation_mask",))
    def segment_from_box(self, image: Image.Image, box: list[float]) -> ToolResult:
        """Segment.

        Args:
            image: The image.
            box: Its corners.
        """
        left, top, right, bottom = np.multiply(box, image.size * 2).astype(int)
        mask = np.zeros(image.size[::-1], bool)
        mask[top:bottom, left:right] = True
        return ToolResult(
            {"mask": mask}, text="Segmented.", image=image, variables={"segmentation_mask": mask}
        )


class FakeDepth(BaseTool):
    """See a floor."""

    def get_name(self) -> str:
        return "depth_estimator"

    @tool_method(pure=True, stores=("depth_map", "focal_length_px", "point_cloud"))
    def estimate_depth_with_pointcloud(self, image: Image.Image) -> ToolResult:
        """Get depth.

        Args:
            image: The image.
        """
        rows = 1 / np.linspace(0.2, 1, image.height, dtype=np.float32)
        depth = np.repeat(rows[:, None], image.width, axis=1)
        camera = Camera.from_field_of_view(60, *image.size)
        return depth_result(self, depth, camera, with_cloud=True, focal_source="field_of_view")
