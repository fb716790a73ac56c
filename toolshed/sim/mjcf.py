"""A layout as a MuJoCo model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

from toolshed.grasping.gripper import Gripper
from toolshed.sim._mujoco import mujoco
from toolshed.sim.layout import COLOURS, TABLE, Layout, Placed
from toolshed.sim.shapes import Array

FIELD_OF_VIEW = 42.0  # degrees, top to bottom
TIME_STEP = 0.002
GRIP_FORCE = 20.0  # newtons on each finger
ARM_FORCE = 80.0  # newtons along each of the hand's axes
PARKED = (0.0, 0.0, 3.0)
#: Geoms are drawn by group, so that the hand or all objects but one can be left out.
STAGE_GROUP, OBJECT_GROUP, HAND_GROUP, HIDDEN_GROUP = 0, 1, 2, 3


def build_model(layout: Layout, gripper: Gripper, width: int, height: int) -> Any:
    camera = layout.camera_to_world
    top = _wood(256) if layout.cloth is None else _cloth(1024, layout.cloth)
    model = mujoco.MjModel.from_xml_string(f"""
<mujoco>
  <option timestep="{TIME_STEP}" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <statistic extent="1" center="0 0 0"/>
  <visual>
    <global offwidth="{width}" offheight="{height}"/>
    <quality shadowsize="2048" offsamples="4" numslices="40" numstacks="4" numquads="4"/>
    <map znear="0.05" zfar="10" shadowclip="0.7"/>
    <headlight ambient=".42 .42 .42" diffuse=".25 .25 .25" specular="0 0 0"/>
  </visual>
  <default>
    <geom solref="0.006 1" solimp="0.95 0.99 0.001"/>
    <position kp="20000" kv="300" forcerange="-{ARM_FORCE} {ARM_FORCE}"/>
  </default>
  <asset>
    <texture name="wood" type="2d" builtin="flat" width="{len(top)}" height="{len(top)}"/>
    <material name="wood" texture="wood" specular="0"/>
  </asset>
  <worldbody>
    <light type="directional" pos="-.35 -.25 1" dir=".35 .25 -1" diffuse=".45 .45 .45" specular=".1 .1 .1"/>
    <camera name="camera" fovy="{FIELD_OF_VIEW}" pos="{_text(camera[:3, 3])}"
            xyaxes="{_text(camera[:3, 0])} {_text(-camera[:3, 1])}"/>
    <geom name="floor" type="plane" pos="0 0 -.7" size="6 6 6" rgba=".42 .44 .47 1"/>
    <geom name="table" type="box" pos="0 0 -.025" size="{_text(TABLE)} .025" material="wood"
          friction=".5 .005 .0005"/>
    {"".join(_object(placed, index) for index, placed in enumerate(layout.objects))}
    {_hand(gripper)}
  </worldbody>
  <contact><exclude body1="left" body2="right"/></contact>
  <equality><joint joint1="left" joint2="right" solref="0.004 1" solimp="0.99 0.999 0.001"/></equality>
  <actuator>
    <position joint="x"/><position joint="y"/><position joint="z"/>
    <motor joint="left"/><motor joint="right"/>
  </actuator>
</mujoco>""")
    model.tex_data[:] = top.ravel()
    return model


def _object(placed: Placed, index: int) -> str:
    geoms = "".join(
        f'<geom type="{part.form}" pos="{_text(part.centre)}" quat="{_text(quaternion(part.rotation))}" '
        f'size="{_text(np.array(part.size if part.form == "box" else part.size[1:]) / 2)}" '
        f'rgba="{_text(COLOURS[placed.colour])} 1" group="{OBJECT_GROUP}" density="{placed.density}" '
        f'condim="{6 if part.form == "cylinder" else 4}" friction="{placed.friction} .005 .0005"/>'
        for part in placed.shape.parts
    )
    pose = f'pos="{_text(placed.position)}" quat="{_text(quaternion(placed.rotation))}"'
    return f'<body name="object{index}" {pose}><freejoint/>{geoms}</body>'


def _hand(gripper: Gripper) -> str:
    """A hand on three force-limited slides. Its mount is set down before each grasp, in place of an arm."""
    centres, halves = gripper.boxes()
    geoms = [
        f'<geom type="box" pos="{_text(centre)}" size="{_text(half)}" group="{HAND_GROUP}" {extra} '
        'friction=".5 .005 .0005"/>'
        for centre, half, extra in zip(
            centres,
            halves,
            ['mass=".7" rgba=".8 .8 .82 1"', *['mass=".05" rgba=".15 .15 .17 1"'] * 2],
            strict=True,
        )
    ]
    fingers = "".join(
        f'<body name="{name}" gravcomp="1">{geom}<joint name="{name}" type="slide" axis="{inward} 0 0" '
        f'range="0 {gripper.opening / 2}" damping="150" armature="1" solreflimit="0.004 1"/></body>'
        for name, inward, geom in [("left", -1, geoms[1]), ("right", 1, geoms[2])]
    )
    slides = "".join(
        f'<joint name="{name}" type="slide" axis="{_text(axis)}" armature="2"/>'
        for name, axis in zip("xyz", np.eye(3), strict=True)
    )
    return (
        f'<body name="mount" mocap="true" pos="{_text(PARKED)}">'
        f'<body name="hand" gravcomp="1">{slides}{geoms[0]}{fingers}</body></body>'
    )


def _wood(size: int) -> Array:
    rng = np.random.default_rng(0)
    rows, columns = np.mgrid[:size, :size]
    streaks = np.interp(rows + 2 * np.sin(columns / 23 + rows / 31), np.arange(size), rng.normal(size=size))
    shade = 1 + 0.025 * streaks + 0.008 * rng.normal(size=(size, size))
    return np.asarray(shade[..., None] * (176, 150, 120))


def _cloth(size: int, seed: int) -> Array:
    """Overlapping patches in muted colours, in a pattern that does not repeat."""
    rng, cloth = np.random.default_rng(seed), Image.new("RGB", (size, size), (150, 140, 130))
    pen = ImageDraw.Draw(cloth)
    for radius in np.sort(size / 200 / np.sqrt(rng.uniform(0.01, 1, 3000)))[::-1]:
        corners = rng.uniform(0, size, 2) + radius * rng.normal(size=(3, 2))
        colour = rng.uniform(70, 190) + rng.uniform(-20, 20, 3)
        pen.polygon(corners.ravel().tolist(), tuple(colour.astype(int).tolist()))
    return np.asarray(cloth)


def quaternion(rotation: Array) -> Array:
    """MuJoCo's order: w, x, y, z."""
    return np.asarray(np.roll(Rotation.from_matrix(rotation).as_quat(), 1))


def _text(numbers: Iterable[float]) -> str:
    return " ".join(f"{number:.9g}" for number in numbers)
