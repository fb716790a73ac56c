"""A parallel gripper's shape.

Its frame is GraspGen's: the origin is at the hand's base, +z is the approach and the fingers close along x.
"""

from __future__ import annotations

from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from toolshed.geometry import Array

#: Centre, left base, right base, left tip and right tip: the points that trained models expect.
#: They only show a pose, so they are the same for every gripper, and wider than real fingers.
KEY_POINTS: Array = np.array([[0, 0, 0], [0.08, 0, 0], [-0.08, 0, 0], [0.08, 0, 0.08], [-0.08, 0, 0.08]])


_Metres = Annotated[float, Field(gt=0, lt=1)]


class Gripper(BaseModel, frozen=True, extra="forbid"):
    """A palm and two fingers, as boxes, in metres. The defaults are the Franka hand's main sizes."""

    opening: _Metres = 0.08  # between the open fingers
    reach: _Metres = 0.112  # from the origin to the finger tips
    finger_length: _Metres = 0.046  # from the palm to the tips
    finger_width: _Metres = 0.02  # along y
    finger_thickness: _Metres = 0.012  # along x
    palm_length: _Metres = 0.2  # along x
    palm_width: _Metres = 0.06  # along y
    palm_height: _Metres = 0.09  # along z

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
