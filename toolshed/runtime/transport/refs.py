"""Stand-ins for Ray's `ObjectRef`, for buffers that are not in this process's object store."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field

from ray.exceptions import RayError


@dataclass(frozen=True, eq=False)
class HeldRef:
    """A buffer of a process that has no Ray."""

    data: bytes = field(repr=False)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def hex(self) -> str:
        return self.id

    def load(self) -> bytes:
        return self.data


@dataclass(frozen=True)
class GoneRef:
    """A buffer that was lost with its server. It fails as a lost object does, and so gets made again."""

    id: str

    def hex(self) -> str:
        return self.id

    def load(self) -> bytes:
        raise RayError("The server that held this value has gone.")
