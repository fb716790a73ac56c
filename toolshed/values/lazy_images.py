"""Images that decode their pixels on first use, as those from `Image.open` do.

A worker that has kept an image's encoding needs only its hash and its size, and both come from the buffer.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from io import BytesIO
from typing import Any

from PIL import Image

from toolshed.values import trusted

_loading = threading.Lock()


class _LazyImage(Image.Image):
    """It becomes a plain image when it loads. Until then `trusted.encode` reads `undecoded`."""

    def load(self) -> Any:
        with _loading:
            if type(self) is _LazyImage:
                self.im = trusted._image(self.mode, self.size, vars(self)["undecoded"], None, {}).im
                del vars(self)["undecoded"]
                self.__class__ = Image.Image  # type: ignore[assignment]
        return Image.Image.load(self)

    def __eq__(self, other: object) -> bool:  # Pillow compares classes first
        for image in (self, other):
            if isinstance(image, _LazyImage):
                image.load()
        return self == other

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.load()
        return self.__reduce_ex__(protocol)


def _lazy_image(mode: str, size: tuple[int, int], pixels: Any, palette: Any, info: Any) -> Image.Image:
    if palette or not hasattr(image := _LazyImage(), "_mode"):  # before Pillow 10.1
        return trusted._image(mode, size, pixels, palette, info)
    vars(image).update(_mode=mode, _size=size, info=info, undecoded=pixels)
    return image


class _Unpickler(trusted._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return _lazy_image if found is trusted._image else found


def decode_lazily(data: trusted.Buffer, buffers: Iterable[trusted.Buffer] = ()) -> Any:
    """`trusted.decode`, for the arguments of a tool."""
    if not (buffers := list(buffers)):
        return trusted.decode(data)
    unpickler = _Unpickler(BytesIO(data))
    unpickler.buffers = buffers
    return unpickler.load()
