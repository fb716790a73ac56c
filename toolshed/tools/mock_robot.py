"""A fake robot for training: its sensors show the sample, and every well-formed motion succeeds."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from toolshed.errors import ToolFault
from toolshed.geometry import Camera
from toolshed.images import camera_of, depth_of, load_image, to_rgb
from toolshed.sdk.base import tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._robot.base import IMAGE_FACTS, MOTION_FACTS, STORES_IMAGE, RobotBase
from toolshed.tools._robot.safety import picture_point, pose_numbers, space_point
from toolshed.tools._vision import checks
from toolshed.tools._vision.replies import CLOUD_VARIABLES, DEPTH_FACTS, DEPTH_VARIABLES, depth_result

GRASP_SECONDS, PLACE_SECONDS = 2.5, 1.8  # reported, not waited for


class MockRobotTool(RobotBase):
    """See through a robot's camera, and pick things up and put them down with its gripper.

    The sensors read `_mock_data`: `mock_image`, `mock_depth_map`, `mock_focal_length_px` and, optionally,
    `mock_point_cloud`. What it lacks comes from the episode's first image and the depth attached to it.
    """

    @tool_method(side_effects=False, stores=STORES_IMAGE, facts=IMAGE_FACTS)
    def capture_image(self, _mock_data: Any = None, _images: Any = None) -> ToolResult:
        with _sample_errors():
            return self._captured(_image(_mock_data or {}, _images))

    @tool_method(side_effects=False, stores=DEPTH_VARIABLES, facts=DEPTH_FACTS)
    def get_depth(self, _mock_data: Any = None, _images: Any = None) -> ToolResult:
        with _sample_errors():
            return self._depth(_mock_data or {}, _images, with_cloud=False)

    @tool_method(side_effects=False, stores=CLOUD_VARIABLES, facts=DEPTH_FACTS)
    def get_depth_with_pointcloud(self, _mock_data: Any = None, _images: Any = None) -> ToolResult:
        with _sample_errors():
            return self._depth(_mock_data or {}, _images, with_cloud=True)

    @tool_method(side_effects=False, stores=(), facts=MOTION_FACTS)
    def execute_grasp(self, grasp_pose: Any) -> ToolResult:
        pose_numbers("grasp_pose", grasp_pose)
        return self._moved("Grasp", True, GRASP_SECONDS)

    @tool_method(side_effects=False, stores=(), facts=MOTION_FACTS)
    def place_object_at_2d_location(self, placement_point_2d: checks.Numbers) -> ToolResult:
        picture_point(placement_point_2d)
        return self._moved("Placement", True, PLACE_SECONDS)

    @tool_method(side_effects=False, stores=(), facts=MOTION_FACTS)
    def place_object_at_3d_location(self, placement_point_3d: checks.Numbers) -> ToolResult:
        space_point(placement_point_3d)
        return self._moved("Placement", True, PLACE_SECONDS)

    def _depth(self, data: Mapping[str, Any], images: Any, with_cloud: bool) -> ToolResult:
        cloud = data.get("mock_point_cloud") if with_cloud else None
        if data.get("mock_depth_map") is not None:
            depth = np.asarray(data["mock_depth_map"], dtype=np.float32)
            if depth.ndim == 1:  # as a parquet column holds it
                depth = depth.reshape(int(data["image_height"]), int(data["image_width"]))
            height, width = depth.shape
            camera = Camera.centred(data["mock_focal_length_px"], width, height)
        else:
            image = _image(data, images)
            own_depth, own_camera = depth_of(image), camera_of(image)
            if own_depth is None or own_camera is None:
                return ToolResult(text="The robot's camera measures no depth here.", outcome="no_result")
            depth, camera = own_depth, own_camera
        points = None if cloud is None else np.asarray(cloud, dtype=np.float32).reshape(-1, 3)
        return depth_result(self, depth, camera, with_cloud=with_cloud, cloud=points)


def _image(data: Mapping[str, Any], images: Any) -> Image.Image:
    image = data.get("mock_image")
    if image is None:
        if not images:
            raise ValueError("it has no mock_image, and the episode has no image")
        image = images[0]
    if isinstance(image, bytes):
        return load_image(image)
    return to_rgb(image if isinstance(image, Image.Image) else Image.fromarray(np.asarray(image, np.uint8)))


@contextlib.contextmanager
def _sample_errors() -> Iterator[None]:
    """A broken sample is no mistake of the model's, so it must not be scored."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ToolFault(
            f"The mock robot cannot use the sample's _mock_data ({type(error).__name__}: {error}). Give "
            "mock_image (an image, an array or a file's bytes), mock_depth_map and mock_focal_length_px."
        ) from None
