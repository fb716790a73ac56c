"""A conversation's images and variables as JSON and plain files. Nothing is pickled."""

from __future__ import annotations

import dataclasses
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from toolshed._util.files import inside, replacing
from toolshed.errors import InputError
from toolshed.geometry import Camera
from toolshed.geometry.cloud import PointCloud
from toolshed.images import load_image, to_rgb
from toolshed.records import Blobs
from toolshed.values.trusted import digest

MAX_ARRAY_BYTES = 256 * 2**20
_MAX_DEPTH = 32
_ARRAY = re.compile(r"blobs/[0-9a-f]{32}\.npy")
_IMAGE_INFO = ("camera", "depth", "focal_per_diagonal")


class Values:
    """Text, whole and finite numbers, booleans and null stand for themselves; all else is `{"type": ...}`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._blobs = Blobs(folder)
        self._images: dict[str, Image.Image] = {}

    def save(self, value: Any, depth: int = 0) -> Any:
        def each(items: Any) -> list[Any]:
            return [self.save(item, depth + 1) for item in items]

        if isinstance(value, np.generic):
            value = value.item()
        if depth > _MAX_DEPTH:
            raise TypeError("It is nested too deeply to save.")
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list | tuple):
            return {"type": "list" if isinstance(value, list) else "tuple", "items": each(value)}
        if isinstance(value, dict):
            return {"type": "dict", "keys": each(value), "items": each(value.values())}
        if isinstance(value, Camera):
            return {"type": "camera", "fields": dataclasses.asdict(value)}
        if isinstance(value, Image.Image):
            info = {key: self.save(value.info[key]) for key in _IMAGE_INFO if key in value.info}
            return {"type": "image", "blob": self._blobs.put(to_rgb(value))["blob"], "info": info}
        if isinstance(value, PointCloud):
            return {"type": "cloud", "items": each((np.asarray(value), value.camera, value.pixels))}
        if isinstance(value, np.ndarray) and not value.dtype.hasobject and value.nbytes <= MAX_ARRAY_BYTES:
            name = f"blobs/{digest(np.asarray(value))}.npy"
            if not (self._folder / name).exists():
                (self._folder / "blobs").mkdir(exist_ok=True)
                with replacing(self._folder / name) as file:
                    np.save(file, value, allow_pickle=False)
            return {"type": "array", "blob": name}
        raise TypeError(f"This {type(value).__name__} has no saved form, or is too large.")

    def load(self, saved: Any) -> Any:
        if not isinstance(saved, dict):
            return saved
        items = [self.load(item) for item in saved.get("items", ())]
        match saved["type"]:
            case "float":
                return float(saved["text"])
            case "list":
                return items
            case "tuple":
                return tuple(items)
            case "dict":
                return dict(zip(map(self.load, saved["keys"]), items, strict=True))
            case "camera":
                return Camera(**saved["fields"])
            case "cloud":
                return PointCloud(*items)
            case "image":
                return self._image(saved)
            case "array" if _ARRAY.fullmatch(saved["blob"]):
                # Mapped, so that a header cannot claim more memory than its file has.
                return np.array(np.lib.format.open_memmap(inside(self._folder, saved["blob"]), "r"))
        raise InputError(f"it holds a value of the unknown type {str(saved['type'])[:40]!r}")

    def _image(self, saved: dict[str, Any]) -> Image.Image:
        """A message, the list of images and a variable often hold the same one, which is read once."""
        if (key := repr(saved)) not in self._images:
            image = load_image(inside(self._folder, saved["blob"]))
            image.info = {name: self.load(part) for name, part in saved["info"].items()}
            self._images[key] = image
        return self._images[key]
