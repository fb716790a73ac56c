"""A reconstruction as seen from above, with its cameras and a scale bar."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from toolshed.geometry import Array
from toolshed.geometry.poses import level_axes
from toolshed.tools._scene.reconstruction import Reconstruction

_SIDE, _MARGIN = 640, 50
_DOT = 2  # pixels along the side of one point


def draw_from_above(scene: Reconstruction, marks: Array) -> tuple[Image.Image, float]:
    """The picture, and the metres along its side. The first camera looks towards the picture's top."""
    axes = level_axes(scene["poses"][0], scene["up"]) * [[1], [-1], [1]]  # rows run downwards
    points, eyes, marks = (one @ axes.T for one in (scene["points"], scene["poses"][:, :3, 3], marks))
    # A ceiling would hide the room.
    rows = np.flatnonzero(points[:, 2] < max(eyes[:, 2].max() + 0.3, np.median(points[:, 2]) + 0.01))
    rows = rows[np.argsort(points[rows, 2], kind="stable")]
    # Distant walls would leave the part that was looked at a speck.
    reach = np.linalg.norm(points[rows] - eyes.mean(axis=0), axis=1)
    near = points[rows[reach <= 2.5 * np.median(reach)]]
    bounds = np.vstack([np.percentile(near, [2, 98], axis=0), eyes, marks])[:, :2]
    centre = (bounds.min(axis=0) + bounds.max(axis=0)) / 2
    per_metre = (_SIDE - 2 * _MARGIN) / max(float(np.ptp(bounds, axis=0).max()), 0.01)

    def pixels(places: Array) -> Array:
        return np.asarray((places[..., :2] - centre) * per_metre + _SIDE / 2)

    canvas = np.full((_SIDE // _DOT, _SIDE // _DOT, 3), 32, np.uint8)
    cells = np.floor(pixels(points[rows]) / _DOT).astype(int)
    inside = ((cells >= 0) & (cells < len(canvas))).all(axis=1)
    canvas[cells[inside, 1], cells[inside, 0]] = scene["colors"][rows[inside]]  # the highest comes last
    picture = Image.fromarray(canvas).resize((_SIDE, _SIDE), Image.Resampling.NEAREST)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(16)

    def label(at: Array, text: str, colour: str) -> None:
        x, y = at.tolist()
        pen.ellipse((x - 11, y - 11, x + 11, y + 11), colour, "white")
        pen.text((x, y), text, "white", font, "mm")

    for index, pose, eye in zip(scene["image_indices"], scene["poses"], pixels(eyes), strict=True):
        right, ahead, _ = level_axes(pose, scene["up"]) @ axes.T
        corners = [eye, eye + 36 * ahead[:2] + 16 * right[:2], eye + 36 * ahead[:2] - 16 * right[:2], eye]
        pen.line(np.ravel(corners).tolist(), "cyan", 2)
        label(eye, str(index), "blue")
    for number, mark in enumerate(pixels(marks)):
        label(mark, chr(ord("A") + number), "red")
    metres = 10 ** math.floor(math.log10(_SIDE / 3 / per_metre))
    pen.line((15, _SIDE - 15, 15 + metres * per_metre, _SIDE - 15), "white", 3)
    pen.text((15, _SIDE - 22), f"{metres:g} m", "white", font, "ld", stroke_width=2, stroke_fill="black")
    return picture, _SIDE / per_metre
