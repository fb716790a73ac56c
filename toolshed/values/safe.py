"""Values without pickle: a JSON tree, then the raw bytes of its arrays and images.

The sandbox and HTTP send such messages, and `saved` keeps the same values in a folder.
Nothing is pickled, and `decode` trusts nothing: it builds only the types listed here, and never more bytes
than it was sent.
"""

from __future__ import annotations

import dataclasses
import datetime
import json
import math
import re
import socket
import struct
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image

from toolshed.geometry import Camera, PointCloud

MB = 2**20
MAX_TREE = 8 * MB
MAX_DATA = 256 * MB
MAX_DEPTH = 32
MAX_HASHED = 20_000  # set members and keys other than text, whose hashes could be made to collide
MAX_PIXELS = 64_000_000

_HEADER = struct.Struct("<QQ")
_DTYPE = re.compile(r"[<>|][biufc]\d{1,2}")
MODES = ("1", "L", "LA", "I", "I;16", "F", "RGB", "RGBA", "CMYK", "HSV", "YCbCr")
_DATES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date}
IMAGE_INFO = ("camera", "depth", "focal_per_diagonal", "frame", "video")

Buffer = bytes | bytearray | memoryview


class WireError(ValueError):
    """A value cannot cross, or a message is malformed or past a limit."""


def encode(value: Any, other: Callable[[Any], Any] | None = None) -> list[Buffer]:
    """A message, as chunks to send in order. `other` replaces values of a type that cannot cross."""
    return Encoder(other).message(value)


def decode(tree: Buffer, data: Buffer, decoder: type[Decoder] | None = None) -> Any:
    try:
        return (decoder or Decoder)(memoryview(data)).value(json.loads(bytes(tree)), 0)
    except (WireError, MemoryError):
        raise
    except Exception as error:  # whatever the sender made NumPy, Pillow or json say
        raise WireError(f"The message is malformed ({type(error).__name__}).") from None


def dumps(value: Any) -> bytes:
    """A message in one piece."""
    return b"".join(encode(value))


def loads(message: Buffer, decoder: type[Decoder] | None = None) -> Any:
    if (
        len(message) < _HEADER.size
        or sum(sizes := _HEADER.unpack_from(message)) != len(message) - _HEADER.size
    ):
        raise WireError("The message's length is not what its header says.")
    _check_sizes(*sizes)
    rest = memoryview(message)[_HEADER.size :]
    return decode(rest[: sizes[0]], rest[sizes[0] :], decoder)


def send(channel: socket.socket, chunks: list[Buffer]) -> None:
    for chunk in chunks:
        if len(chunk):
            channel.sendall(chunk)


class Reader:
    """Gathers messages piece by piece, so that a sender which stalls cannot hold its reader."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._expect(_HEADER.size, None)

    def read(self) -> list[Any]:
        """Receive once, and return the message that this completed, if any. Raises `EOFError` at the end."""
        count = self._channel.recv_into(self._buffer[self._filled :])
        if not count:
            raise EOFError
        self._filled += count
        if self._filled < len(self._buffer):
            return []
        whole, tree_size = self._buffer, self._tree_size
        if tree_size is None:
            tree_size, data_size = _HEADER.unpack(whole)
            _check_sizes(tree_size, data_size)
            self._expect(max(1, tree_size + data_size), tree_size)
            return []
        self._expect(_HEADER.size, None)
        return [decode(whole[:tree_size], whole[tree_size:])]

    def _expect(self, size: int, tree_size: int | None) -> None:
        self._buffer = np.empty(size, np.uint8).data  # untouched pages cost nothing
        self._filled, self._tree_size = 0, tree_size


def image_info(info: Mapping[Any, Any]) -> list[Any]:
    """What crosses with an image. Unless it is a video's frame, older readers understand it too."""
    return [info.get(key) for key in (IMAGE_INFO if "frame" in info else IMAGE_INFO[:3])]


def _check_sizes(tree: int, data: int) -> None:
    if tree > MAX_TREE:
        raise WireError(f"Text, numbers and lists are limited to {MAX_TREE // MB} MB; use a NumPy array.")
    if data > MAX_DATA:
        raise WireError(f"Arrays and images are limited to {MAX_DATA // MB} MB in all.")


