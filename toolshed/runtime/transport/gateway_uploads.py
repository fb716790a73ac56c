"""A client's inputs on a gateway: each is sent once, and stays there for as long as the client holds it."""

from __future__ import annotations

import asyncio
import contextlib
import pickle
import threading
import weakref
from collections.abc import Awaitable
from typing import Any, Protocol

from cachetools import TTLCache

from toolshed.runtime.transport.gateway_protocol import UPLOAD_PIECE_BYTES
from toolshed.runtime.transport.payloads import Stored
from toolshed.runtime.transport.refs import InlineRef, fetch

#: An upload also stays this long after the client has let go of it, up to this size in all. That is for
#: programs that pass the same image to one call after another, with no episode to hold it.
KEPT_S, KEPT_BYTES = 30.0, 256 * 2**20
_AT_ONCE = 4  # so that the first inputs arrive early, and not all of them late
_ATTEMPTS = 3


class _Connection(Protocol):
    loop: asyncio.AbstractEventLoop
    frozen: str

    @property
    def is_open(self) -> bool: ...
    def new_ref(self, id: str) -> Any: ...
    def call(self, method: str, *args: Any) -> Awaitable[Any]: ...
    def notify(self, method: str, *args: Any) -> None: ...
    async def drain(self) -> None: ...


class Uploads:
    """`ensure` may be called from any event loop; the rest runs on the connection's."""

    def __init__(self, connection: _Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        # What keeps an upload alive: its buffer, with the id that it had then. None stands for a failure.
        self._held: weakref.WeakKeyDictionary[Stored, tuple[str, Any]] = weakref.WeakKeyDictionary()
        self._recent: TTLCache[str, tuple[Any, int]] = TTLCache(KEPT_BYTES, KEPT_S, getsizeof=lambda x: x[1])
        self._by_content: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._by_id: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._sending: dict[str, asyncio.Task[Any]] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    def find(self, ref: Any) -> Any:
        """The server's copy of a local reference, or None."""
        return self._by_id.get(ref.hex())

    def ensure(self, buffers: list[Stored]) -> Awaitable[None] | None:
        """As `Transport.upload`."""
        with self._lock:
            missing = [each for each in buffers if self._held.get(each, ("",))[0] != each.ref.hex()]
        if not missing or not self._connection.is_open or self._connection.frozen:
            return None
        return asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._ensure(missing), self._connection.loop)
        )

    def cancel(self) -> None:
        for task in self._sending.values():
            task.cancel()

    async def _ensure(self, buffers: list[Stored]) -> None:
        for stored in buffers:
            ref, upload = stored.ref, self._by_content.get(stored.key)
            if upload is None:
                if stored.key not in self._sending:
                    self._sending[stored.key] = asyncio.create_task(self._send(stored.key, ref))
                await asyncio.wait([task := self._sending[stored.key]])
                if self._sending.get(stored.key) is task:
                    del self._sending[stored.key]
                if task.cancelled():
                    return
                upload = task.result()
            if upload is not None:
                self._by_id[ref.hex()] = upload
            with self._lock:
                self._held[stored] = ref.hex(), upload

    async def _send(self, key: str, ref: Any) -> Any:
        """None after a failure, whose cause the call that follows runs into and reports."""
        connection = self._connection
        with contextlib.suppress(Exception):
            async with self._slots:
                data = fetch(ref) if type(ref) is InlineRef else await asyncio.to_thread(fetch, ref)
                for _ in range(_ATTEMPTS):
                    upload = connection.new_ref(key)
                    if await connection.call("begin_upload", upload.number, key, len(data)):
                        for start in range(0, len(data), UPLOAD_PIECE_BYTES):
                            piece = pickle.PickleBuffer(data[start : start + UPLOAD_PIECE_BYTES])
                            connection.notify("write", upload.number, piece)
                            await connection.drain()
                    if await connection.call("end_upload", upload.number):
                        self._keep(key, upload, len(data))
                        return upload
        return None

    def _keep(self, key: str, upload: Any, size: int) -> None:
        self._by_content[key] = upload
        if size <= KEPT_BYTES:
            self._recent[key] = upload, size
            self._connection.loop.call_later(KEPT_S + 0.1, self._recent.expire)
