"""References to large buffers.

A reference is Ray's `ObjectRef`, or any object whose `hex()` gives its id and whose `load()` gives its bytes
or raises `BufferLost`.
"""

from __future__ import annotations

import pickle
import uuid
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ray

from toolshed.values.trusted import Buffer

_FETCH_S = 120.0  # Ray would wait for ever for a buffer whose owner is frozen


class BufferLost(Exception):
    """The process or node that held a buffer has gone."""


@dataclass(frozen=True, eq=False)
class InlineRef:
    """A buffer that travels inside its message, as those of a process without Ray do."""

    data: Buffer = field(repr=False)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def hex(self) -> str:
        return self.id

    def load(self) -> Buffer:
        return self.data

    def __reduce__(self) -> tuple[Any, ...]:
        return InlineRef, (bytes(self.data), self.id)


@dataclass(frozen=True)
class LostRef:
    """A buffer that could not be delivered. Its reader finds it lost, and has it made again."""

    id: str

    def hex(self) -> str:
        return self.id

    def load(self) -> bytes:
        raise BufferLost("The server that held this value has gone.")


def fetch(ref: Any) -> memoryview:
    """A reference's buffer, or `BufferLost`."""
    try:
        found = ray.get(ref, timeout=_FETCH_S) if isinstance(ref, ray.ObjectRef) else ref.load()
        return memoryview(found).toreadonly()
    except ray.exceptions.RayError as error:
        raise BufferLost(str(error)) from error


def put(buffer: Buffer) -> Any:
    """A reference that holds on any machine."""
    if ray.is_initialized():
        return ray.put(OutOfBand(buffer))
    # NumPy copies without holding the GIL, which `bytes` would hold for a tenth of a second at 200 MB.
    return InlineRef(buffer if type(buffer) is bytes else np.frombuffer(buffer, np.uint8).copy().data)


class OutOfBand:
    """A buffer in the form that Ray copies once and then maps into its readers. Bare, it is copied thrice."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return memoryview, (pickle.PickleBuffer(self._buffer),)
