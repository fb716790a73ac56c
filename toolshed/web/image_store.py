"""The images that pages have uploaded or are to show, in memory and by the hash of their content."""

from __future__ import annotations

import io
import threading
import weakref
from typing import TypedDict

from cachetools import LRUCache
from PIL import Image

from toolshed.errors import InputError
from toolshed.images import depth_of, to_rgb
from toolshed.images.video import MAX_CARRIED_BYTES
from toolshed.values.trusted import digest

MAX_UPLOAD_BYTES = 64 * 2**20
MAX_VIDEO_UPLOAD_BYTES = MAX_CARRIED_BYTES  # so that tools can decode other frames of any upload
_KEPT_PIXELS = 256_000_000


class Shown(TypedDict):
    """An image as a page gets it. `url` is relative, and takes `?side=N` for a smaller copy."""

    id: str
    url: str
    width: int
    height: int
    has_depth: bool


class ImageStore:
    """Past `max_pixels` in all, the images that were used longest ago go, unless a page holds them."""

    def __init__(self, max_pixels: int = _KEPT_PIXELS) -> None:
        self._images = LRUCache[str, Image.Image](
            max_pixels, lambda image: min(image.width * image.height, max_pixels)
        )
        self._alive: weakref.WeakValueDictionary[str, Image.Image] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def put(self, image: Image.Image) -> Shown:
        key = digest(image)
        with self._lock:
            self._images[key] = self._alive.setdefault(key, image)
        return {
            "id": key,
            "url": f"api/images/{key}",
            "width": image.width,
            "height": image.height,
            "has_depth": depth_of(image) is not None,
        }

    def get(self, key: str) -> Image.Image:
        with self._lock:
            if (image := self._alive.get(key)) is None:
                raise InputError("The app no longer holds this image. Add it again.")
            self._images.get(key)  # marks it as just used
            return image


def to_jpeg(image: Image.Image, side: int) -> bytes:
    """A copy for looking at, no longer than `side`. Full colour resolution keeps the tools' thin marks."""
    copy = to_rgb(image).copy()
    copy.thumbnail((side, side))
    file = io.BytesIO()
    copy.save(file, "JPEG", quality=90, subsampling=0, comment=b"")
    return file.getvalue()
