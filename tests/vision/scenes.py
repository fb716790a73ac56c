"""Scenes whose geometry is known exactly: boxes on a floor, ray-cast into a depth map."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from toolshed.geometry import Camera, cloud_from_depth
from toolshed.images import attach_depth
from toolshed.sdk.invoke import invoke

CAMERA = Camera(400, 405, 140, 131, 320, 240)  # off centre, as real cameras are
#: (x, y) on the floor, sides, and the turn in degrees.
BLOCKS = [((-0.12, 0.0), (0.12, 0.07, 0.09), 25), ((0.12, 0.02), (0.06, 0.10, 0.05), 0)]


def call(tool, method, **arguments):
    return invoke(tool, method, arguments)


@dataclass
class Scene:
    camera: Camera
    depth: np.ndarray
    masks: list
    to_camera: np.ndarray  # the floor's axes (z up) as columns
    origin: np.ndarray

    @property
    def cloud(self):
        return cloud_from_depth(self.depth, self.camera)

    @property
    def image(self):
        colours = np.full((*self.depth.shape, 3), 120, np.uint8)
        for index, mask in enumerate(self.masks):
            colours[mask, index % 3] = 250
        return attach_depth(Image.fromarray(colours), self.depth, self.camera)

    def on_floor(self, points):
        return (np.asarray(points) - self.origin) @ self.to_camera


def make_scene(blocks=BLOCKS, tilt=45, distance=0.8, noise=0.0, camera=CAMERA, wall=None):
    """The camera looks `tilt` degrees down at the floor's origin. `wall` is the y of a wall behind."""
    to_camera = Rotation.from_euler("x", 90 + tilt, degrees=True).as_matrix()
    origin = np.array([0, 0, distance])
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1)
    eye, rays = -origin @ to_camera, camera.back_project(pixels, 1.0) @ to_camera
    with np.errstate(divide="ignore", invalid="ignore"):
        layers = [np.where(rays[..., 2] < 0, -eye[2] / rays[..., 2], np.inf)]
        if wall is not None:
            layers[0] = np.minimum(layers[0], (wall - eye[1]) / rays[..., 1])
        for place, sides, turn in blocks:
            axes, half = Rotation.from_euler("z", turn, degrees=True).as_matrix(), np.divide(sides, 2)
            start = (eye - [*place, half[2]]) @ axes
            ends = np.stack([(side - start) / (rays @ axes) for side in (-half, half)])
            enter, leave = ends.min(axis=0).max(axis=-1), ends.max(axis=0).min(axis=-1)
            layers.append(np.where(enter < leave, enter, np.inf))
    depth = np.min(layers, axis=0) * (1 + noise * np.random.default_rng(0).normal(size=pixels.shape[:2]))
    masks = [np.argmin(layers, axis=0) == index + 1 for index in range(len(blocks))]
    return Scene(camera, depth.astype(np.float32), masks, to_camera, origin)
