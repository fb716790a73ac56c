"""A seeded scene as a picture with exact labels. Everything is in the camera's frame."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from toolshed.geometry import Camera
from toolshed.grasping.gripper import KEY_POINTS, transform
from toolshed.images import attach_depth
from toolshed.sim.layout import Layout, random_layout
from toolshed.sim.oracle import proven_grasp
from toolshed.sim.sensor import TABLE_LABEL, Sensor
from toolshed.sim.shapes import Array
from toolshed.sim.world import SIZE, World

# The bottom face, counter-clockwise from above, then the top face.
_CORNER_SIGNS = np.array([(x, y, z) for z in (-1, 1) for x, y in [(-1, -1), (1, -1), (1, 1), (-1, 1)]])


@dataclass(frozen=True)
class SceneObject:
    name: str  # colour and kind; no two objects of a scene share a colour
    colour: str
    kind: str
    convex: bool
    mask: NDArray[np.bool_]  # the pixels that show it; empty if it is wholly hidden
    visible: float  # the share of its silhouette that no other object hides
    pose: Array  # 4×4, of its box, whose z axis points up
    extent: Array  # the box's three sides

    @property
    def centre(self) -> Array:
        return self.pose[:3, 3]

    @property
    def corners(self) -> Array:
        """8×3: the bottom face counter-clockwise from above, then the top face."""
        return transform(self.pose, _CORNER_SIGNS * self.extent / 2)


@dataclass(frozen=True)
class TrueGrasp:
    pose: Array  # 4×4, as `robot.execute_grasp` takes it
    points: Array  # 5×2 in [0, 1]: centre, left base, right base, left tip, right tip


@dataclass(frozen=True)
class Scene:
    image: Image.Image  # colour alone; see `rgbd`
    depth: NDArray[np.float32]
    camera: Camera
    objects: tuple[SceneObject, ...]
    gaps: Array  # between each two objects' surfaces
    table_mask: NDArray[np.bool_]
    layout: Layout

    @property
    def rgbd(self) -> Image.Image:
        """The image with its depth and camera attached, which `depth_estimator` reads without a model."""
        return attach_depth(self.image, self.depth, self.camera)

    @property
    def table_pose(self) -> Array:
        """4×4: its origin is the middle of the table top, and its z axis points up."""
        return np.asarray(np.linalg.inv(self.layout.camera_to_world))

    def true_grasp(self, index: int) -> TrueGrasp | None:
        """A grasp that lifted this object in the simulator and disturbed no other, if one was found."""
        pose = proven_grasp(self.layout, index)
        if pose is None:
            return None
        pose = self.table_pose @ pose
        return TrueGrasp(pose, self.camera.project_normalized(transform(pose, KEY_POINTS)))


def make_scene(seed: int, size: tuple[int, int] = SIZE) -> Scene:
    """The scene that `python -m toolshed.sim --seed SEED` starts with, at a (width, height)."""
    world = World(random_layout(seed), size)
    with contextlib.closing(Sensor(world)) as sensor:
        return observe(world, sensor)


def observe(world: World, sensor: Sensor) -> Scene:
    labels, to_camera = sensor.labels(), np.linalg.inv(world.layout.camera_to_world)
    objects = tuple(
        SceneObject(
            placed.name,
            placed.colour,
            placed.shape.kind,
            placed.shape.convex,
            mask=labels == index,
            visible=float((labels == index).sum() / max(1, sensor.silhouette(index).sum())),
            pose=to_camera @ world.pose(index),
            extent=placed.shape.extent,
        )
        for index, placed in enumerate(world.layout.objects)
    )
    gaps = np.zeros((len(objects), len(objects)))
    for first, second in itertools.combinations(range(len(objects)), 2):
        gaps[first, second] = gaps[second, first] = world.gap(first, second)
    table = labels == TABLE_LABEL
    return Scene(sensor.image(), sensor.depth(), sensor.camera, objects, gaps, table, world.layout)
