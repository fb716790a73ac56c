"""A client's connection to a gateway. It runs on its own event loop, so any thread may use it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import hmac
import os
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
import ray

from toolshed.errors import StartError
from toolshed.runtime.transport import gateway_protocol as protocol
from toolshed.runtime.transport.base import ServerMoving, Stopped, Transport, TransportError
from toolshed.runtime.transport.gateway_uploads import Uploads
from toolshed.runtime.transport.messages import ExchangeRequest, ExchangeResponse, Reply, flatten, unflatten
from toolshed.runtime.transport.refs import BufferLost, InlineRef, LostRef, OutOfBand, fetch
from toolshed.runtime.transport.segments import Segment


class Refused(StartError):
    """The two ends do not know the same token."""


class Silent(OSError):
    """The server's machine took the connection, and the server said nothing."""


class GatewayTransport(Transport):
    """Calls one pool of a named server, over whichever connection is the present one."""

    def __init__(self, connection: Callable[[], Connection], tool: str) -> None:
        self._connection, self._tool = connection, tool

    def call(self, method: str, *args: Any) -> Awaitable[Any]:
        return asyncio.wrap_future(self._connection().submit("call_pool", self._tool, method, args))

    async def exchange(self, request: ExchangeRequest) -> ExchangeResponse | None:
        sent = self._connection().submit("exchange", self._tool, flatten(request))
        return unflatten(ExchangeResponse, Reply, await asyncio.wrap_future(sent))

    def upload(self, buffers: list[Any]) -> Awaitable[None] | None:
        try:
            connection = self._connection()
        except TransportError:
            return None  # the exchange will fail for the same reason
        return connection.uploads.ensure([each for each in buffers if not connection.has(each.ref)])


class GatewayRef:
    """A buffer on the server, which is freed with this object."""

    def __init__(self, connection: Connection, number: int, id: str) -> None:
        self.connection, self.number, self._id = connection, number, id

    def hex(self) -> str:
        return self._id

    def load(self) -> Any:
        try:
            piece, size = self.connection.submit("get", self, 0).result()
            if len(piece) == size:
                return piece
            whole, step = np.empty(size, np.uint8).data, len(piece)
            for start in range(0, size, step):
                following = self.connection.submit("get", self, start + step) if start + step < size else None
                whole[start : start + step] = piece
                piece = following and following.result()[0]
            return whole
        except TransportError as error:
            raise BufferLost(str(error)) from error

    def __reduce__(self) -> tuple[Any, ...]:
        """On its way to a pool in this process's own Ray cluster, it takes its bytes along."""
        try:
            return InlineRef, (bytes(self.load()), self._id)
        except BufferLost:
            return LostRef, (self._id,)

    def __del__(self) -> None:
        self.connection.loop.call_soon_threadsafe(self.connection.notify, "release", self.number)


class Connection(protocol.GatewayChannel):
    closed_error = ServerMoving

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader, writer)
        self.loop = asyncio.get_running_loop()
        self.uploads = Uploads(self)
        self.messages_received = 0
        self.frozen = ""  # why calls fail, while the server is connected and does not answer

    @classmethod
    async def open(cls, host: str, port: int, token: bytes) -> Connection:
        """Raises `OSError` or `EOFError` if nothing answers, or `Refused`."""
        async with asyncio.timeout(protocol.HANDSHAKE_S):
            reader, writer = await asyncio.open_connection(host, port, limit=protocol.READ_BYTES)
        try:
            async with asyncio.timeout(protocol.HANDSHAKE_S):
                theirs, ours = (
                    await reader.readexactly(protocol.NONCE_BYTES),
                    os.urandom(protocol.NONCE_BYTES),
                )
                writer.write(ours + protocol.proof(token, b"client", theirs, ours))
                given = await reader.readexactly(protocol.PROOF_BYTES)
            if not hmac.compare_digest(given, protocol.proof(token, b"gateway", theirs, ours)):
                raise Refused("the token was refused")
        except BaseException as error:
            writer.close()
            if isinstance(error, TimeoutError):
                raise Silent("it took the connection and said nothing") from None
            raise
        return cls(reader, writer)

    def submit(self, method: str, *args: Any) -> concurrent.futures.Future[Any]:
        """`call`, from another thread."""

        async def call() -> Any:
            if self.frozen:
                raise Stopped(self.frozen)
            return await self.call(method, *args)

        if not self.is_open:  # the caller may be this very loop, pickling a lost buffer for a new connection
            raise ServerMoving("The server is not up at the moment.")
        if self.frozen:
            raise Stopped(self.frozen)
        return asyncio.run_coroutine_threadsafe(call(), self.loop)

    def freeze(self, cause: str) -> None:
        """Fail the calls that wait, and all new ones until the server sends something."""
        self.frozen = cause
        self.uploads.cancel()
        for future in self._waiting.values():
            if not future.done():
                future.set_exception(Stopped(cause))

    def loads(self, data: bytes) -> Any:
        self.messages_received += 1
        self.frozen = ""
        return super().loads(data)

    def has(self, ref: Any) -> bool:
        return type(ref) is GatewayRef and ref.connection is self

    def new_ref(self, id: str) -> GatewayRef:
        """The reference for a buffer that this end is about to send."""
        return GatewayRef(self, -1 - next(self._numbers), id)

    def name_ref(self, ref: Any) -> int | str | None:
        """A buffer's number on the server, or its id if it is lost."""
        if type(ref) not in (GatewayRef, InlineRef, LostRef, Segment, ray.ObjectRef):
            return None
        if (known := ref if self.has(ref) else self.uploads.find(ref)) is not None:
            return int(known.number)
        try:  # it was not uploaded beforehand, or only over an earlier connection
            data = fetch(ref)
        except BufferLost:
            return str(ref.hex())
        once = self.new_ref(ref.hex())  # its release follows the message that is being written
        self.notify("put", once.number, OutOfBand(data))
        return once.number

    def find_ref(self, name: tuple[int, str]) -> GatewayRef:
        return GatewayRef(self, *name)
