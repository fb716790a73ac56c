"""Scenes whose right answers are plain."""

import numpy as np

from toolshed.grasping.gripper import Gripper
from toolshed.sim.layout import Placed
from toolshed.sim.shapes import Part, assemble

SMALL = (320, 240)


def standing(size, at=(0, 0), form="box", colour="red", yaw=0.0, **physics):
    return Placed(assemble(form, [Part(form, size)]), colour, np.array([*at, size[2] / 2]), yaw, **physics)


def from_above(x, y, z, yaw=0.0):
    """A pose in the table's frame that closes along `yaw`, with its pads at (x, y, z)."""
    closing = np.array([np.cos(yaw), np.sin(yaw), 0])
    return Gripper().poses(np.array([x, y, z]), closing, np.array([0, 0, -1.0]))
