"""A pool's answers to pure calls, bounded in bytes."""

from __future__ import annotations

from collections import OrderedDict

from toolshed.runtime.transport.messages import Answer

_ENTRY_BYTES = 400  # the key, the tuples and the dictionary's slot


class ResultCache:
    """Answers are immutable bytes and object references, so no caller can alter one."""

    def __init__(self, max_bytes: float) -> None:
        self._max_bytes = max_bytes
        self._entries: OrderedDict[str, Answer] = OrderedDict()
        self.bytes = 0

    def get(self, key: str, lost_ref: str | None = None) -> Answer | None:
        """The answer, unless it holds the object that the caller has found to be lost."""
        answer = self._entries.get(key)
        if answer is None:
            return None
        if lost_ref and any(ref.hex() == lost_ref for _, ref, _ in answer[2]):
            self._drop(key)
            return None
        self._entries.move_to_end(key)
        return answer

    def put(self, key: str, answer: Answer) -> None:
        size = _size(answer)
        if size > self._max_bytes:
            return
        if key in self._entries:
            self._drop(key)
        self._entries[key] = answer
        self.bytes += size
        while self.bytes > self._max_bytes:
            self._drop(next(iter(self._entries)))

    def _drop(self, key: str) -> None:
        self.bytes -= _size(self._entries.pop(key))


def _size(answer: Answer) -> int:
    return _ENTRY_BYTES + len(answer[1]) + sum(size for _, _, size in answer[2])
