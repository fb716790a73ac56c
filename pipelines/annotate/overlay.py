"""A photo with its masks, boxes and labels drawn in."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageChops, ImageColor, ImageDraw, ImageFilter, ImageFont

from toolshed.geometry import Array
from toolshed.records.annotations import CAVEATS, image_caveats

from . import rle
from .objects import Box3D

#: Every overlay has this longest side, so that labels are legible whatever the photo's size.
SIDE = 1280
_COLOURS = ("#22d3ee", "#facc15", "#a3e635", "#f472b6", "#a78bfa", "#fb923c", "#34d399", "#60a5fa")
_BACKING, _CAUTION = (14, 16, 20, 220), "#fcd34d"
#: The footnote has the other caveats.
_OWN_CAVEATS = {"truncated": "cut by the frame", "little_depth": "little depth", "unseen_foot": "unseen foot"}
_SMOOTHING = 2  # lines are drawn this much larger, then scaled down
_BAND_ROWS = 32
#: Where a label may go, in its own widths and heights from its object's corner. The first are preferred.
_LABEL_SHIFTS = tuple(itertools.product((0, -1), (0, 1, -1, 2, -2, 3)))
_MOST_COVERED = 0.3  # of an object's box; a label that would hide more goes elsewhere if it can

Rectangle = tuple[float, float, float, float]


def draw_overlay(image: Image.Image, output: Mapping[str, Any]) -> Image.Image:
    """`output` is the image's entry in annotations.json."""
    objects = output["objects"]
    scale = SIDE / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    canvas = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
    coloured = list(zip(objects, itertools.cycle(_COLOURS)))
    for found, colour in sorted(coloured, key=lambda pair: -(pair[0]["area"] or 0)):
        if found["mask"]:
            _tint(canvas, found["mask"], colour)
    _draw_outlines(canvas, coloured)
    taken: list[Rectangle] = []
    if any(found["box_3d"] for found in objects) and (shared := image_caveats(output)):
        taken.append(_footnote(canvas, [CAVEATS[name].meaning for name in shared]))
    boxes = [tuple(np.multiply(found["box"], size * 2).tolist()) for found in objects if found["box"]]
    for found, colour in coloured:
        _label(canvas, found, colour, taken, boxes)
    return canvas


def _tint(canvas: Image.Image, mask: rle.Rle, colour: str) -> None:
    part, left, top = rle.scaled_part(mask, *canvas.size)
    rim = ImageChops.subtract(part, part.filter(ImageFilter.MinFilter(3)), scale=0.7)
    place = (left, top, left + part.width, top + part.height)
    canvas.paste(colour, place, ImageChops.lighter(part.point(lambda level: level * 0.3), rim))


def _footnote(canvas: Image.Image, reasons: Sequence[str]) -> Rectangle:
    """Say at the bottom why every size in the picture is an estimate, and return the room that this takes."""
    font, lines = ImageFont.load_default(17), ["Sizes and distances are estimates:", *reasons]
    if font.getlength(joined := f"{lines[0]} {'; '.join(reasons)}") + 20 <= canvas.width:
        lines = [joined]
    place = (0, canvas.height - 24 * len(lines) - 10, max(map(font.getlength, lines)) + 20, canvas.height)
    pen = ImageDraw.Draw(canvas, "RGBA")
    pen.rectangle(place, _BACKING)
    for row, text in enumerate(lines):
        pen.text((10, place[1] + 17 + 24 * row), text, _CAUTION, font, "lm")
    return place


def _draw_outlines(canvas: Image.Image, coloured: Sequence[tuple[Mapping[str, Any], str]]) -> None:
    """The enlarged layer has a palette, and is scaled down in bands. Whole and as RGBA it takes 50 MB."""
    layer = Image.new("P", (canvas.width * _SMOOTHING, canvas.height * _SMOOTHING))
    layer.putpalette([0, 0, 0, 0], "RGBA")
    for found, colour in reversed(coloured):
        _outline(layer, found, colour)
    for top in range(0, canvas.height, _BAND_ROWS):
        band = layer.crop((0, top * _SMOOTHING, layer.width, (top + _BAND_ROWS) * _SMOOTHING))
        if band.getbbox():
            lines = band.convert("RGBA").reduce(_SMOOTHING)
            canvas.paste(lines, (0, top), lines)


def _outline(layer: Image.Image, found: Mapping[str, Any], colour: str) -> None:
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


def _label(
    canvas: Image.Image,
    found: Mapping[str, Any],
    colour: str,
    taken: list[Rectangle],
    boxes: Sequence[Rectangle],
) -> None:
    name = " ".join(found["label"].split())[:40]
    title = name if found["score"] is None else f"{name} {found['score']:.0%}"
    small = ImageFont.load_default(17)
    lines = [(title, ImageFont.load_default(21), colour)]
    x, y = (found["box"] or found["point"])[:2]
    if box := found["box_3d"]:
        sides = " x ".join(f"{side:.2f}" for side in box["extent"])
        mark = "about " if found["size_caveats"] else ""
        lines.append((f"{mark}{sides} m, {box['distance']:.2f} m away", small, "white"))
        if own := [_OWN_CAVEATS[name] for name in found["size_caveats"] if name in _OWN_CAVEATS]:
            lines.append((", ".join(own), small, _CAUTION))
        if (corners := _corners(box)) is not None:
            x, y = min(corners.tolist(), key=lambda corner: corner[0] / 4 + corner[1])
    width, height = max(font.getlength(text) for text, font, _ in lines) + 20, 23 * len(lines) + 12
    left = float(np.clip(x * canvas.width, 0, max(0, canvas.width - width)))
    top = float(np.clip(y * canvas.height - height - 4, 0, max(0, canvas.height - height)))
    places = [
        (x, y, x + width, y + height)
        for x, y in ((left + across * width, top + down * (height + 3)) for across, down in _LABEL_SHIFTS)
        if 0 <= x <= max(0, canvas.width - width) and 0 <= y <= canvas.height - height
    ]
    free = [place for place in places if not any(_covered(other, place) for other in taken)]
    if not free:  # the report's table has it
        return
    place = min(free, key=lambda place: sum(_covered(box, place) > _MOST_COVERED for box in boxes))
    taken.append(place)
    pen = ImageDraw.Draw(canvas, "RGBA")
    pen.rounded_rectangle(place, 6, _BACKING)
    for row, (text, font, paint) in enumerate(lines):
        pen.text((place[0] + 10, place[1] + 17 + 24 * row), text, paint, font, "lm")


def _covered(below: Rectangle, above: Rectangle) -> float:
    """The share of one rectangle that another hides."""
    width = min(below[2], above[2]) - max(below[0], above[0])
    height = min(below[3], above[3]) - max(below[1], above[1])
    if width <= 0 or height <= 0:
        return 0.0
    return width * height / ((below[2] - below[0]) * (below[3] - below[1]))
