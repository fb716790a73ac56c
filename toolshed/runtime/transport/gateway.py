"""A TCP server through which processes outside a toolkit's Ray cluster reach its pools.

It passes each client's messages to the pools unread. Results stay in the object store, and the client holds
their numbers, so a point cloud still goes from worker to worker and crosses the network only if it is read.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import hmac
import itertools
import os
import pickle
import threading
from collections.abc import Coroutine, Mapping
from typing import Any

import ray

from toolshed._util.event_loop import spawn
from toolshed.runtime.transport import gateway_protocol as wire
from toolshed.runtime.transport.base import Stopped, Transport, TransportError
from toolshed.runtime.transport.refs import LostRef, OutOfBand


class GatewayServer:
    """Serves what `registry.look_up` gives, from creation until `close`, on a port that the system picks."""

    def __init__(self, listing: Any, pools: Mapping[str, Transport], token: bytes, host: str) -> None:
        self.listing = dataclasses.replace(listing, group=None)  # a placement group means nothing elsewhere
        self.pools = pools
        self._token = token
        self._writers: set[asyncio.StreamWriter] = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="toolshed-gateway", daemon=True).start()
        self._server = self._run(asyncio.start_server(self._serve_client, host, 0, limit=2**22, backlog=1024))
        self.port: int = self._server.sockets[0].getsockname()[1]

    def close(self) -> None:
        async def close() -> None:
            self._server.close()
            for writer in list(self._writers):
                writer.transport.abort()

        self._run(close())

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _serve_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        try:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError):
                wire.tune(writer.get_extra_info("socket"))
                if await asyncio.wait_for(self._authenticate(reader, writer), wire.HANDSHAKE_S):
                    await _Session(self, writer).serve(reader)
        finally:
            self._writers.discard(writer)
            writer.close()

    async def _authenticate(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        ours = os.urandom(wire.NONCE_BYTES)
        writer.write(ours)
        theirs = await reader.readexactly(wire.NONCE_BYTES)
        given = await reader.readexactly(wire.PROOF_BYTES)
        known = hmac.compare_digest(given, wire.proof(self._token, b"client", ours, theirs))
        writer.write(wire.proof(self._token, b"gateway", ours, theirs) if known else bytes(wire.PROOF_BYTES))
        return known


class _Session:
    """One client's connection. What the client holds in the object store is freed when it disconnects."""

    def __init__(self, gateway: GatewayServer, writer: asyncio.StreamWriter) -> None:
        self._gateway = gateway
        self._writer = writer
        self._refs: dict[int, Any] = {}  # ours count up from 1, the client's down from -1
        self._numbers = itertools.count(1)

    async def serve(self, reader: asyncio.StreamReader) -> None:
        while True:
            (size,) = wire.LENGTH.unpack(await reader.readexactly(wire.LENGTH.size))
            request: wire.Request = wire.loads(await reader.readexactly(size), self._find_ref)
            work = getattr(self, request.method)(*request.args)
            if request.number is None:
                await work
            else:
                spawn(self._respond(request.number, work))
            del request, work  # or their buffers would stay until the next request

    async def listing(self) -> Any:
        return self._gateway.listing

    async def call(self, tool: str, method: str, args: tuple[Any, ...]) -> Any:
        return await self._gateway.pools[tool].call(method, *args)

    async def put(self, number: int, data: bytes) -> None:
        self._refs[number] = await asyncio.to_thread(ray.put, OutOfBand(data))

    async def get(self, ref: Any) -> pickle.PickleBuffer:
        return pickle.PickleBuffer(memoryview(await ref).toreadonly())

    async def release(self, numbers: list[int]) -> None:
        for number in numbers:
            self._refs.pop(number, None)

    async def _respond(self, number: int, work: Any) -> None:
        try:
            response = wire.Response(number, await work)
        except TransportError as error:
            response = wire.Response(number, error=error)
        except Exception as error:  # whatever it was, the client must not be left waiting
            response = wire.Response(number, error=Stopped(f"{type(error).__name__}: {error}"))
        if not self._writer.is_closing():
            self._writer.write(wire.dumps(response, self._name_ref))

    def _name_ref(self, value: Any) -> tuple[int, str] | None:
        if type(value) is not ray.ObjectRef:
            return None
        number = next(self._numbers)
        self._refs[number] = value
        return number, value.hex()

    def _find_ref(self, name: int | str) -> Any:
        return LostRef(name) if isinstance(name, str) else self._refs[name]


def Gateway(name: str, namespace: str, token: bytes, host: str) -> GatewayServer:
    from toolshed.runtime.registry import look_up

    return GatewayServer(*look_up(name, namespace), token, host)
