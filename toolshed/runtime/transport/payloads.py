"""Large values travel as handles: they are stored once and load only where they are read."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import pickle
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, cast

import numpy as np
import ray
from PIL.Image import Image

from toolshed._util.event_loop import run_blocking
from toolshed.errors import BadCall, ToolFault, unknown
from toolshed.runtime.transport import segments
from toolshed.runtime.transport.messages import Reply
from toolshed.runtime.transport.refs import BufferLost, fetch
from toolshed.tool_result import CallInfo, Outcome, ToolResult
from toolshed.values.trusted import Buffer, Encoded, decode, digest, encode, hash_bytes, pixel_fingerprint

_LOAD_ATTEMPTS = 4
_lock = threading.Lock()
_by_content: weakref.WeakValueDictionary[str, Stored] = weakref.WeakValueDictionary()
_by_address: weakref.WeakValueDictionary[tuple[int, int], Stored] = weakref.WeakValueDictionary()
_images: weakref.WeakValueDictionary[tuple[str, str], Handle] = weakref.WeakValueDictionary()

#: Repeats the pure call that made a lost buffer, and points the `Stored` at the new one.
Restore = Callable[["Stored"], Coroutine[Any, Any, None]]


class Stored:
    """One buffer in the object store or in a segment, which is freed with the last reference to it."""

    __slots__ = ("__weakref__", "_view", "key", "ref", "restore")

    def __init__(self, key: str, ref: Any, restore: Restore | None = None) -> None:
        self.key = key
        self.ref = ref
        self.restore = restore
        self._view: memoryview | None = None

    def load(self) -> memoryview:
        for _ in range(_LOAD_ATTEMPTS):
            if self._view is not None:
                return self._view
            try:
                self._view = fetch(self.ref)
            except BufferLost as error:
                if self.restore is None:
                    raise ToolFault(f"A value was lost and cannot be made again: {error}") from error
                run_blocking(self.restore(self))
            else:
                with _lock:  # so that an array read from here is passed on without a copy or a hash
                    _by_address[_address(self._view)] = self
        raise ToolFault("A value was lost each time that it was made again.")


class Handle(Encoded):
    """A value that can be passed to a tool without loading it here."""

    __slots__ = ("__weakref__",)
    buffers: tuple[Stored, ...]

    def key(self) -> str:
        return hash_bytes(self.data, *(buffer.key.encode() for buffer in self.buffers))

    def load(self) -> Any:
        return decode(self.data, [buffer.load() for buffer in self.buffers])


def pack(value: Any) -> Handle:
    """Encode a value, storing its large buffers unless they are stored already."""
    if isinstance(value, Handle):
        return value
    with _packing_errors():
        data, buffers = encode(value)
        return Handle(data, tuple(map(_store, buffers)))


def pack_image(image: Image) -> Handle:
    """`pack` for an episode's image. A group's rollouts bring copies of one, which share a handle."""
    with _packing_errors():
        key = pixel_fingerprint(image), digest(image.info)
    if (handle := _images.get(key)) is None:
        handle = _images[key] = pack(image)
    return handle


@contextlib.contextmanager
def _packing_errors() -> Iterator[None]:
    try:
        yield
    except (ray.exceptions.RayError, MemoryError) as error:
        raise ToolFault(f"An argument could not be stored: {error!r}") from error
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise BadCall(f"An argument cannot be sent to another process: {error}") from error


def _store(buffer: Buffer | Stored) -> Stored:
    if isinstance(buffer, Stored):
        return buffer
    with _lock:
        stored = _by_address.get(_address(buffer))
    if stored is not None:
        return stored
    key = hash_bytes(buffer)
    with _lock:
        stored = _by_content.get(key)
        if stored is None:
            stored = _by_content[key] = Stored(key, segments.share_or_put(buffer))
    return stored


def _address(buffer: Buffer) -> tuple[int, int]:
    return np.frombuffer(buffer, np.uint8).ctypes.data, len(buffer)


def pack_result(result: ToolResult) -> tuple[bytes, list[Buffer]]:
    """A result's body and its large buffers. An array that is both value and variable is listed once."""
    buffers: list[Buffer] = []
    places: dict[tuple[int, int], int] = {}
    parts: dict[int, tuple[bytes, list[int]]] = {}

    def part(value: Any) -> tuple[bytes, list[int]]:
        if id(value) not in parts:
            data, large = encode(value)
            for buffer in large:
                if places.setdefault(_address(buffer), len(buffers)) == len(buffers):
                    buffers.append(buffer)
            parts[id(value)] = data, [places[_address(buffer)] for buffer in large]
        return parts[id(value)]

    variables = {str(name): part(value) for name, value in result.variables.items()}
    body = (
        result.info.traceback,
        str(result.text),
        result.side_effects,
        part(result.value),
        variables,
        [*map(part, result.image)],
        [*map(part, result.video)],
    )
    return pickle.dumps(body, 5), buffers


class RemoteResult(ToolResult):
    """A result whose value, images and variables load when they are first read."""

    def __init__(self, reply: Reply, info: CallInfo, restore: Restore | None) -> None:
        self.outcome = cast(Outcome, reply.status)
        self.stored = [Stored(blob.key, blob.ref, restore) for blob in reply.blobs]
        traceback, *body = pickle.loads(reply.body)
        self.info = dataclasses.replace(info, traceback=traceback) if traceback else info
        self.text, self.side_effects, self._value, self._variables, self._images, self._videos = body

    def _handle(self, part: tuple[bytes, Sequence[int]]) -> Handle:
        data, indices = part
        return Handle(data, tuple(self.stored[index] for index in indices))

    def handle(self, name: str | None = None) -> Handle:
        if name is None:
            return self._handle(self._value)
        if name not in self._variables:
            raise KeyError(unknown("variable", name, self._variables))
        return self._handle(self._variables[name])

    def outputs(self) -> tuple[dict[str, Any], list[Any]]:
        return {name: self.handle(name) for name in self._variables}, [*map(self._handle, self._images)]

    @functools.cached_property
    def value(self) -> Any:
        return self.handle().load()

    @functools.cached_property
    def variables(self) -> dict[str, Any]:  # type: ignore[override]
        return {name: self.handle(name).load() for name in self._variables}

    @functools.cached_property
    def image(self) -> list[Image]:  # type: ignore[override]
        return [self._handle(part).load() for part in self._images]

    @functools.cached_property
    def video(self) -> list[Any]:  # type: ignore[override]
        return [self._handle(part).load() for part in self._videos]

    def __reduce__(self) -> tuple[Callable[[], ToolResult], tuple[()], dict[str, Any]]:
        """Pickle and copy as a plain result, which needs no cluster."""
        names = "value", "text", "image", "video", "variables", "outcome", "info", "side_effects"
        return ToolResult, (), {name: getattr(self, name) for name in names}
