"""A client's connection to a gateway. It runs on its own event loop, so any thread may use it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import hmac
import os
from collections.abc import Awaitable, Callable
from typing import Any

import ray
from cachetools import LRUCache

from toolshed.errors import StartError
from toolshed.runtime.transport import gateway_protocol as protocol
from toolshed.runtime.transport.base import ServerMoving, Transport, TransportError
from toolshed.runtime.transport.refs import BufferLost, InlineRef, LostRef, OutOfBand, fetch
from toolshed.values.trusted import hash_bytes

#: Inputs stay on the server up to this size, so that an image is sent once and not with each call.
UPLOADS_KEPT_BYTES = 256 * 2**20


class Refused(StartError):
    """The two ends do not know the same token."""


class GatewayTransport(Transport):
    """Calls one pool of a named server, over whichever connection is the present one."""

    def __init__(self, connection: Callable[[], Connection], tool: str) -> None:
        self._connection, self._tool = connection, tool

    def call(self, method: str, *args: Any) -> Awaitable[Any]:
        return asyncio.wrap_future(self._connection().submit("call_pool", self._tool, method, args))


class GatewayRef:
    """A buffer in the server's object store, which is freed with this object."""

    def __init__(self, connection: Connection, number: int, id: str, size: int = 0) -> None:
        self.connection, self.number, self._id, self.size = connection, number, id, size

    def hex(self) -> str:
        return self._id

    def load(self) -> Any:
        try:
            return self.connection.submit("get", self).result()
        except TransportError as error:
            raise BufferLost(str(error)) from error

    def __reduce__(self) -> tuple[Any, ...]:
        """On its way to a pool in this process's own Ray cluster, it takes its bytes along."""
        try:
            return InlineRef, (self.load(), self._id)
        except BufferLost:
            return LostRef, (self._id,)

    def __del__(self) -> None:
        self.connection.loop.call_soon_threadsafe(self.connection.notify, "release", self.number)


class Connection(protocol.GatewayChannel):
    closed_error = ServerMoving

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader, writer)
        self.loop = asyncio.get_running_loop()
        self._uploads: LRUCache[str, GatewayRef] = LRUCache(
            UPLOADS_KEPT_BYTES, lambda ref: min(ref.size, UPLOADS_KEPT_BYTES)
        )

    @classmethod
    async def open(cls, host: str, port: int, token: bytes) -> Connection:
        """Raises `OSError` or `EOFError` if nothing answers, or `Refused`."""
        async with asyncio.timeout(protocol.HANDSHAKE_S):
            reader, writer = await asyncio.open_connection(host, port, limit=protocol.READ_BYTES)
            try:
                theirs, ours = (
                    await reader.readexactly(protocol.NONCE_BYTES),
                    os.urandom(protocol.NONCE_BYTES),
                )
                writer.write(ours + protocol.proof(token, b"client", theirs, ours))
                given = await reader.readexactly(protocol.PROOF_BYTES)
                if not hmac.compare_digest(given, protocol.proof(token, b"gateway", theirs, ours)):
                    raise Refused("the token was refused")
            except BaseException:
                writer.close()
                raise
        return cls(reader, writer)

    def submit(self, method: str, *args: Any) -> concurrent.futures.Future[Any]:
        """`call`, from another thread."""

        async def call() -> Any:
            return await self.call(method, *args)

        if not self.is_open:  # the caller may be this very loop, pickling a lost buffer for a new connection
            raise ServerMoving("The server is not up at the moment.")
        return asyncio.run_coroutine_threadsafe(call(), self.loop)

    def name_ref(self, ref: Any) -> int | str | None:
        """A buffer's number on the server, after uploading it if need be, or its id if it is lost."""
        if type(ref) not in (GatewayRef, InlineRef, LostRef, ray.ObjectRef):
            return None
        if type(ref) is GatewayRef and ref.connection is self:
            return ref.number
        try:
            data = fetch(ref)
        except BufferLost:
            return str(ref.hex())
        key = hash_bytes(data)
        if (upload := self._uploads.get(key)) is None:
            upload = self._uploads[key] = GatewayRef(self, -1 - next(self._numbers), key, data.nbytes)
            self.notify("put", upload.number, OutOfBand(data))
        return upload.number

    def find_ref(self, name: tuple[int, str]) -> GatewayRef:
        return GatewayRef(self, *name)
