"""A photo with its masks, boxes and labels drawn in."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageChops, ImageColor, ImageDraw, ImageFilter, ImageFont

from toolshed.geometry import Array

from . import rle
from .chain import Box3D, Found

#: Every overlay has this longest side, so that labels are legible whatever the photo's size.
SIDE = 1280
_COLOURS = ("#22d3ee", "#facc15", "#a3e635", "#f472b6", "#a78bfa", "#fb923c", "#34d399", "#60a5fa")
_SMOOTHING = 2  # lines are drawn this much larger, then scaled down

Rectangle = tuple[float, float, float, float]


def draw_overlay(image: Image.Image, objects: Sequence[Found]) -> Image.Image:
    scale = SIDE / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    canvas = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
    coloured = list(zip(objects, itertools.cycle(_COLOURS)))
    for found, colour in sorted(coloured, key=lambda pair: -(pair[0]["area"] or 0)):
        if found["mask"]:
            _tint(canvas, found["mask"], colour)
    if objects:
        lines = Image.new("RGBA", (size[0] * _SMOOTHING, size[1] * _SMOOTHING))
        for found, colour in reversed(coloured):
            _outline(lines, found, colour)
        lines = lines.reduce(_SMOOTHING)
        canvas.paste(lines, mask=lines)
    taken: list[Rectangle] = []
    for found, colour in coloured:
        _label(canvas, found, colour, taken)
    return canvas


def _tint(canvas: Image.Image, mask: rle.Rle, colour: str) -> None:
    inside = Image.fromarray(rle.decode(mask)).convert("L").resize(canvas.size, Image.Resampling.BILINEAR)
    if (bounds := inside.getbbox()) is not None:
        part = inside.crop(bounds)
        rim = ImageChops.subtract(part, part.filter(ImageFilter.MinFilter(3)), scale=0.7)
        canvas.paste(colour, bounds, ImageChops.lighter(part.point(lambda level: level * 0.3), rim))


def _outline(layer: Image.Image, found: Found, colour: str) -> None:
    pen, width = ImageDraw.Draw(layer), 3 * _SMOOTHING
    if (box := found["box_3d"]) and (corners := _corners(box)) is not None:
        hidden = _hidden_edges(box)
        for is_hidden in (True, False):
            paint = (*ImageColor.getrgb(colour), 160 if is_hidden else 255)
            for edge in itertools.compress(box["edges"], hidden == is_hidden):
                pen.line(
                    (corners[edge] * layer.size).ravel().tolist(), paint, width - 2 if is_hidden else width
                )
    elif found["box"]:
        pen.rectangle(np.multiply(found["box"], layer.size * 2).tolist(), outline=colour, width=width)


def _corners(box: Box3D) -> Array | None:
    """The corners in fractions of the image, unless one is behind the camera or nearly so."""
    corners = np.array(box["corners_2d"], dtype=float)
    return corners if (np.abs(corners) < 20).all() else None


def _hidden_edges(box: Box3D) -> Array:
    """For each edge, whether both of its faces look away from the camera."""
    corners = np.array(box["corners"])
    ends = np.array(box["edges"])
    hidden = []
    for start, end in ends:
        others = [a + b - start for a, b in ends if start in (a, b) and end not in (a, b)]
        hidden.append(all((corners[start] - corners[other]) @ corners[start] > 0 for other in others))
    return np.array(hidden)


def _label(canvas: Image.Image, found: Found, colour: str, taken: list[Rectangle]) -> None:
    name = " ".join(found["label"].split())[:40]
    title = name if found["score"] is None else f"{name} {found['score']:.0%}"
    lines = [(title, ImageFont.load_default(21))]
    x, y = (found["box"] or found["point"])[:2]
    if box := found["box_3d"]:
        sides = " x ".join(f"{side:.2f}" for side in box["extent"])
        lines.append((f"{sides} m, {box['distance']:.2f} m away", ImageFont.load_default(17)))
        if (corners := _corners(box)) is not None:
            x, y = min(corners.tolist(), key=lambda corner: corner[0] / 4 + corner[1])
    width, height = max(font.getlength(text) for text, font in lines) + 20, 23 * len(lines) + 12
    left = float(np.clip(x * canvas.width, 0, max(0, canvas.width - width)))
    top = float(np.clip(y * canvas.height - height - 4, 0, max(0, canvas.height - height)))
    for shift in (0, 1, -1, 2, -2, 3):
        moved = top + shift * (height + 3)
        place = (left, moved, left + width, moved + height)
        if 0 <= moved <= canvas.height - height and not any(_overlap(place, other) for other in taken):
            break
    else:  # no room; the report's table has it
        return
    taken.append(place)
    pen = ImageDraw.Draw(canvas, "RGBA")
    pen.rounded_rectangle(place, 6, (14, 16, 20, 220))
    for row, (text, font) in enumerate(lines):
        pen.text((left + 10, place[1] + 17 + 24 * row), text, "white" if row else colour, font, "lm")


def _overlap(a: Rectangle, b: Rectangle) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
