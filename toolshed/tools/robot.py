"""A robot arm and its camera, behind an HTTP API. `python -m toolshed.sim` serves a simulated one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from toolshed._util.home import home
from toolshed._util.operational import Operational
from toolshed._util.settings import parse_settings
from toolshed.errors import BadCall
from toolshed.geometry import Array, valid_depth
from toolshed.grasping.gripper import Gripper, transform
from toolshed.sdk.base import tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._robot.api import DEFAULT_URL, RobotApi, seconds
from toolshed.tools._robot.base import IMAGE_FACTS, MOTION_FACTS, STORES_IMAGE, RobotBase
from toolshed.tools._robot.safety import MotionLock, Workspace, picture_point, rigid_pose, space_point
from toolshed.tools._vision import checks
from toolshed.tools._vision.replies import CLOUD_VARIABLES, DEPTH_FACTS, DEPTH_VARIABLES, depth_result

_AROUND_CAMERA = {"min": (-3, -3, -3), "max": (3, 3, 3)}  # catches millimetres, and little else


class RobotTool(RobotBase):
    """See through a robot's camera, and pick things up and put them down with its gripper.

    Args:
        robot_api_url: Where the robot's API is served.
        workspace: `min` and `max` corners, in metres, of the box that the gripper must stay in. They are
            in the camera frame, or in another if `camera_pose` (4×4) gives the camera's pose in it.
        gripper: Sizes that differ from the Franka hand's; see `toolshed.grasping.gripper.Gripper`.
        token: Sent as a bearer token. By default the variable TOOLSHED_ROBOT_TOKEN, if it is set.
        read_timeout: Seconds to connect, and to read a sensor.
        motion_timeout: Seconds for a motion.
    """

    exclusive = True

    def __init__(
        self,
        robot_api_url: str = DEFAULT_URL,
        workspace: Mapping[str, Any] | None = None,
        gripper: Mapping[str, float] | None = None,
        token: str | None = None,
        read_timeout: Operational[float] = 10.0,
        motion_timeout: Operational[float] = 60.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._api = RobotApi(robot_api_url, token, read_timeout)
        self._has_workspace = workspace is not None
        self._workspace = parse_settings(
            Workspace, _AROUND_CAMERA if workspace is None else workspace, "workspace"
        )
        self._gripper = parse_settings(Gripper, gripper, "gripper")
        self._motion_timeout = seconds("motion_timeout", motion_timeout)
        self._lock = MotionLock(home() / "locks", self._api.url, self._motion_timeout)

    @tool_method(side_effects=False, stores=STORES_IMAGE, facts=IMAGE_FACTS)
    def capture_image(self) -> ToolResult:
        return self._captured(self._api.image())

    @tool_method(side_effects=False, stores=DEPTH_VARIABLES, facts=DEPTH_FACTS)
    def get_depth(self) -> ToolResult:
        return depth_result(self, *self._api.depth(), with_cloud=False)

    @tool_method(side_effects=False, stores=CLOUD_VARIABLES, facts=DEPTH_FACTS)
    def get_depth_with_pointcloud(self) -> ToolResult:
        return depth_result(self, *self._api.depth(), with_cloud=True)

    @tool_method(stores=STORES_IMAGE, facts=MOTION_FACTS)
    def execute_grasp(self, grasp_pose: Any) -> ToolResult:
        pose = rigid_pose("grasp_pose", grasp_pose)
        self._workspace.check("The hand", pose[:3, 3])
        self._workspace.check("The finger tips", transform(pose, np.array([0, 0, self._gripper.reach])))
        return self._move("Grasp", "execute_grasp", grasp_pose=pose)

    @tool_method(stores=STORES_IMAGE, facts=MOTION_FACTS)
    def place_object_at_2d_location(self, placement_point_2d: checks.Numbers) -> ToolResult:
        point = picture_point(placement_point_2d)
        if self._has_workspace:
            self._workspace.check("The object", self._surface_at(point))
        return self._move("Placement", "place_object_at_2d_location", placement_point_2d=point)

    def place_object_at_3d_location(self, placement_point_3d: checks.Numbers) -> ToolResult:
        point = space_point(placement_point_3d)
        self._workspace.check("The object", point)
        return self._move("Placement", "place_object_at_3d_location", placement_point_3d=point)

    def _surface_at(self, point: Array) -> Array:
        depth, camera = self._api.depth()
        column, row = checks.to_pixels(point, camera.size)
        near = depth[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3]
        if not valid_depth(near).any():
            raise BadCall("The camera measures no depth at that point. Nothing moved. Choose another point.")
        return camera.back_project((column, row), np.median(near[valid_depth(near)]))

    def _move(self, what: str, route: str, **body: Array) -> ToolResult:
        with self._lock.motion():
            reply = self._api.move(route, {key: body[key].tolist() for key in body}, self._motion_timeout)
        return self._moved(what, **reply)


class RobotToolWith3dPlacement(RobotTool):
    """See through a robot's camera, and pick things up and put them down with its gripper.

    It also offers models `place_object_at_3d_location`, as the mock robot does.
    """

    @tool_method(stores=STORES_IMAGE, facts=MOTION_FACTS)
    def place_object_at_3d_location(self, placement_point_3d: checks.Numbers) -> ToolResult:
        return super().place_object_at_3d_location(placement_point_3d)
