"""Checks on a model's numbers before a robot moves: their form, the workspace, and one motion at a time."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, field_validator, model_validator

from toolshed.errors import BadCall, ToolFault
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


class Workspace(BaseModel, frozen=True, extra="forbid"):
    """A box, from `min` to `max` in metres. `camera_pose` is the camera's pose in the box's frame."""

    min: tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    max: tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    camera_pose: Any = Field(default_factory=lambda: np.eye(4))

    @field_validator("camera_pose")
    @classmethod
    def _rigid(cls, pose: Any) -> Array:
        try:
            return rigid_pose("camera_pose", pose)
        except BadCall as error:
            raise ValueError(str(error)) from None

    @model_validator(mode="after")
    def _ordered(self) -> Workspace:
        if np.greater_equal(self.min, self.max).any():
            raise ValueError("min must be below max on each axis")
        return self

    def check(self, what: str, point: Array) -> None:
        """Refuse a point, given in the camera frame, that lies outside."""
        inside = transform(self.camera_pose, point)
        if not np.all((inside >= self.min) & (inside <= self.max)):
            raise BadCall(
                f"{what} would be at {_shown(inside)}, outside the robot's workspace, which runs from "
                f"{_shown(self.min)} to {_shown(self.max)} m. Nothing moved. Choose a place within reach."
            )


def _shown(point: Iterable[float]) -> str:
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
