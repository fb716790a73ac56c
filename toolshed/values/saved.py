"""The `safe` codec with a folder for its storage, as saved conversations use it.

Arrays and images are files under `blobs/`, and the tree is strict JSON: text, whole and finite numbers,
booleans and null stand for themselves, and all else is `{"type": ...}`. Later releases must read this form.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from toolshed._util.files import inside, replacing
from toolshed.errors import InputError
from toolshed.geometry import Camera, PointCloud
from toolshed.values import safe
from toolshed.values.trusted import digest

_ARRAY = re.compile(r"blobs/[0-9a-f]{32}\.npy")
_CAMERA = [field.name for field in dataclasses.fields(Camera)]


class Saver(safe.Encoder):
    """`tree(value)` gives a value's saved form. `write_image` stores an image, and gives its file's name."""

    max_hashed = math.inf

    def __init__(self, folder: Path, write_image: Callable[[Image], str]) -> None:
        super().__init__()
        self._folder, self._write_image = folder, write_image

    def tree(self, value: Any, depth: int = 0) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": str(value)}
        return super().tree(value, depth)

    def split(self, value: Any) -> tuple[str, list[Any]]:
        if isinstance(value, Image):
            return "image", [self._write_image(value), *map(value.info.get, safe.IMAGE_INFO)]
        if isinstance(value, PointCloud):
            return "cloud", [np.asarray(value), value.camera, value.pixels]
        if not isinstance(value, np.ndarray):
            return super().split(value)
        if value.dtype.hasobject or value.nbytes > safe.MAX_DATA:
            raise safe.WireError("This array holds objects, or is too large to save.")
        path = self._folder / f"blobs/{digest(np.asarray(value))}.npy"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            with replacing(path) as file:
                np.save(file, value, allow_pickle=False)
        return "array", [f"blobs/{path.name}"]

    def node(self, kind: str, parts: list[Any]) -> Any:
        match kind:
            case "list" | "tuple" | "cloud":
                return {"type": kind, "items": parts}
            case "dict":
                return {"type": kind, "keys": parts[::2], "items": parts[1::2]}
            case "camera":
                return {"type": kind, "fields": dict(zip(_CAMERA, parts, strict=True))}
            case "array":
                return {"type": kind, "blob": parts[0]}
            case "image":
                info = {
                    key: part
                    for key, part in zip(safe.IMAGE_INFO, parts[1:], strict=True)
                    if part is not None
                }
                return {"type": kind, "blob": parts[0], "info": info}
        raise safe.WireError(f"A {kind} has no saved form.")


class Loader(safe.Decoder):
    """`value(tree)` gives a saved value again."""

    max_hashed = max_pixels = math.inf

    def __init__(self, folder: Path, read_image: Callable[[Path], Image]) -> None:
        self._folder, self._read_image = folder, read_image
        self._images: dict[str, Image] = {}  # a message and a variable often hold the same one

    def value(self, tree: Any, depth: int = 0) -> Any:
        match tree:
            case {"type": "float", "text": text}:
                return float(text)
            case {"type": "array", "blob": name} if _ARRAY.fullmatch(name):
                # Mapped, so that a header cannot claim more memory than its file has.
                return np.array(np.lib.format.open_memmap(inside(self._folder, name), "r"))
            case {"type": "cloud", "items": parts}:  # unlike a message's, it may have no camera
                return PointCloud(*self.value(parts, depth))
            case {"type": "image", "blob": name, "info": info}:
                if (key := repr(tree)) not in self._images:
                    self._images[key] = self._read_image(inside(self._folder, name))
                    self._images[key].info = {field: self.value(part) for field, part in info.items()}
                return self._images[key]
        return super().value(tree, depth)

    def node(self, tree: dict[str, Any]) -> tuple[str, list[Any]]:
        match kind := tree["type"]:
            case "list" | "tuple":
                return kind, tree["items"]
            case "dict":
                return kind, [part for pair in zip(tree["keys"], tree["items"], strict=True) for part in pair]
            case "camera":
                return kind, [tree["fields"][name] for name in _CAMERA]
        raise InputError(f"it holds a value of the unknown type {str(kind)[:40]!r}")
