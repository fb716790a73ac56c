"""The door to a toolkit for processes outside its Ray cluster.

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
from collections.abc import Coroutine
from typing import Any

import ray

from toolshed._util.event_loop import spawn
from toolshed.runtime.registry import look_up
from toolshed.runtime.transport import gateway_messages as wire
from toolshed.runtime.transport.payloads import storable
from toolshed.runtime.transport.refs import GoneRef


class Gateway:
    """Listens from creation until `close`, on a port that the system picks."""

    def __init__(self, router_name: str, namespace: str, token: bytes, host: str) -> None:
        listing, self.pools = look_up(router_name, namespace)
        self.listing = dataclasses.replace(listing, group=None)
        self._token = token
        self._writers: set[asyncio.StreamWriter] = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="toolshed-gateway", daemon=True).start()
        self._server = self._run(asyncio.start_server(self._welcome, host, 0, limit=2**22, backlog=1024))
        self.port: int = self._server.sockets[0].getsockname()[1]

    def close(self) -> None:
        async def close() -> None:
            self._server.close()
            for writer in list(self._writers):
                writer.transport.abort()

        self._run(close())

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _welcome(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        try:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError):
                wire.tune(writer.get_extra_info("socket"))
                if await asyncio.wait_for(self._admit(reader, writer), wire.HANDSHAKE_S):
                    await _Visit(self, writer).serve(reader)
        finally:
            self._writers.discard(writer)
            writer.close()

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        ours = os.urandom(wire.NONCE_BYTES)
        writer.write(ours)
        theirs = await reader.readexactly(wire.NONCE_BYTES)
        given = await reader.readexactly(wire.PROOF_BYTES)
        known = hmac.compare_digest(given, wire.proof(self._token, b"client", ours, theirs))
        writer.write(wire.proof(self._token, b"gateway", ours, theirs) if known else bytes(wire.PROOF_BYTES))
        return known


class _Visit:
    """One client's connection. What it holds in the object store is freed when it leaves."""

    def __init__(self, gateway: Gateway, writer: asyncio.StreamWriter) -> None:
        self._gateway = gateway
        self._writer = writer
        self._refs: dict[int, Any] = {}  # ours count up from 1, the client's down from -1
        self._numbers = itertools.count(1)

    async def serve(self, reader: asyncio.StreamReader) -> None:
        while True:
            (size,) = wire.LENGTH.unpack(await reader.readexactly(wire.LENGTH.size))
            match wire.loads(await reader.readexactly(size), self._find_ref):
                case "release", numbers:
                    for number in numbers:
                        self._refs.pop(number, None)
                case "put", number, data:
                    self._refs[number] = await asyncio.to_thread(_put, data)
                case "listing", ticket:
                    self._writer.write(wire.dumps((ticket, "ok", self._gateway.listing)))
                case "get", ticket, ref:
                    spawn(self._reply(ticket, _get(ref)))
                case "call", ticket, tool, method, args, kwargs:
                    spawn(self._reply(ticket, self._call(tool, method, args, kwargs)))

    async def _call(self, tool: str, method: str, args: Any, kwargs: Any) -> Any:
        return await getattr(self._gateway.pools[tool], method).remote(*args, **kwargs)

    async def _reply(self, ticket: int, work: Any) -> None:
        try:
            reply = ticket, "ok", await work
        except ray.exceptions.ActorUnavailableError as error:
            reply = ticket, "unavailable", str(error)
        except Exception as error:  # whatever it was, the client must not be left waiting
            reply = ticket, "failed", f"{type(error).__name__}: {error}"
        if not self._writer.is_closing():
            self._writer.write(wire.dumps(reply, self._name_ref))

    def _name_ref(self, value: Any) -> tuple[int, str] | None:
        if type(value) is not ray.ObjectRef:
            return None
        number = next(self._numbers)
        self._refs[number] = value
        return number, value.hex()

    def _find_ref(self, name: int | str) -> Any:
        return GoneRef(name) if isinstance(name, str) else self._refs[name]


def _put(data: bytes) -> Any:
    return ray.put(storable(data))


async def _get(ref: Any) -> pickle.PickleBuffer:
    return pickle.PickleBuffer(memoryview(await ref).toreadonly())
