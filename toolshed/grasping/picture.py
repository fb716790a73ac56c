"""A grasp, drawn on its picture."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from toolshed.geometry import Array, PointCloud
from toolshed.geometry.cloud import camera_and_pixels
from toolshed.grasping.gripper import Gripper, transform

_FILLS = ((0, 170, 190), (0, 215, 230), (0, 255, 255))  # of the faces across x, y and z
_EDGE = (0, 70, 85)
_OPACITY, _HIDDEN_OPACITY = 235, 70
_NEAREST = 0.01


def draw_gripper(image: Image.Image, scene: PointCloud, gripper: Gripper, pose: Array) -> Image.Image:
    """The open fingers in cyan, at their true size and faint where the scene hides them.

    A fork stands for the palm, which would cover the object. Its stem ends at the pose's origin.
    """
    camera, pixels = camera_and_pixels(scene)
    paint, owner = Image.new("RGB", image.size), Image.new("L", image.size)
    pen, owner_pen, stroke = ImageDraw.Draw(paint), ImageDraw.Draw(owner), max(1, max(image.size) // 640)
    planes = [np.zeros(3)]  # for each face, the n for which n · p = 1 on it
    for axis, corners in _faces(gripper, pose):
        if corners[:, 2].min() > _NEAREST:
            outline = camera.project(corners[[0, 1, 2, 3, 0]]).ravel().tolist()
            pen.polygon(outline, _FILLS[axis])
            pen.line(outline, _EDGE, stroke)
            owner_pen.polygon(outline, len(planes))
            owner_pen.line(outline, len(planes), stroke)
            planes.append(pose[:3, axis] / (pose[:3, axis] @ corners[0]))

    owners = np.asarray(owner).ravel()
    covered = np.flatnonzero(owners[pixels])
    # A point lies before a face if it is on the camera's side of the face's plane.
    side = np.einsum("ij,ij->i", np.array(planes)[owners[pixels[covered]]], np.asarray(scene)[covered])
    opacity = (owners > 0) * np.uint8(_OPACITY)
    opacity[pixels[covered[side < 1]]] = _HIDDEN_OPACITY
    picture = Image.composite(paint, image, Image.fromarray(opacity.reshape(image.height, image.width)))
    picture.info = {}
    return picture


def _faces(gripper: Gripper, pose: Array) -> Iterator[tuple[int, Array]]:
    """The axis and four corners of each face that is turned to the camera, the far boxes first."""
    centres, halves = gripper.boxes()
    bar = min(gripper.finger_thickness, gripper.palm_front / 2)
    centres[0, 2], halves[0] = (
        gripper.palm_front - bar / 2,
        (centres[1, 0] + halves[1, 0], halves[1, 1], bar / 2),
    )
    stem = (gripper.palm_front - bar) / 2
    centres, halves = np.vstack([centres, (0, 0, stem)]), np.vstack([halves, (bar / 2, halves[1, 1], stem)])
    eye = -pose[:3, 3] @ pose[:3, :3]
    # The boxes lie in layers along z, and the two fingers share one.
    layer_gap = np.maximum(np.abs(eye[2] - centres[:, 2]) - halves[:, 2], 0)
    for box in np.lexsort([-np.abs(eye[0] - centres[:, 0]), -layer_gap]):
        offset = eye - centres[box]
        for axis in np.flatnonzero(np.abs(offset) > halves[box]):
            signs = np.insert([[-1, -1], [1, -1], [1, 1], [-1, 1]], axis, np.sign(offset[axis]), axis=1)
            yield int(axis), transform(pose, centres[box] + signs * halves[box])
