"""A pool's answers to pure calls, bounded in bytes."""

from __future__ import annotations

from typing import Any

from cachetools import LRUCache

from toolshed.runtime.transport.messages import Answer

_ENTRY_BYTES = 400  # the key, the tuples and the dictionary's slot


class ResultCache:
    """Answers are immutable bytes and object references, so no caller can alter one."""

    def __init__(self, max_bytes: float) -> None:
        # As plain tuples, which the garbage collector stops visiting.
        self._entries: LRUCache[str, tuple[Any, ...]] = LRUCache(max_bytes, _size)

    @property
    def bytes(self) -> float:
        return self._entries.currsize

    def get(self, key: str, lost_ref: str | None = None) -> Answer | None:
        """The answer, unless it holds the buffer that the caller has found to be lost."""
        if key not in self._entries:
            return None
        answer = Answer(*self._entries[key])
        if lost_ref and any(blob.ref.hex() == lost_ref for blob in answer.blobs):
            del self._entries[key]
            return None
        return answer

    def put(self, key: str, answer: Answer) -> None:
        entry = answer.status, answer.body, answer.blobs
        if _size(entry) <= self._entries.maxsize:
            self._entries[key] = entry


def _size(entry: tuple[Any, ...]) -> int:
    _, body, blobs = entry
    return _ENTRY_BYTES + len(body) + (sum(blob.size for blob in blobs) if blobs else 0)
