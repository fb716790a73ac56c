"""Both ends of the hop from a client to a pool in the same Ray cluster.

On one machine an exchange goes over a local socket, and its results may stay in shared memory. Ray counts the
holders of its object references, so a message that has one goes through Ray even then.
"""

from __future__ import annotations

import asyncio
import itertools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import Any, TypeVar

from toolshed._util.event_loop import spawn
from toolshed.runtime.transport import segments
from toolshed.runtime.transport.base import RayTransport, TransportError
from toolshed.runtime.transport.local_socket import LocalChannel, connect
from toolshed.runtime.transport.messages import (
    NOT_STORED,
    Call,
    ExchangeRequest,
    ExchangeResponse,
    Heartbeat,
    Reply,
    argument_refs,
    flatten,
    result_refs,
    unflatten,
)
from toolshed.runtime.transport.refs import LostRef

T = TypeVar("T")
_ASK_RAY = "the response has an object reference"


class PoolTransport(RayTransport):
    """The client's end. It starts on Ray, and tries to open the socket once the pool has answered."""

    def __init__(self, actor: Any) -> None:
        super().__init__(actor)
        self.socket: LocalChannel | None = None
        self._should_connect = True
        self._numbers = itertools.count()
        self._open_on_ray = 0  # exchanges that one sent over the socket could overtake

    async def exchange(self, request: ExchangeRequest) -> ExchangeResponse | None:
        if (socket := self.socket) is not None and not socket.is_open:
            socket, self.socket, self._should_connect = None, None, True
        if socket is None:
            response = await self._through_ray(super().exchange(request))
            if self._should_connect:
                self._should_connect = False
                spawn(self._connect())
            return response
        ticket = socket.address, next(self._numbers)
        if self._open_on_ray or not segments.are_all_segments(argument_refs(request.calls)):
            flat = await self._through_ray(self.call("exchange_local", *ticket, flatten(request), False))
        elif (flat := await socket.call("exchange_local", *ticket, flatten(request), True)) == _ASK_RAY:
            flat = await self.call("held_response", *ticket)
        response = unflatten(ExchangeResponse, Reply, flat)
        if response is not None and result_refs(response.replies):
            socket.notify("_release", *ticket)
        return response

    def heartbeat(self, heartbeat: Heartbeat) -> Awaitable[Any]:
        if self.socket is not None and self.socket.is_open:
            return self.socket.call("heartbeat", heartbeat)
        return super().heartbeat(heartbeat)

    async def _through_ray(self, exchange: Awaitable[T]) -> T:
        self._open_on_ray += 1
        try:
            return await exchange
        finally:
            self._open_on_ray -= 1

    async def _connect(self) -> None:
        try:
            self.socket = await LocalChannel.listen(lambda address: self.call("connect_socket", address))
        except TransportError:
            self._should_connect = True
        if self.socket is not None:
            segments.has_readers.set()
            weakref.finalize(self, asyncio.get_running_loop().call_soon_threadsafe, self.socket.close)


class PoolEndpoint(ABC):
    """The pool's end: the actor methods through which transports reach `exchange`."""

    def __init__(self) -> None:
        # A segment must stay open until its receiver has opened it too. So a response with buffers is held,
        # by its client's socket address and its number, until that client releases it or disconnects.
        self._held: dict[str, dict[int, ExchangeResponse]] = {}

    @abstractmethod
    async def exchange(self, request: ExchangeRequest) -> ExchangeResponse | None: ...

    async def exchange_remote(self, flat_request: Any) -> Any:
        """For a client that cannot read this machine's shared memory."""
        response = await self.exchange(unflatten(ExchangeRequest, Call, flat_request))
        replies = response.replies if response else []
        for index, reply in enumerate(replies):
            if reply.blobs:
                blobs = tuple(blob._replace(ref=segments.remote_ref(blob.ref)) for blob in reply.blobs)
                replies[index] = reply._replace(blobs=blobs)
                if any(type(blob.ref) is LostRef for blob in blobs):
                    replies[index] = reply._replace(status="fault", body=NOT_STORED, blobs=())
        return flatten(response)

    async def exchange_local(self, address: str, number: int, flat_request: Any, on_socket: bool) -> Any:
        """For a client that is connected at `address`, whether it calls on that socket or through Ray."""
        if (held := self._held.get(address)) is None:  # this pool has restarted since, perhaps elsewhere
            return await self.exchange_remote(flat_request)
        response = await self.exchange(unflatten(ExchangeRequest, Call, flat_request))
        if response is not None and (refs := result_refs(response.replies)):
            held[number] = response
            if on_socket and not segments.are_all_segments(refs):
                return _ASK_RAY
        return flatten(response)

    async def held_response(self, address: str, number: int) -> Any:
        return flatten(self._held[address][number])

    async def connect_socket(self, address: str) -> bool:
        """Serve a client over its socket too, and say whether that is within reach."""

        async def serve() -> None:
            try:
                await LocalChannel(*await asyncio.open_unix_connection(sock=connection)).serve(self)
            finally:
                del self._held[address]

        if connection := connect(address):
            self._held[address] = {}
            spawn(serve())
        return connection is not None

    async def _release(self, address: str, number: int) -> None:
        self._held[address].pop(number, None)
