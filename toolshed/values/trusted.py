"""Values as bytes that load under any NumPy, with their large buffers kept apart and uncopied.

Pickled NumPy 2 arrays do not load under NumPy 1, so arrays cross as dtype, shape and buffer.
"""

from __future__ import annotations

import io
import pickle
import sys
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from toolshed.errors import InputError

#: A buffer of this many bytes or more is kept apart from the pickle that refers to it.
LARGE = 64 * 1024

Buffer = bytes | memoryview
_decoding = threading.Lock()
_LEAST_MEAN_RUN = 32  # a mask with shorter runs travels as it is
_BAND_PIXELS = 2**16
_PLAIN = frozenset({type(None), bool, int, float})


class Encoded:
    """An already encoded value, which `encode` places in a larger one without decoding it."""

    __slots__ = ("buffers", "data")

    def __init__(self, data: Any, buffers: tuple[Any, ...]) -> None:
        self.data = data
        self.buffers = buffers


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, hashing: bool) -> None:
        super().__init__(file, protocol=5)
        self.fast = True  # no memo, so that equal values give equal bytes
        self.hashing = hashing
        self.buffers: list[Any] = []

    def persistent_id(self, value: Any) -> int | str | None:
        if self.hashing and type(value) in (set, frozenset):  # equal sets can iterate in different orders
            return " ".join([type(value).__name__, *sorted(map(digest, value))])
        if type(value) is _Apart:
            self.buffers.append(value.buffer)
            return len(self.buffers) - 1
        if type(value) is bytes and len(value) >= LARGE:
            self.buffers.append(value)
            return -len(self.buffers)  # negative: give it back as bytes, not as a view
        return None

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            if value.dtype.hasobject:
                return _object_array, (value.shape, value.ravel().tolist())
            if not self.hashing and (runs := _run_lengths(value)) is not None:
                return _mask, (value.shape, runs)
            flat = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
            return _array, (np.lib.format.dtype_to_descr(value.dtype), value.shape, _apart_if_large(flat))
        if isinstance(value, np.generic):
            return _scalar, (np.asarray(value),)
        if isinstance(value, Image.Image):
            # `Image.open` decodes on first use, and not safely from several threads. And `tobytes` holds
            # the GIL, so threads that ran it side by side would only starve the event loops.
            if (pixels := vars(value).get("undecoded")) is None:  # see `lazy_images`
                with _decoding:
                    pixels = value.tobytes()
            palette = value.palette and (value.palette.mode, value.getpalette(None))
            return _image, (value.mode, value.size, _apart_if_large(pixels), palette, value.info)
        if type(value).__name__ == "Tensor" and self.hashing:  # its pickle names its place in memory
            return _array, (str(value.dtype), value.detach().cpu().double().numpy())
        if isinstance(value, Encoded):
            return decode, (value.data, [_Apart(buffer) for buffer in value.buffers])
        if isinstance(value, type | types.FunctionType) and _has_no_import_path(value):
            from ray import cloudpickle

            return pickle.loads, (cloudpickle.dumps(value),)
        return NotImplemented


class _Apart:
    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer


def _apart_if_large(buffer: Buffer) -> _Apart | bytes:
    return _Apart(buffer) if len(buffer) >= LARGE else bytes(buffer)


class _Unpickler(pickle.Unpickler):
    buffers: list[Buffer]

    def persistent_load(self, index: int) -> Buffer:
        return self.buffers[index] if index >= 0 else bytes(self.buffers[-index - 1])


def encode(value: Any, *, hashing: bool = False) -> tuple[bytes, list[Any]]:
    """A pickle, and the large buffers (or what an `Encoded` has in their place) that it refers to."""
    if type(value) in _PLAIN or (type(value) is str and len(value) < LARGE):
        return pickle.dumps(value, 5), []
    file = io.BytesIO()
    pickler = _Pickler(file, hashing)
    try:
        pickler.dump(value)
    except (RecursionError, ValueError):  # it refers to itself, which takes the memo
        file = io.BytesIO()
        pickler = _Pickler(file, hashing)
        pickler.fast = False
        pickler.dump(value)
    data = file.getvalue()
    if len(data) >= 2 * LARGE and type(value) is not Encoded:  # a long list or text: its pickle goes apart
        return encode(Encoded(_Apart(data), tuple(pickler.buffers)))
    return data, pickler.buffers


