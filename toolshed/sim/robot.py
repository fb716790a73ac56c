"""The simulated robot as a tool with sessions: each episode has a scene of its own."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

from toolshed.errors import ConfigError
from toolshed.sdk.base import tool_method
from toolshed.sim.hand import Motion
from toolshed.sim.shapes import Array
from toolshed.sim.simulator import Simulator
from toolshed.sim.world import SIZE
from toolshed.tool_result import ToolResult
from toolshed.tools._robot.base import IMAGE_FACTS, MOTION_FACTS, STORES_IMAGE, RobotBase
from toolshed.tools._robot.safety import picture_point, rigid_pose, space_point
from toolshed.tools._vision import checks
from toolshed.tools._vision.replies import CLOUD_VARIABLES, DEPTH_FACTS, DEPTH_VARIABLES, depth_result

#: The entry of an episode's context, and so of a row's `extra_info`, that chooses the scene.
SCENE_SEED = "scene_seed"


@dataclasses.dataclass
class _Session:
    simulator: Simulator
    first_poses: list[Array]
    motions: int = 0


class SimulatedRobot(RobotBase):
    """See through a robot's camera, and pick things up and put them down with its gripper.

    A model sees the same functions as those of `RobotToolWith3dPlacement`.

    Args:
        scene_seed: The scene of an episode whose context names none, as in a chat.
        size: The pictures' width and height.
        depth_noise: The depth's standard deviation at 1 m, in metres.
    """

    def __init__(
        self,
        scene_seed: int | None = None,
        size: tuple[int, int] = SIZE,
        depth_noise: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._scene_seed, self._size, self._depth_noise = scene_seed, size, depth_noise
        # A machine that cannot render, or a wrong setting, shows now and not in the first episode.
        Simulator(scene_seed or 0, size, depth_noise).close()

    def open_session(self, context: Mapping[str, Any]) -> _Session:
        seed = context.get(SCENE_SEED, self._scene_seed)
        if (
            isinstance(seed, bool) or not str(seed).removesuffix(".0").isdecimal()
        ):  # tables also give 7.0, "7"
            raise ConfigError(
                f"The episode's {SCENE_SEED} is {seed!r}. Put a whole number from 0 up under that name in "
                f"the row's extra_info or the episode's context, or set the tool's args.{SCENE_SEED}."
            )
        simulator = Simulator(int(str(seed).removesuffix(".0")), self._size, self._depth_noise)
        return _Session(simulator, simulator.poses())

    def close_session(self, session: _Session) -> dict[str, Any]:
        """What the physics says at the end. Positions are in metres, in the table's frame."""
        simulator = session.simulator
        try:
            names, held = simulator.names(), simulator.held()
            ends = zip(names, session.first_poses, simulator.poses(), simulator.supports(), strict=True)
            objects = {
                name: {
                    "position": last[:3, 3].round(4).tolist(),
                    "moved": round(math.dist(first[:3, 3], last[:3, 3]), 4),
                    "rests_on": supports,
                }
                for name, first, last, supports in ends
            }
        finally:
            simulator.close()
        return {"held": None if held is None else names[held], "motions": session.motions, "objects": objects}

    @tool_method(stores=STORES_IMAGE, facts=IMAGE_FACTS)
    def capture_image(self, _session: Any = None) -> ToolResult:
        return self._captured(_session.simulator.image())

    @tool_method(stores=DEPTH_VARIABLES, facts=DEPTH_FACTS)
    def get_depth(self, _session: Any = None) -> ToolResult:
        return depth_result(self, *_session.simulator.depth(), with_cloud=False)

    @tool_method(stores=CLOUD_VARIABLES, facts=DEPTH_FACTS)
    def get_depth_with_pointcloud(self, _session: Any = None) -> ToolResult:
        return depth_result(self, *_session.simulator.depth(), with_cloud=True)

    @tool_method(stores=STORES_IMAGE, facts=MOTION_FACTS)
    def execute_grasp(self, grasp_pose: Any, _session: Any = None) -> ToolResult:
        pose = rigid_pose("grasp_pose", grasp_pose)
        return self._move("Grasp", _session, lambda simulator: simulator.grasp(pose))

    @tool_method(stores=STORES_IMAGE, facts=MOTION_FACTS)
    def place_object_at_2d_location(
        self, placement_point_2d: checks.Numbers, _session: Any = None
    ) -> ToolResult:
        point = picture_point(placement_point_2d)
        return self._move("Placement", _session, lambda simulator: simulator.place_in_picture(*point))

    @tool_method(stores=STORES_IMAGE, facts=MOTION_FACTS)
    def place_object_at_3d_location(
        self, placement_point_3d: checks.Numbers, _session: Any = None
    ) -> ToolResult:
        point = space_point(placement_point_3d)
        return self._move("Placement", _session, lambda simulator: simulator.place(point))

    def _move(self, what: str, session: _Session, motion: Callable[[Simulator], Motion]) -> ToolResult:
        started = session.simulator.time()  # not the clock's, so that the same motion gives the same reply
        done = motion(session.simulator)
        session.motions += 1
        took = round(session.simulator.time() - started, 3)
        return self._moved(what, done.success, took, session.simulator.image(), done.message)
