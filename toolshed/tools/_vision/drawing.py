"""The pictures that tools return. Each is a new RGB image of the input's size, without its metadata."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from toolshed.geometry import Array, valid_depth
from toolshed.geometry.cloud import MAX_DEPTH

# Nine even steps along the Turbo colour map.
_TURBO = np.array(
    [
        *[(48, 18, 59), (70, 107, 227), (40, 188, 235), (50, 242, 152), (164, 252, 60)],
        *[(238, 207, 58), (251, 126, 33), (208, 47, 5), (122, 4, 3)],
    ]
)


def _canvas(image: Image.Image) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    copy = image.convert("RGB")
    copy.info = {}
    return copy, ImageDraw.Draw(copy)


def _stroke(image: Image.Image) -> int:
    return max(2, round(max(image.size) / 320))


def _write(pen: ImageDraw.ImageDraw, at: tuple[float, float], text: str, size: int, anchor: str) -> None:
    font = ImageFont.load_default(size)
    pen.text(at, " ".join(text.split()), "white", font, anchor, stroke_width=2, stroke_fill="black")


def draw_points(image: Image.Image, points: ArrayLike, colour: str = "red") -> Image.Image:
    """A dot at each (x, y) in [0, 1]."""
    copy, pen = _canvas(image)
    radius = 2.5 * _stroke(image)
    for x, y in np.reshape(points, (-1, 2)) * image.size:
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour, "white")
    return copy


def draw_lines(
    image: Image.Image, points: ArrayLike, edges: Iterable[Sequence[int]], colour: str = "red"
) -> Image.Image:
    """A line for each pair of indices into (x, y) points in fractions. Lines to NaN are left out."""
    copy, pen = _canvas(image)
    pixels = np.reshape(points, (-1, 2)) * image.size
    for start, end in edges:
        ends = pixels[[start, end]]
        if np.abs(ends).max() < 1e5:
            pen.line(ends.ravel().tolist(), colour, _stroke(image))
    return copy


def draw_boxes(image: Image.Image, boxes: Iterable[tuple[Sequence[float], str]]) -> Image.Image:
    """Each (x0, y0, x1, y1) box in [0, 1], with its caption."""
    copy, pen = _canvas(image)
    stroke = _stroke(image)
    for box, caption in boxes:
        x0, y0, x1, y1 = np.multiply(box, image.size * 2).tolist()
        pen.rectangle((x0, y0, x1, y1), outline="red", width=stroke)
        _write(pen, (x0 + 2 * stroke, y0 + stroke), caption, 7 * stroke, "la")
    return copy


def draw_mask(image: Image.Image, mask: Array) -> Image.Image:
    """A green mask with a white rim."""
    copy, _ = _canvas(image)
    copy.paste((0, 255, 0), mask=Image.fromarray(mask.astype(np.uint8) * np.uint8(115)))
    rim = mask & ~ndimage.minimum_filter(mask, size=2 * (_stroke(image) // 2) + 1)
    copy.paste((255, 255, 255), mask=Image.fromarray(rim))
    return copy


def draw_depth(depth: Array) -> Image.Image:
    """Depth in Turbo, from its 1st (blue) to its 99th percentile (red), with a scale bar. Holes are black.

    Sky at 10 km would leave all else one blue. So the scale ends at `MAX_DEPTH`, and what is farther has the
    last red, unless nine tenths of the image are that far.
    """
    valid = valid_depth(depth)
    readings = depth[valid]
    sample = readings[:: 1 + len(readings) // 200_000]
    clipped = 0.1 < (sample < MAX_DEPTH).mean() < 1
    near, far = np.percentile(sample[sample < MAX_DEPTH] if clipped else sample, [1, 99]).tolist()
    shade = (np.where(valid, depth, near).clip(max=far + 1) - near) / max(far - near, 1e-6)
    indexed = Image.fromarray(np.where(valid, 1 + shade.clip(0, 1) * 254, 0).astype(np.uint8))
    steps = np.linspace(0, 1, len(_TURBO))
    colours = np.stack([np.interp(np.linspace(0, 1, 255), steps, channel) for channel in _TURBO.T], axis=1)
    indexed.putpalette([0, 0, 0, *colours.astype(int).ravel().tolist()])
    picture, pen = _canvas(indexed)

    # The bar lies inside the picture, so that coordinates read off it hold for the photo.
    unit, (width, height) = _stroke(picture), picture.size
    left, top, size = width // 20, height - 7 * unit, (max(width // 3, 1), 4 * unit)
    picture.paste(Image.fromarray(colours[None].astype(np.uint8)).resize(size), (left, top))
    pen.rectangle((left, top, left + size[0], top + size[1]), outline="white")
    _write(pen, (left, top - unit), f"{near:.2f} m", 6 * unit, "ld")
    _write(pen, (left + size[0], top - unit), f"{far:.2f} m{' or more' if clipped else ''}", 6 * unit, "rd")
    return picture
