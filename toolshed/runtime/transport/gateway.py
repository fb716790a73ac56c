"""A TCP server through which processes outside a toolkit's Ray cluster reach its pools.

It passes each client's messages to the pools unread. Results stay in the object store, and the client holds
their numbers, so a point cloud still goes from worker to worker and crosses the network only if it is read.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import hmac
import os
import pickle
from collections.abc import Mapping
from typing import Any

import ray

from toolshed._util.event_loop import run_blocking
from toolshed.runtime.transport import gateway_protocol as protocol
from toolshed.runtime.transport.base import Transport
from toolshed.runtime.transport.refs import LostRef, OutOfBand

_LOOP = "toolshed-gateway"


class GatewayServer:
    """Serves what `registry.look_up` gives, from creation until `close`, on a port that the system picks."""

    def __init__(self, listing: Any, pools: Mapping[str, Transport], token: bytes, host: str) -> None:
        self.listing = dataclasses.replace(listing, group=None)  # a placement group means nothing elsewhere
        self.pools = pools
        self._token = token
        self._writers: set[asyncio.StreamWriter] = set()
        starting = asyncio.start_server(self._serve_client, host, 0, limit=protocol.READ_BYTES, backlog=1024)
        self._server = run_blocking(starting, _LOOP)
        self.port: int = self._server.sockets[0].getsockname()[1]

    def close(self) -> None:
        async def close() -> None:
            self._server.close()
            for writer in list(self._writers):
                writer.transport.abort()

        run_blocking(close(), _LOOP)

    async def _serve_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        try:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError):
                if await asyncio.wait_for(self._authenticate(reader, writer), protocol.HANDSHAKE_S):
                    session = _Session(self, reader, writer)
                    await session.serve(session)
        finally:
            self._writers.discard(writer)
            writer.close()

    async def _authenticate(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        ours = os.urandom(protocol.NONCE_BYTES)
        writer.write(ours)
        theirs = await reader.readexactly(protocol.NONCE_BYTES)
        given = await reader.readexactly(protocol.PROOF_BYTES)
        known = hmac.compare_digest(given, protocol.proof(self._token, b"client", ours, theirs))
        writer.write(
            protocol.proof(self._token, b"gateway", ours, theirs) if known else bytes(protocol.PROOF_BYTES)
        )
        return known


class _Session(protocol.GatewayChannel):
    """One client's connection. What the client holds in the object store is freed when it disconnects."""

    def __init__(self, gateway: GatewayServer, *streams: Any) -> None:
        super().__init__(*streams)
        self._gateway = gateway
        self._refs: dict[int, Any] = {}  # ours count up from 0, the client's down from -1

    async def listing(self) -> Any:
        return self._gateway.listing

    async def call_pool(self, tool: str, method: str, args: tuple[Any, ...]) -> Any:
        return await self._gateway.pools[tool].call(method, *args)

    async def put(self, number: int, data: bytes) -> None:
        self._refs[number] = await asyncio.to_thread(ray.put, OutOfBand(data))

    async def get(self, ref: Any) -> pickle.PickleBuffer:
        return pickle.PickleBuffer(memoryview(await ref).toreadonly())

    async def release(self, number: int) -> None:
        self._refs.pop(number, None)

    def name_ref(self, value: Any) -> tuple[int, str] | None:
        if type(value) is not ray.ObjectRef:
            return None
        number = next(self._numbers)
        self._refs[number] = value
        return number, value.hex()

    def find_ref(self, name: int | str) -> Any:
        return LostRef(name) if isinstance(name, str) else self._refs[name]
