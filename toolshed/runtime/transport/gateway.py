"""A TCP server through which processes outside a toolkit's Ray cluster reach its pools.

It is the pools' client in each one's place, and reads no argument or result. Results stay in shared memory or
the object store, and the client holds their numbers. So a point cloud still goes from worker to worker, and
crosses the network only if it is read.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import hmac
import os
import pickle
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import ray

from toolshed._util.byte_budget import ByteBudget
from toolshed._util.event_loop import run_blocking
from toolshed.errors import StartError, ToolshedError
from toolshed.runtime.transport import gateway_protocol as protocol
from toolshed.runtime.transport import segments
from toolshed.runtime.transport.messages import Call, ExchangeRequest, flatten, unflatten
from toolshed.runtime.transport.refs import LostRef, OutOfBand
from toolshed.runtime.transport.to_pool import PoolTransport

_LOOP = "toolshed-gateway"
#: Uploads that are being received take this much memory together. Further ones wait their turn.
RECEIVING_BYTES = 512 * 2**20
#: An upload that stops for this long loses its place, and its client begins it again.
STALLED_S = 20.0


class GatewayServer:
    """Serves what `registry.look_up` gives, from creation until `close`, on a port that the system picks."""

    def __init__(self, listing: Any, pools: Mapping[str, PoolTransport], token: bytes, host: str) -> None:
        self.pools: Mapping[str, PoolTransport] = {}
        self.update(listing, pools)
        #: Answers `toolshed serve` for a server that is up. It blocks, and its errors go to the caller.
        self.change_tools: Callable[[Any], Any] | None = None
        #: Gives the listing and the pools as they are now, for a toolkit that may change. It blocks.
        self.look_up: Callable[[], tuple[Any, Mapping[str, PoolTransport]]] | None = None
        self.receiving = ByteBudget(RECEIVING_BYTES)
        self.uploads: weakref.WeakValueDictionary[str, _Upload] = weakref.WeakValueDictionary()  # by content
        self._token = token
        self._writers: set[asyncio.StreamWriter] = set()
        starting = asyncio.start_server(self._serve_client, host, 0, limit=protocol.READ_BYTES, backlog=1024)
        self._server = run_blocking(starting, _LOOP)
        self.port: int = self._server.sockets[0].getsockname()[1]

    def update(self, listing: Any, pools: Mapping[str, PoolTransport]) -> None:
        """Serve a changed toolkit. A removed tool's pool stays in reach, for the episodes that are open."""
        self.pools = {**self.pools, **pools}
        self.listing = dataclasses.replace(listing, group=None)  # a placement group means nothing elsewhere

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
                    session.release_all()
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


class _Upload:
    """A buffer on its way to the server. All clients that send the same content share one."""

    def __init__(self, size: int, budget: ByteBudget) -> None:
        self.ref: Any = None
        self.admitted = asyncio.Event()
        self.pieces: asyncio.Queue[bytes] = asyncio.Queue()
        self.stored = asyncio.create_task(self._store(size, budget))

    async def _store(self, size: int, budget: ByteBudget) -> None:
        async with budget.holding(size):
            self.admitted.set()
            buffer, filled = np.empty(size, np.uint8).data, 0
            with contextlib.suppress(TimeoutError, ray.exceptions.RayError):
                while filled < size:
                    async with asyncio.timeout(STALLED_S):
                        piece = await self.pieces.get()
                    buffer[filled : filled + len(piece)] = piece
                    filled += len(piece)
                self.ref = await asyncio.to_thread(segments.share_or_put, buffer)


class _Session(protocol.GatewayChannel):
    """One client's connection. What the client holds on the server is freed when it disconnects."""

    def __init__(self, gateway: GatewayServer, *streams: Any) -> None:
        super().__init__(*streams)
        self._gateway = gateway
        self._refs: dict[int, Any] = {}  # ours count up from 0, the client's down from -1
        self._uploads: dict[int, _Upload] = {}
        # By pool. A transport keeps its calls in order, so clients that shared one would slow each other.
        self._transports: dict[Any, PoolTransport] = {}

    async def ping(self) -> None:
        pass

    async def listing(self) -> Any:
        if self._gateway.look_up:
            self._gateway.update(*await asyncio.to_thread(self._gateway.look_up))
        return self._gateway.listing

    async def change_tools(self, tools: Any) -> Any:
        """What changed, or the error that kept the tools as they were."""
        try:
            if self._gateway.change_tools is None:
                raise StartError("This server cannot change its tools.")
            return await asyncio.to_thread(self._gateway.change_tools, tools)
        except ToolshedError as error:
            return error

    async def call_pool(self, tool: str, method: str, args: tuple[Any, ...]) -> Any:
        return await self._gateway.pools[tool].call(method, *args)

    async def exchange(self, tool: str, flat_request: Any) -> Any:
        if (actor := self._gateway.pools[tool].actor) not in self._transports:
            self._transports[actor] = PoolTransport(actor)
        return flatten(await self._transports[actor].exchange(unflatten(ExchangeRequest, Call, flat_request)))

    async def begin_upload(self, number: int, key: str, size: int) -> bool:
        """Wait for room, and say whether to send the bytes: another client may have sent the same."""
        upload = self._gateway.uploads.get(key)
        if is_new := upload is None or (upload.stored.done() and upload.ref is None):
            upload = self._gateway.uploads[key] = _Upload(size, self._gateway.receiving)
        assert upload is not None
        self._uploads[number] = upload
        await upload.admitted.wait()
        return is_new

    async def write(self, number: int, piece: bytes) -> None:
        if not (upload := self._uploads[number]).stored.done():
            upload.pieces.put_nowait(piece)

    async def end_upload(self, number: int) -> bool:
        """Whether the buffer is stored."""
        await asyncio.wait([(upload := self._uploads[number]).stored])
        if upload.ref is not None and number in self._uploads:
            self._refs[number] = upload.ref
        return upload.ref is not None

    async def put(self, number: int, data: bytes) -> None:
        """Store a buffer that came in one piece, ahead of the message that names it."""
        self._refs[number] = await asyncio.to_thread(ray.put, OutOfBand(data))

    async def get(self, ref: Any, start: int) -> tuple[pickle.PickleBuffer, int]:
        """A piece of a buffer, and the whole one's size."""
        whole = memoryview(await ref if type(ref) is ray.ObjectRef else ref.load()).toreadonly()
        return pickle.PickleBuffer(whole[start : start + protocol.DOWNLOAD_PIECE_BYTES]), len(whole)

    async def release(self, number: int) -> None:
        self._refs.pop(number, None)
        self._uploads.pop(number, None)

    def release_all(self) -> None:
        self._refs.clear()
        self._uploads.clear()
        self._transports.clear()

    def name_ref(self, value: Any) -> tuple[int, str] | None:
        if type(value) not in (ray.ObjectRef, segments.Segment):
            return None
        number = next(self._numbers)
        self._refs[number] = value
        return number, value.hex()

    def find_ref(self, name: int | str) -> Any:
        return LostRef(name) if isinstance(name, str) else self._refs[name]
