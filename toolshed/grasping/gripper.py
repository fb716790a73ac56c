"""A parallel gripper's shape.

Its frame is GraspGen's: the origin is at the hand's base, +z is the approach and the fingers close along x.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields

import numpy as np

from toolshed.errors import ConfigError, unknown
from toolshed.geometry import Array

#: Centre, left base, right base, left tip and right tip: the points that trained models expect.
#: They are a fixed sign for a pose, wider than any real fingers.
KEY_POINTS: Array = np.array([[0, 0, 0], [0.08, 0, 0], [-0.08, 0, 0], [0.08, 0, 0.08], [-0.08, 0, 0.08]])


@dataclass(frozen=True)
class Gripper:
    """A palm and two fingers, as boxes, in metres. The defaults are the Franka hand's main sizes."""

    opening: float = 0.08  # between the open fingers
    reach: float = 0.112  # from the origin to the finger tips
    finger_length: float = 0.046  # from the palm to the tips
    finger_width: float = 0.02  # along y
    finger_thickness: float = 0.012  # along x
    palm_length: float = 0.2  # along x
    palm_width: float = 0.06  # along y
    palm_height: float = 0.09  # along z

    def __post_init__(self) -> None:
        if not all(isinstance(size, int | float) and 0 < size < 1 for size in astuple(self)):
            raise ConfigError(f"A gripper's sizes are metres, each between 0 and 1; got {self}.")

    @classmethod
    def from_settings(cls, sizes: Mapping[str, float] | None) -> Gripper:
        names = [size.name for size in fields(cls)]
        if not isinstance(sizes, Mapping | None):
            raise ConfigError(f"gripper is {sizes!r}; give sizes in metres, out of {', '.join(names)}.")
        for name in sizes or ():
            if name not in names:
                raise ConfigError(unknown("gripper size", name, names))
        return cls(**(sizes or {}))

    @property
    def palm_front(self) -> float:
        return self.reach - self.finger_length

    @property
    def pad_centre(self) -> float:
        """How far along z the middle of the finger pads lies."""
        return self.reach - self.finger_width / 2

    def boxes(self) -> tuple[Array, Array]:
        """The centres and half sides of the palm, the left (+x) finger and the right finger, when open."""
        across, along = (self.opening + self.finger_thickness) / 2, self.reach - self.finger_length / 2
        centres = [[0, 0, self.palm_front - self.palm_height / 2], [across, 0, along], [-across, 0, along]]
        finger = [self.finger_thickness, self.finger_width, self.finger_length]
        return np.array(centres), np.array(
            [[self.palm_length, self.palm_width, self.palm_height], finger, finger]
        ) / 2

    def poses(self, pads: Array, closing: Array, approach: Array) -> Array:
        """The 4×4 poses with the middle of the pads at `pads`. Directions are unit and at right angles."""
        poses = np.zeros((*pads.shape[:-1], 4, 4))
        columns = [closing, np.cross(approach, closing), approach, pads - self.pad_centre * approach]
        poses[..., :3, :] = np.stack(np.broadcast_arrays(*columns), axis=-1)
        poses[..., 3, 3] = 1
        return poses


def transform(pose: Array, points: Array) -> Array:
    """Points given in a pose's frame, in the frame that the pose is given in."""
    return np.asarray(points @ pose[:3, :3].T + pose[:3, 3])