class _Walk:
    """The limits on one pass over a value."""

    max_hashed: float = MAX_HASHED
    hashed = 0

    def descend(self, depth: int) -> int:
        if depth >= MAX_DEPTH:
            raise WireError(f"Values may nest {MAX_DEPTH} deep at most, and may not contain themselves.")
        return depth + 1

    def count_keys(self, keys: Any) -> None:
        self.hashed += sum(not isinstance(key, str) for key in keys)
        if self.hashed > self.max_hashed:
            raise WireError(f"Sets and dicts may hold {MAX_HASHED:,} keys other than text; use a list.")


class Encoder(_Walk):
    def __init__(self, other: Callable[[Any], Any] | None = None) -> None:
        self.buffers: list[Buffer] = []
        self._other = other
        self._nodes = 0

    def message(self, value: Any) -> list[Buffer]:
        tree = json.dumps(self.tree(value, 0), separators=(",", ":")).encode()
        size = sum(map(len, self.buffers))
        _check_sizes(len(tree), size)
        return [_HEADER.pack(len(tree), size) + tree, *self.buffers]

    def tree(self, value: Any, depth: int) -> Any:
        self._nodes += 1
        _check_sizes(2 * self._nodes, 0)  # shared references can make a small value a vast tree
        if value is None or (isinstance(value, int | float | str) and not isinstance(value, np.generic)):
            if isinstance(value, int) and value.bit_length() > 14_000:
                raise WireError("A whole number may have 4,200 digits at most.")
            return value
        depth = self.descend(depth)
        kind, parts = self.split(value)
        if kind == "other":
            return self.tree(parts[0], depth)
        return self.node(kind, [self.tree(part, depth) for part in parts])

    def node(self, kind: str, parts: list[Any]) -> Any:
        return parts if kind == "list" else {kind: parts}

    def split(self, value: Any) -> tuple[str, list[Any]]:
        """A value's kind and the simpler values that it is made of. For `other`, that is its stand-in."""
        if isinstance(value, list | tuple):
            return "list" if isinstance(value, list) else "tuple", list(value)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "biufc":
            return "other", [value.tolist()]
        if isinstance(value, PointCloud) and value.camera is not None and value.pixels is not None:
            return "cloud", [np.asarray(value), value.camera, value.pixels]
        if isinstance(value, np.ndarray | np.generic):
            self.buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            return "array" if isinstance(value, np.ndarray) else "scalar", [value.dtype.str, *value.shape]
        if isinstance(value, Image.Image):
            if value.mode not in MODES:
                value = value.convert("RGBA" if value.has_transparency_data else "RGB")
            self.buffers.append(value.tobytes())
            return "image", [value.mode, *value.size, len(self.buffers[-1]), *image_info(value.info)]
        if isinstance(value, bytes | bytearray):
            self.buffers.append(value)
            return "bytes", [len(value)]
        if isinstance(value, set | frozenset):
            self.count_keys(value)
            return "set" if isinstance(value, set) else "frozenset", list(value)
        if isinstance(value, Mapping):
            self.count_keys(value)
            return "dict", [part for pair in value.items() for part in pair]
        if isinstance(value, complex):
            return "complex", [value.real, value.imag]
        if isinstance(value, Camera):
            return "camera", list(dataclasses.astuple(value))
        if type(value) in _DATES.values():
            return type(value).__name__, [value.isoformat()]
        if isinstance(value, SimpleNamespace):
            return "fields", [{name: part for name, part in vars(value).items() if name[:1] != "_"}]
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value) if field.name[0] != "_"]
            return "fields", [{name: getattr(value, name) for name in names}]
        if self._other is None:
            raise WireError(
                f"A {type(value).__name__} cannot cross the sandbox's wall. "
                "Use numbers, text, lists, dicts, arrays or images."
            )
        return "other", [self._other(value)]


