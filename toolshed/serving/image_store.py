"""The input images of a server's episodes: one handle for each distinct image, bounded in bytes."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

#: A client that was asked for an image has this long to begin sending it, before another is asked.
CLAIM_S = 10.0
#: An image that no episode uses is kept this long, for the rest of its group, unless its room is needed.
UNUSED_S = 30.0


@dataclass
class _Entry:
    size: int
    users: int = 0
    handle: Any = None
    claimed_until: float = 0.0
    arrived: asyncio.Event = field(default_factory=asyncio.Event)


class ImageStore:
    """Use it from one event loop. The pixels themselves are in shared memory or Ray's object store."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self._entries: dict[str, _Entry] = {}
        self._unused: dict[str, float] = {}  # since when, oldest first
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    async def reserve(self, sizes: Mapping[str, int]) -> None:
        """Wait for room for those of these images that are new, and keep all of them until `release`."""
        if self._needed(sizes):  # an episode whose images are here already overtakes those that wait
            async with self._turn:
                while not self._make_room(sizes):
                    self._freed.clear()
                    await self._freed.wait()
        self.used += self._needed(sizes)
        for key, size in sizes.items():
            self._entries.setdefault(key, _Entry(size)).users += 1
            self._unused.pop(key, None)

    def release(self, keys: Iterable[str]) -> None:
        for key in keys:
            entry = self._entries[key]
            entry.users -= 1
            if not entry.users:
                self._unused[key] = time.monotonic()
                if entry.handle is None:
                    self._drop(key)
                self._freed.set()

    async def to_ask_for(self, keys: Iterable[str]) -> list[str]:
        """The reserved images that the caller must send. Empty once others have sent them all."""
        entries = {key: self._entries[key] for key in keys}
        while missing := {key: entry for key, entry in entries.items() if entry.handle is None}:
            now = time.monotonic()
            if unclaimed := [key for key, entry in missing.items() if entry.claimed_until <= now]:
                for key in unclaimed:
                    missing[key].claimed_until = now + CLAIM_S
                return unclaimed
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await next(iter(missing.values())).arrived.wait()
        return []

    def awaited_size(self, key: str) -> int | None:
        """The size that is reserved for an image, or None if it is here or nobody wants it."""
        entry = self._entries.get(key)
        return entry.size if entry and entry.handle is None else None

    @contextlib.contextmanager
    def receiving(self, key: str) -> Iterator[None]:
        """Nobody else is asked for the image during the block. After a failure, the next one is at once."""
        entry = self._entries[key]
        entry.claimed_until = math.inf
        try:
            yield
        finally:
            entry.claimed_until = 0.0

    def put(self, key: str, handle: Any) -> None:
        if (entry := self._entries.get(key)) and entry.handle is None:
            entry.handle = handle
            entry.arrived.set()

    def handle(self, key: str) -> Any:
        return self._entries[key].handle

    def drop_unused(self, at_once: bool = False) -> None:
        oldest = math.inf if at_once else time.monotonic() - UNUSED_S
        for key in [key for key, since in self._unused.items() if since < oldest]:
            self._drop(key)

    def _needed(self, sizes: Mapping[str, int]) -> int:
        return sum(size for key, size in sizes.items() if key not in self._entries)

    def _make_room(self, sizes: Mapping[str, int]) -> bool:
        while self.used + self._needed(sizes) > self.limit:
            if (spare := next((key for key in self._unused if key not in sizes), None)) is None:
                return False
            self._drop(spare)
        return True

    def _drop(self, key: str) -> None:
        del self._unused[key]
        self.used -= self._entries.pop(key).size
