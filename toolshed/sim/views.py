"""A seeded scene from several places, as photos or as a video's frames, with the true poses and masks."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial.transform import Rotation

from toolshed.errors import ConfigError
from toolshed.geometry import Camera
from toolshed.images import attach_depth
from toolshed.sim.layout import Layout, random_layout
from toolshed.sim.sensor import Sensor
from toolshed.sim.shapes import Array
from toolshed.sim.world import SIZE, World


@dataclass(frozen=True)
class Views:
    """The world is the first camera's frame, as it is for `scene.reconstruct`."""

    images: list[Image.Image]  # each carries its camera and a depth map with a sensor's noise
    poses: Array  # N×4×4, camera to world
    camera: Camera
    labels: list[NDArray[np.int64]]  # for each view, each pixel's object index; below 0 where there is none
    names: list[str]  # of the objects
    centres: Array  # of the objects' boxes
    up: Array


def make_views(seed: int, count: int = 5, size: tuple[int, int] = SIZE, cloth: bool = True) -> Views:
    """Photos by someone who walks around the table, 15° to 40° at a step, and aims only roughly.

    With `cloth` the table has a pattern. Without it, it is the bare wood of `make_scene`.
    """
    layout, rng = _layout(seed, count, cloth), np.random.default_rng([seed, 1])
    azimuths = rng.uniform(0, 360) + rng.choice([-1, 1]) * np.cumsum(rng.uniform(15, 40, count))
    poses = []
    for azimuth in azimuths:
        place = replace(
            layout, azimuth=azimuth, elevation=rng.uniform(30, 55), distance=rng.uniform(0.5, 0.85)
        )
        pose = place.camera_to_world
        pose[:3, :3] @= Rotation.from_euler("xyz", rng.normal(0, [3, 7, 2]), degrees=True).as_matrix()
        poses.append(pose)
    return _observe(layout, poses, size, rng)


def make_walk(seed: int, count: int = 5, size: tuple[int, int] = SIZE) -> Views:
    """Photos of objects that are spread over the whole table, each photo showing only a part of it."""
    layout, rng = _layout(seed, count, True), np.random.default_rng([seed, 3])
    spread = tuple(replace(one, position=one.position * [2.7, 2.2, 1]) for one in layout.objects)
    layout, poses = replace(layout, objects=spread), []
    azimuths = np.cumsum(rng.choice([-1, 1]) * rng.uniform(5, 30, count))
    azimuths += rng.choice([0, 180]) + rng.uniform(-45, 45) - azimuths.mean()
    for azimuth, x in zip(azimuths, rng.choice([-1, 1]) * np.linspace(-0.35, 0.35, count), strict=True):
        elevation, distance = rng.uniform(42, 58), rng.uniform(0.55, 0.7)
        poses.append(replace(layout, azimuth=azimuth, elevation=elevation, distance=distance).camera_to_world)
        poses[-1][:2, 3] += x, rng.uniform(-0.1, 0.1)
    return _observe(layout, poses, size, rng)


def make_video(seed: int, count: int = 24, size: tuple[int, int] = SIZE) -> Views:
    """The frames of a camera that glides a quarter of the way around the table, rising and drawing nearer."""
    layout, rng = _layout(seed, count, True), np.random.default_rng([seed, 2])
    start, way = rng.uniform(0, 360), rng.choice([-90, 90])
    poses = [
        replace(
            layout, azimuth=start + way * t, elevation=35 + 15 * t, distance=0.75 - 0.15 * t
        ).camera_to_world
        for t in np.linspace(0, 1, count)
    ]
    return _observe(layout, poses, size, rng)


def noisy_depth(depth: Array, rng: np.random.Generator) -> Array:
    """As a consumer depth camera reads it.

    The whole map is off by 0.5% and each pixel by 0.5% for each metre of depth (standard deviations), 2% of
    the pixels are holes, and nothing beyond 4 m is read.
    """
    read = depth * rng.normal(1, 0.005) + 0.005 * depth**2 * rng.normal(size=depth.shape)
    return np.where((rng.random(depth.shape) < 0.02) | (depth > 4), 0, read)


def _layout(seed: int, count: int, cloth: bool) -> Layout:
    if count < 1:
        raise ConfigError(f"Ask for at least one view, not {count}.")
    return replace(random_layout(seed), cloth=seed if cloth else None)


def _observe(layout: Layout, poses: list[Array], size: tuple[int, int], rng: np.random.Generator) -> Views:
    world, images, labels = World(layout, size), [], []
    with contextlib.closing(Sensor(world)) as sensor:
        for pose in poses:
            sensor.move_to(pose)
            depth = noisy_depth(sensor.depth().astype(np.float64), rng)
            images.append(attach_depth(sensor.image(), depth, sensor.camera))
            labels.append(sensor.labels())
    to_first = np.asarray(np.linalg.inv(poses[0]), np.float64)
    centres = np.array([(to_first @ world.pose(index))[:3, 3] for index in range(len(layout.objects))])
    names = [placed.name for placed in layout.objects]
    return Views(images, to_first @ np.array(poses), sensor.camera, labels, names, centres, to_first[:3, 2])
