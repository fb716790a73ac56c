"""Masks in COCO's compressed run-length form, and work on them that needs no array of the image's size."""

from __future__ import annotations

import math
from typing import TypedDict

import numpy as np
from PIL import Image

from toolshed.geometry import Array


class Rle(TypedDict):
    size: list[int]  # height, width
    counts: str


def encode(mask: Array) -> Rle:
    inside = np.asarray(mask, dtype=bool)
    left, top, right, bottom = bounds(inside)
    return _encode_part(inside[top:bottom, left:right], left, top, inside.shape[1], inside.shape[0])


def decode(rle: Rle) -> Array:
    lengths = _lengths(rle)
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(rle["size"], order="F")


def bounds(mask: Array) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of a boolean mask, in pixels; zeros if it is empty."""
    columns, rows = np.flatnonzero(mask.any(axis=0)), np.flatnonzero(mask.any(axis=1))
    return (int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1) if len(rows) else (0,) * 4


def runs(rle: Rle) -> Array:
    """The start and end of each run of set pixels, as N×2, with pixels counted down the columns."""
    ends = np.cumsum(_lengths(rle))
    return ends[: len(ends) // 2 * 2].reshape(-1, 2)


def area(set_runs: Array) -> int:
    return int(np.diff(set_runs).sum())


def shared_area(first: Array, second: Array) -> int:
    """How many pixels lie in both masks, each given as its `runs`."""
    if not len(first):
        return 0
    set_before = np.repeat(np.cumsum(np.diff(first, axis=1)), 2)[:-1]  # at each start and end but the first
    return int(np.diff(np.interp(second, first.ravel(), np.append(0, set_before))).sum())


def scaled_part(rle: Rle, width: int, height: int) -> tuple[Image.Image, int, int]:
    """The mask at another size, as a grey picture of the part that it covers, with its left and top."""
    mask = decode(rle)
    across, down = width / mask.shape[1], height / mask.shape[0]
    x0, y0, x1, y1 = bounds(mask)
    left, top = max(0, math.floor((x0 - 1) * across)), max(0, math.floor((y0 - 1) * down))
    right, bottom = min(width, math.ceil((x1 + 1) * across)), min(height, math.ceil((y1 + 1) * down))
    # The decoded mask lies in memory by columns, so it is resized on its side, which spares a copy.
    source = (
        top / down,
        left / across,
        min(bottom / down, mask.shape[0]),
        min(right / across, mask.shape[1]),
    )
    sideways = Image.fromarray(mask.T.view(np.uint8) * np.uint8(255))
    part = sideways.resize((bottom - top, right - left), Image.Resampling.BILINEAR, source)
    return part.transpose(Image.Transpose.TRANSPOSE), left, top


def resized(rle: Rle, width: int, height: int) -> Rle:
    if rle["size"] == [height, width]:
        return rle
    part, left, top = scaled_part(rle, width, height)
    return _encode_part(np.asarray(part) > 127, left, top, width, height)


def _encode_part(part: Array, left: int, top: int, width: int, height: int) -> Rle:
    """A mask that is empty outside `part`. Runs go down the columns and start with background."""
    columns, rows = np.nonzero(np.diff(part, axis=0, prepend=False, append=False).T)
    # A run that goes on in the next column ends and starts at one position, which is then no change.
    positions, counts = np.unique((columns + left) * height + rows + top, return_counts=True)
    changes = positions[(counts == 1) & (positions < width * height)]
    lengths = np.diff(changes, prepend=0, append=width * height)
    steps = lengths.copy()
    steps[3:] -= lengths[1:-2]  # each length is stored as its difference from the last of its kind
    letters = bytearray()
    for step in steps.tolist():
        while not -16 <= step < 16:  # five bits a letter, lowest first; the sixth says that more follow
            letters.append(48 + 32 + (step & 31))
            step >>= 5
        letters.append(48 + (step & 31))
    return {"size": [height, width], "counts": letters.decode()}


def _lengths(rle: Rle) -> list[int]:
    lengths: list[int] = []
    step = shift = 0
    for letter in rle["counts"].encode():
        bits = letter - 48
        step |= (bits & 31) << shift
        shift += 5
        if not bits & 32:
            step -= (1 << shift) if bits & 16 else 0
            lengths.append(step + (lengths[-2] if len(lengths) > 2 else 0))
            step = shift = 0
    return lengths
