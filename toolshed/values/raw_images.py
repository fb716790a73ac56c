"""Pass an image from one codec to the other without Pillow, which would copy its pixels twice.

The HTTP server only forwards images: from a client's `safe` message to a worker's `trusted` one, and back.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any

from PIL import Image

from toolshed.values import safe, trusted


@dataclass
class RawImage:
    """An image's bytes as `Image.tobytes` gives them. Either codec encodes it as the PIL image."""

    mode: str
    size: tuple[int, int]
    pixels: Any
    info: dict[str, Any] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return trusted._image, (self.mode, self.size, trusted._apart_if_large(self.pixels), None, self.info)


class RawDecoder(safe.Decoder):
    def image(self, mode: str, size: tuple[int, int], pixels: Any) -> RawImage:
        row = len(Image.new(mode, (size[0], 1)).tobytes())
        if len(pixels) != row * size[1]:  # or the worker would be the one to find out
            raise safe.WireError("The image's pixels do not fit its mode and size.")
        return RawImage(mode, size, pixels)


class RawEncoder(safe.Encoder):
    def split(self, value: Any) -> tuple[str, list[Any]]:
        if not isinstance(value, RawImage):
            return super().split(value)
        self.buffers.append(value.pixels)
        return "image", [value.mode, *value.size, len(value.pixels), *safe.image_info(value.info)]


class _RawUnpickler(trusted._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return _raw_image if found is trusted._image else found


def _raw_image(mode: str, size: tuple[int, int], pixels: Any, palette: Any, info: dict[str, Any]) -> Any:
    if mode in safe.MODES:
        return RawImage(mode, size, pixels, info)
    return trusted._image(mode, size, pixels, palette, info)


def decode_raw(data: bytes, buffers: Iterable[trusted.Buffer]) -> Any:
    """`trusted.decode`, with a `RawImage` that views its buffer for each image that `safe` sends as it is."""
    unpickler = _RawUnpickler(BytesIO(data))
    unpickler.buffers = list(buffers)
    return unpickler.load()