def decode(data: Buffer, buffers: Iterable[Buffer] = ()) -> Any:
    """The value again. Large arrays are read-only, and may view their buffers; all else is a fresh copy."""
    if not (buffers := list(buffers)):
        return pickle.loads(data)
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.buffers = buffers
    return unpickler.load()


def digest(value: Any) -> str:
    """A hash of a value's content."""
    data, buffers = encode(value, hashing=True)
    return hash_bytes(data, *buffers)


def pixel_fingerprint(image: Image.Image) -> str:
    """A hash of what an image shows, for telling copies before they are encoded.

    It reads a band of rows at a time. Most of the time of a whole `tobytes` goes to getting fresh memory.
    """
    try:
        with _decoding:
            image.load()
    except (OSError, AssertionError) as error:  # Pillow asserts that the file is still open
        cause = str(error) or "its file was closed first"
        raise InputError(f"An image cannot be read: {cause}. Call its load() where you open it.") from error
    palette = image.palette and (image.palette.mode, image.getpalette(None))
    state = xxhash.xxh3_128(repr((image.mode, image.size, palette, image.info.get("transparency"))).encode())
    rows = max(1, _BAND_PIXELS // max(1, image.width))
    for top in range(0, image.height, rows):
        state.update(image.crop((0, top, image.width, min(top + rows, image.height))).tobytes())
    return state.hexdigest()


def hash_bytes(*chunks: Buffer) -> str:
    state = xxhash.xxh3_128()
    for chunk in chunks:
        state.update(len(chunk).to_bytes(8, "little"))
        state.update(chunk)
    return state.hexdigest()


def _has_no_import_path(value: type | Callable[..., Any]) -> bool:
    module = value.__module__
    return module == "__main__" or module not in sys.modules or "<" in value.__qualname__


def _array(descr: Any, shape: tuple[int, ...], buffer: Buffer) -> np.ndarray[Any, Any]:
    array = np.frombuffer(buffer, np.lib.format.descr_to_dtype(descr)).reshape(shape)
    return array if array.nbytes >= LARGE else array.copy()


def _run_lengths(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any] | None:
    """For a large mask with few edges, the lengths of its runs, beginning with one of False. Else None.

    An object's mask shrinks to some kilobytes, which travel inside the message and skip the object store.
    """
    if array.dtype != bool or array.size < LARGE:
        return None
    flat = array.reshape(-1)
    changes = flat[1:] != flat[:-1]
    if np.count_nonzero(changes) > flat.size // _LEAST_MEAN_RUN:
        return None
    starts = np.concatenate([[0] * (1 + bool(flat[0])), np.flatnonzero(changes) + 1])
    return np.diff(starts, append=flat.size).astype(np.min_scalar_type(flat.size))


def _mask(shape: tuple[int, ...], runs: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    mask = np.repeat(np.arange(len(runs)) % 2 == 1, runs.astype(np.intp)).reshape(shape)
    mask.flags.writeable = False  # as every large array is
    return mask


def _object_array(shape: tuple[int, ...], items: list[Any]) -> np.ndarray[Any, Any]:
    return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)


def _scalar(array: np.ndarray[Any, Any]) -> Any:
    return array[()]


def _image(
    mode: str, size: tuple[int, int], pixels: Buffer, palette: Any, info: dict[Any, Any]
) -> Image.Image:
    image = Image.new(mode, size, None)  # `Image.frombytes` would first fill it with black
    image.frombytes(pixels)
    if palette:
        image.putpalette(palette[1], palette[0])
    image.info = info
    return image
