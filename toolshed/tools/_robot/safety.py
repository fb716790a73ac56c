"""What stands between a model's numbers and a moving arm."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from toolshed.errors import BadCall, ConfigError, ToolFault, unknown
from toolshed.geometry import Array
from toolshed.grasping.gripper import transform
from toolshed.tools._robot.api import ReplyLost
from toolshed.tools._vision import checks

_POSE = "a 4x4 pose in the camera frame, such as '$grasp_pose'"


def picture_point(value: Any) -> Array:
    name = "placement_point_2d"
    point = checks.numbers(name, value, (-1, 2), "one [x, y] in fractions of the image, from 0 to 1")
    if len(point) > 1:
        raise BadCall(f"{name} has {len(point)} points. Send one [x, y].")
    return np.asarray(checks.fractions(name, point)[0])


def space_point(value: Any) -> Array:
    return checks.numbers("placement_point_3d", value, (3,), "[x, y, z] in metres, in the camera frame")


def pose_numbers(name: str, value: Any) -> Array:
    """4×4 finite numbers, from nested or flat lists or their JSON text."""
    given = checks.array(name, value, _POSE)
    return checks.numbers(name, given.reshape(4, 4) if given.shape == (16,) else given, (4, 4), _POSE)


def rigid_pose(name: str, value: Any) -> Array:
    """As `pose_numbers`, and they must be a rotation and a translation."""
    pose = pose_numbers(name, value)
    if not np.allclose(pose[3], (0, 0, 0, 1), atol=1e-3):
        raise BadCall(f"The last row of {name} must be [0, 0, 0, 1], with the position in the last column.")
    turn = pose[:3, :3]
    if np.abs(turn).max() > 2 or np.abs(turn.T @ turn - np.eye(3)).max() > 0.02 or np.linalg.det(turn) < 0:
        raise BadCall(f"The top left 3x3 of {name} is not a rotation. Send {_POSE}.")
    left, _, right = np.linalg.svd(turn)  # takes out the rounding of a pose that was copied as text
    exact = np.eye(4)
    exact[:3, :3], exact[:3, 3] = left @ right, pose[:3, 3]
    return exact


class Workspace:
    """A box, from `min` to `max` in metres. `camera_pose` is the camera's pose in the box's frame."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        if not isinstance(settings, Mapping):
            raise ConfigError("Write the workspace as {min: [x, y, z], max: [x, y, z]}, in metres.")
        keys = ("min", "max", "camera_pose")
        for key in settings:
            if key not in keys:
                raise ConfigError(unknown("workspace key", key, keys))
        try:
            self._low, self._high = (
                checks.numbers(f"workspace.{key}", settings.get(key), (3,), "[x, y, z] in metres")
                for key in ("min", "max")
            )
            self._camera = rigid_pose("workspace.camera_pose", settings.get("camera_pose", np.eye(4)))
        except BadCall as error:
            raise ConfigError(str(error)) from None
        if np.any(self._low >= self._high):
            raise ConfigError("workspace.min must be below workspace.max on each axis.")

    def check(self, what: str, point: Array) -> None:
        """Refuse a point, given in the camera frame, that lies outside."""
        inside = transform(self._camera, point)
        if not np.all((self._low <= inside) & (inside <= self._high)):
            raise BadCall(
                f"{what} would be at {_shown(inside)}, outside the robot's workspace, which runs from "
                f"{_shown(self._low)} to {_shown(self._high)} m. Nothing moved. Choose a place within reach."
            )


def _shown(point: Array) -> str:
    return "(" + ", ".join(f"{number:.3g}" for number in point) + ")"


class MotionLock:
    """One motion at a time for a robot, among all processes that share a folder.

    The lock's file holds a time until which the robot may be moving. A reply clears it. If the reply is
    lost, or its process dies, it stays, and motions are refused until it has passed.
    """

    def __init__(self, folder: Path, url: str, motion_timeout: float) -> None:
        self._path = folder / f"robot-{hashlib.sha256(url.encode()).hexdigest()[:16]}.lock"
        self._timeout = motion_timeout

    @contextlib.contextmanager
    def motion(self) -> Iterator[None]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            file = self._path.open("a+")
        except OSError as error:
            raise ToolFault(f"The robot's lock cannot be opened ({error}). Set TOOLSHED_HOME.") from None
        with file:
            self._acquire(file)
            file.seek(0)
            if (left := float(file.read() or 0) - time.time()) > 0:
                raise ToolFault(
                    "The last motion's reply was lost, so the robot may still be moving; nothing was sent. "
                    f"Wait {left:.0f} s, or check the robot and delete {self._path}."
                )
            file.truncate(0)
            print(time.time() + 2 * self._timeout, file=file, flush=True)
            try:
                yield
            except ReplyLost as error:
                raise ToolFault(f"{error} The robot may have moved; the motion is not sent again.") from None
            except (ToolFault, BadCall):
                file.truncate(0)
                raise
            file.truncate(0)

    def _acquire(self, file: IO[str]) -> None:
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.02)
        raise ToolFault(f"Other motions kept the robot busy for {self._timeout:g} s; nothing was sent.")