class Decoder(_Walk):
    max_pixels: float = MAX_PIXELS

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._empty_rows = 0  # rows of empty arrays, which cost nothing to send and much to list

    def value(self, tree: Any, depth: int) -> Any:
        if not isinstance(tree, list | dict):
            return tree
        depth = self.descend(depth)
        kind, parts = ("list", tree) if isinstance(tree, list) else self.node(tree)
        if kind == "image":  # its pixels come before those of the depth map that it carries
            return self._image(*parts, depth=depth)
        return self._build(kind, [self.value(part, depth) for part in parts])

    def node(self, tree: dict[str, Any]) -> tuple[str, list[Any]]:
        ((kind, parts),) = tree.items()
        return kind, parts

    def image(self, mode: str, size: tuple[int, int], pixels: Any) -> Any:
        return Image.frombytes(mode, size, pixels)

    def _build(self, kind: str, parts: list[Any]) -> Any:
        match kind:
            case "list" | "tuple":
                return parts if kind == "list" else tuple(parts)
            case "set" | "frozenset":
                self.count_keys(parts)
                return set(parts) if kind == "set" else frozenset(parts)
            case "dict":
                self.count_keys(parts[::2])
                return dict(zip(parts[::2], parts[1::2], strict=True))
            case "array":
                return self._array(*parts)
            case "scalar":
                return self._array(*parts)[()]
            case "bytes":
                return bytes(self._take(*parts))
            case "complex":
                return complex(*parts)
            case "camera":
                camera = Camera(*parts)
                _expect(camera.width * camera.height <= self.max_pixels, "The camera has too many pixels.")
                return camera
            case "cloud":
                return _cloud(*parts)
            case "fields":
                _expect(all(name[0] != "_" for name in parts[0]), "A field's name starts with '_'.")
                return SimpleNamespace(**parts[0])
        return _DATES[kind].fromisoformat(*parts)

    def _take(self, size: int) -> memoryview:
        _expect(type(size) is int and 0 <= size <= len(self._data), "The message is shorter than it says.")
        taken, self._data = self._data[:size], self._data[size:]
        return taken

    def _array(self, dtype: str, *shape: int) -> np.ndarray[Any, Any]:
        _expect(bool(_DTYPE.fullmatch(dtype)), "Only arrays of numbers can cross.")
        _expect(len(shape) <= 32 and all(type(n) is int and n >= 0 for n in shape), "That is no shape.")
        self._empty_rows += 0 if all(shape) else math.prod(filter(None, shape))
        _expect(self._empty_rows <= MAX_PIXELS // 64, "The empty arrays are too wide.")
        flat = np.frombuffer(self._take(math.prod(shape) * np.dtype(dtype).itemsize), dtype)
        return np.require(flat.reshape(shape), requirements=["ALIGNED", "WRITEABLE"])

    def _image(self, mode: str, width: int, height: int, size: int, *info: Any, depth: int) -> Any:
        _expect(mode in MODES and type(width) is type(height) is int, "That is no image.")
        _expect(0 < width * height <= MAX_PIXELS, f"An image must have 1 to {MAX_PIXELS:,} pixels.")
        _expect(width * height <= 8 * size, "The image has more pixels than were sent.")
        image = self.image(mode, (width, height), self._take(size))
        kinds = (Camera, np.ndarray, float, tuple, np.ndarray)
        for key, kind, tree in zip(IMAGE_INFO, kinds, info, strict=False):  # older senders know fewer keys
            if isinstance(value := self.value(tree, depth), kind):
                image.info[key] = value
        return image


def _cloud(points: Any, camera: Any, pixels: Any) -> Any:
    fits = (
        isinstance(camera, Camera)
        and points.shape == (*pixels.shape, 3)
        and pixels.ndim == 1
        and pixels.dtype.kind in "iu"
        and (not len(pixels) or 0 <= pixels.min() <= pixels.max() < camera.width * camera.height)
    )
    _expect(fits, "The point cloud's pixels do not fit its points and camera.")
    return PointCloud(points, camera, pixels)


def _expect(condition: bool, problem: str) -> None:
    if not condition:
        raise WireError(problem)
