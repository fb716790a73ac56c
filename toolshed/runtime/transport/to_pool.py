"""Both ends of the hop from a client to a pool in the same Ray cluster.

On one machine an exchange goes over a local socket, and its results may stay in shared memory. Ray counts the
holders of its object references, so a message that has one goes through Ray even then.
"""

from __future__ import annotations

import asyncio
import itertools
import weakref
from abc import ABC, abstractmethod
from typing import Any

from toolshed._util.event_loop import spawn
from toolshed.runtime.transport import segments
from toolshed.runtime.transport.base import RayTransport, TransportError
from toolshed.runtime.transport.local_socket import LocalChannel, connect
from toolshed.runtime.transport.messages import ExchangeRequest, ExchangeResponse, argument_refs, result_refs

_TAKE_THROUGH_RAY = "the response has an object reference"


class PoolTransport(RayTransport):
    """The client's end. It starts on Ray, and tries to open the socket once the pool has answered."""

    def __init__(self, actor: Any) -> None:
        super().__init__(actor)
        self.socket: LocalChannel | None = None
        self._should_connect = True
        self._numbers = itertools.count()
        self._open_on_ray = 0  # exchanges that one sent over the socket could overtake

    async def exchange(self, request: ExchangeRequest) -> ExchangeResponse | None:
        if self.socket is not None and not self.socket.is_open:
            self.socket, self._should_connect = None, True
        if self.socket is not None:
            response: ExchangeResponse | None = await self._exchange_locally(self.socket, request)
            return response
        self._open_on_ray += 1
        try:
            response = await super().exchange(request)
        finally:
            self._open_on_ray -= 1
        if self._should_connect:
            self._should_connect = False
            spawn(self._connect())
        return response

    async def _exchange_locally(self, socket: LocalChannel, request: ExchangeRequest) -> Any:
        ticket = socket.address, next(self._numbers)
        if self._open_on_ray or not segments.are_all_segments(argument_refs(request.calls)):
            self._open_on_ray += 1
            try:
                response = await self.call("exchange_local", *ticket, request)
            finally:
                self._open_on_ray -= 1
        else:
            answer = await socket.call("_exchange_on_socket", *ticket, request)
            response = await self.call("held_response", *ticket) if answer == _TAKE_THROUGH_RAY else answer
        if response is not None and result_refs(response.replies):
            socket.notify("_release", *ticket)
        return response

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

    async def exchange_remote(self, request: ExchangeRequest) -> ExchangeResponse | None:
        """For a client that cannot read this machine's shared memory."""
        response = await self.exchange(request)
        for index, reply in enumerate(response.replies if response else ()):
            if response and reply.blobs:
                blobs = tuple(blob._replace(ref=segments.remote_ref(blob.ref)) for blob in reply.blobs)
                response.replies[index] = reply._replace(blobs=blobs)
        return response

    async def exchange_local(
        self, address: str, number: int, request: ExchangeRequest
    ) -> ExchangeResponse | None:
        """For a client that is connected at `address`."""
        if address not in self._held:  # it was connected before this pool restarted, perhaps on another node
            return await self.exchange_remote(request)
        response = await self.exchange(request)
        if response is not None and result_refs(response.replies) and address in self._held:
            self._held[address][number] = response
        return response

    async def held_response(self, address: str, number: int) -> ExchangeResponse:
        return self._held[address][number]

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

    async def _exchange_on_socket(self, address: str, number: int, request: ExchangeRequest) -> Any:
        response = await self.exchange_local(address, number, request)
        fits = response is None or segments.are_all_segments(result_refs(response.replies))
        return response if fits else _TAKE_THROUGH_RAY

    async def _release(self, address: str, number: int) -> None:
        self._held.get(address, {}).pop(number, None)
