"""The functions and replies that the real and the mock robot share, so that they read alike to a model."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from PIL import Image

from toolshed.sdk.base import BaseTool
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks
from toolshed.tools._vision.replies import stored

STORES_IMAGE = ("captured_image",)
IMAGE_FACTS = ("width", "height")
MOTION_FACTS = ("success", "status", "execution_time_s", "message")


class RobotBase(BaseTool):
    """Subclasses inherit these docstrings, and with them their schemas."""

    def get_name(self) -> str:
        return "robot"

    @abstractmethod
    def capture_image(self) -> ToolResult:
        """Take a picture with the robot's camera.

        [[if:text]]Gives the picture's size.[[/if:text]]
        [[if:image]]Returns the picture.[[/if:image]]
        [[if:vars]]Stores it as $captured_image.[[/if:vars]]
        """

    @abstractmethod
    def get_depth(self) -> ToolResult:
        """Measure the depth of each pixel with the robot's camera, in metres.

        [[if:text]]Gives the size, the focal length and the least, greatest and mean depth.[[/if:text]]
        [[if:image]]Returns the depth in colour, from blue (near) to red (far).[[/if:image]]
        [[if:vars]]Stores $depth_map (height x width) and $focal_length_px.[[/if:vars]]
        """

    @abstractmethod
    def get_depth_with_pointcloud(self) -> ToolResult:
        """Measure each pixel's 3D point with the robot's camera, in metres: x right, y down, z forward.

        [[if:text]]Gives the size, the number of points and their least, greatest and mean z.[[/if:text]]
        [[if:image]]Returns the depth in colour, from blue (near) to red (far).[[/if:image]]
        [[if:vars]]Stores $depth_map, $focal_length_px and $point_cloud (N x 3).[[/if:vars]]
        """

    @abstractmethod
    def execute_grasp(self, grasp_pose: Any) -> ToolResult:
        """Move the gripper to a pose, close it and lift the object.

        [[if:text]]Says whether the grasp succeeded.[[/if:text]]
        [[if:image]]Returns the camera's picture afterwards, if the robot sends one.[[/if:image]]
        [[if:vars]]Stores that picture as $captured_image.[[/if:vars]]

        Args:
            grasp_pose: The gripper's 4x4 pose in the camera frame, such as $grasp_pose.
        """

    @abstractmethod
    def place_object_at_2d_location(self, placement_point_2d: checks.Numbers) -> ToolResult:
        """Put the held object down on the surface that shows at a point of the camera's picture.

        [[if:text]]Says whether the placement succeeded.[[/if:text]]
        [[if:image]]Returns the camera's picture afterwards, if the robot sends one.[[/if:image]]
        [[if:vars]]Stores that picture as $captured_image.[[/if:vars]]

        Args:
            placement_point_2d: [x, y] in fractions of the picture, from 0 to 1.
        """

    @abstractmethod
    def place_object_at_3d_location(self, placement_point_3d: checks.Numbers) -> ToolResult:
        """Put the held object down at a 3D point.

        [[if:text]]Says whether the placement succeeded.[[/if:text]]
        [[if:image]]Returns the camera's picture afterwards, if the robot sends one.[[/if:image]]
        [[if:vars]]Stores that picture as $captured_image.[[/if:vars]]

        Args:
            placement_point_3d: [x, y, z] in metres, in the camera frame.
        """

    def _captured(self, image: Image.Image) -> ToolResult:
        variables = {"captured_image": image}
        return ToolResult(
            {"image_shape": image.size, "image": image},
            text=f"Captured a {image.width}x{image.height} image.{stored(self, variables)}",
            image=image,
            variables=variables,
            facts={"width": image.width, "height": image.height},
        )

    def _moved(
        self,
        what: str,
        success: bool,
        execution_time_s: float,
        image: Image.Image | None = None,
        message: str = "",
    ) -> ToolResult:
        """A failed motion is an answer like any other: the model may look again and retry."""
        status, variables = "succeeded" if success else "failed", {"captured_image": image} if image else {}
        value = {"success": success, "execution_time_s": execution_time_s}
        reason = "" if success or not message else f" {message}"
        return ToolResult(
            value | {"image": image},
            text=f"{what} execution {status}.{reason}{stored(self, variables)}",
            image=image,
            variables=variables,
            facts=value | {"status": status, "message": message},
        )
