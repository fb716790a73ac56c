"""`depth_estimator`'s functions, answered by a robot's depth camera."""

from __future__ import annotations

from typing import Any

from PIL import Image

from toolshed._util.operational import Operational
from toolshed.errors import BadCall, InputError
from toolshed.images import attach_depth
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._robot.api import DEFAULT_URL, RobotApi
from toolshed.tools._vision import checks
from toolshed.tools._vision.replies import CLOUD_VARIABLES, DEPTH_FACTS, DEPTH_VARIABLES, depth_result


class DepthEstimatorTool(BaseTool):
    """Measure how far away each pixel of the robot camera's picture is, in metres.

    Args:
        robot_api_url: Where the robot's API is served.
        token: Sent as a bearer token. By default the variable TOOLSHED_ROBOT_TOKEN, if it is set.
        read_timeout: Seconds to connect, and to read the sensor.
    """

    def __init__(
        self,
        robot_api_url: str = DEFAULT_URL,
        token: str | None = None,
        read_timeout: Operational[float] = 10.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._api = RobotApi(robot_api_url, token, read_timeout)

    def get_name(self) -> str:
        return "real_depth_estimator"

    @tool_method(side_effects=False, stores=DEPTH_VARIABLES, facts=DEPTH_FACTS)
    def estimate_depth(self, image: Image.Image) -> ToolResult:
        """Get the depth in metres that the robot's camera measures now, and its focal length.

        [[if:text]]Gives the size, the focal length and the least, greatest and mean depth.[[/if:text]]
        [[if:image]]Returns the depth in colour, from blue (near) to red (far).[[/if:image]]
        [[if:vars]]Stores $depth_map (height x width) and $focal_length_px.[[/if:vars]]

        Args:
            image: The camera's latest picture. The depth is scaled to its size.
        """
        return self._measure(image, with_cloud=False)

    @tool_method(side_effects=False, stores=CLOUD_VARIABLES, facts=DEPTH_FACTS)
    def estimate_depth_with_pointcloud(self, image: Image.Image) -> ToolResult:
        """Get the 3D points that the robot's camera measures now, in metres: x right, y down, z forward.

        [[if:text]]Gives the size, the number of points and their least, greatest and mean z.[[/if:text]]
        [[if:image]]Returns the depth in colour, from blue (near) to red (far).[[/if:image]]
        [[if:vars]]Stores $depth_map, $focal_length_px and $point_cloud (N x 3).[[/if:vars]]

        Args:
            image: The camera's latest picture. The depth is scaled to its size.
        """
        return self._measure(image, with_cloud=True)

    def _measure(self, image: Image.Image, with_cloud: bool) -> ToolResult:
        image = checks.photo(image)
        depth, camera = self._api.depth()
        try:
            measured = attach_depth(image, depth, camera).info
        except InputError:
            raise BadCall(
                f"The image is {image.width}x{image.height}, but the robot's camera is "
                f"{camera.width}x{camera.height}. Send a whole picture from that camera."
            ) from None
        return depth_result(self, measured["depth"], measured["camera"], with_cloud=with_cloud)
