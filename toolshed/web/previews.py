"""A variable as a page shows it: a line about it, and a thumbnail or its first characters."""

from __future__ import annotations

import reprlib
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
from PIL import Image

from toolshed.geometry import Array, valid_depth
from toolshed.geometry.cloud import sample_rows
from toolshed.images import to_rgb
from toolshed.tools._vision.drawing import draw_depth
from toolshed.web.image_store import ImageStore, Shown

_SIDE = 640
_MAX_CHARS = 600
_SMALL = 32  # the most numbers that are printed, not drawn
_PLAN_SIZE, _PLAN_POINTS = (360, 240), 60_000

Kind = Literal["image", "mask", "depth", "cloud", "array", "value"]


class Preview(TypedDict):
    kind: Kind
    summary: str
    image: NotRequired[Shown]
    text: NotRequired[str]


def preview(value: Any, images: ImageStore) -> Preview:
    """It may take a tenth of a second, so call it in a thread."""
    kind, summary, picture = _describe(value)
    if picture is None:
        return {"kind": kind, "summary": summary, "text": _text(value)}
    small = to_rgb(picture).copy()
    small.thumbnail((_SIDE, _SIDE))
    small.info = {}
    return {"kind": kind, "summary": summary, "image": images.put(small)}


def is_reconstruction(value: Any) -> bool:
    """Whether it is what `scene.reconstruct` stores."""
    keys = {"poses", "cameras", "points", "colors", "up", "image_indices"}
    return isinstance(value, dict) and keys <= value.keys() and len(value["points"]) > 0


def _describe(value: Any) -> tuple[Kind, str, Image.Image | None]:
    if isinstance(value, Image.Image):
        return "image", f"image, {value.width} × {value.height}", value
    if is_reconstruction(value):
        summary = f"{len(value['poses'])} cameras and {len(value['points']):,} points"
        return "cloud", summary, _from_above(np.asarray(value["points"]))
    if not isinstance(value, np.ndarray):
        size = f" of {len(value):,}" if isinstance(value, list | tuple | dict) else ""
        return "value", type(value).__name__ + size, None
    array, shape = np.asarray(value), " × ".join(map(str, value.shape))
    if array.ndim == 2 and array.size > _SMALL:
        if array.dtype == bool:
            return "mask", f"mask, {shape}, {array.mean():.1%} set", Image.fromarray(array)
        if array.dtype.kind == "f" and array.shape[1] == 3:
            return "cloud", f"{len(array):,} points, from above", _from_above(array)
        if array.dtype.kind == "f" and min(array.shape) > 4 and (known := array[valid_depth(array)]).size:
            return "depth", f"{shape}, {known.min():.2f} to {known.max():.2f}", draw_depth(array)
    return "array", f"{array.dtype} array, {shape or 'one number'}", None


def _from_above(cloud: Array) -> Image.Image | None:
    """The camera is at the bottom, and brighter points are higher."""
    points = cloud[sample_rows(len(cloud), _PLAN_POINTS)].astype(np.float64)
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return None
    low, high = np.percentile(points, (1, 99), axis=0)
    span, (width, height) = np.maximum(high - low, 1e-9), _PLAN_SIZE
    x, _, z = ((points - (low + high) / 2) * 0.9 * min(width / span[0], height / span[2])).T
    column, row = x + width / 2, height / 2 - z
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    level = 0.3 + 0.7 * np.clip((high[1] - points[:, 1]) / span[1], 0, 1)
    plan = np.zeros((height, width))
    np.maximum.at(plan, (row[inside].astype(int), column[inside].astype(int)), level[inside])
    return Image.fromarray((plan[..., None] * (130, 195, 235) + (14, 16, 20)).astype(np.uint8))


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        text = np.array2string(np.asarray(value), precision=3, suppress_small=True, threshold=_SMALL)
    else:
        text = value if isinstance(value, str) else _Short().repr(value)
    return text if len(text) <= _MAX_CHARS else text[: _MAX_CHARS - 1] + "…"


class _Short(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlist = self.maxtuple = self.maxdict = 12
        self.maxstring = self.maxother = 120

    def repr_float(self, value: float, level: int) -> str:
        return repr(float(f"{value:.5g}"))
