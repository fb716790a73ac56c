"""Masks in COCO's compressed run-length form."""

from __future__ import annotations

from typing import TypedDict

import numpy as np

from toolshed.geometry import Array


class Rle(TypedDict):
    size: list[int]  # height, width
    counts: str


def encode(mask: Array) -> Rle:
    """Runs go down the columns and start with background. Each is a step from the last of its kind."""
    flat = np.asarray(mask, dtype=bool).ravel(order="F")
    changes = np.flatnonzero(np.diff(flat, prepend=False))
    runs = np.diff(changes, prepend=0, append=flat.size)
    steps = runs.copy()
    steps[3:] -= runs[1:-2]
    letters = bytearray()
    for step in steps.tolist():
        while not -16 <= step < 16:  # five bits a letter, lowest first; the sixth says that more follow
            letters.append(48 + 32 + (step & 31))
            step >>= 5
        letters.append(48 + (step & 31))
    return {"size": list(mask.shape), "counts": letters.decode()}


def decode(rle: Rle) -> Array:
    runs: list[int] = []
    step = shift = 0
    for letter in rle["counts"].encode():
        bits = letter - 48
        step |= (bits & 31) << shift
        shift += 5
        if not bits & 32:
            step -= (1 << shift) if bits & 16 else 0
            runs.append(step + (runs[-2] if len(runs) > 2 else 0))
            step = shift = 0
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(rle["size"], order="F")
