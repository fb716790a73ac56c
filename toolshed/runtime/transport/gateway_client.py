"""A client's connection to a gateway. One thread sends and one receives, so any thread or loop may use it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import hmac
import itertools
import os
import queue
import socket
import threading
from collections import deque
from collections.abc import Callable, Generator
from typing import Any

import ray
from cachetools import LRUCache

from toolshed.errors import StartError
from toolshed.runtime.transport import gateway_protocol as wire
from toolshed.runtime.transport.base import ServerMoving, Transport, TransportError
from toolshed.runtime.transport.refs import BufferLost, InlineRef, LostRef, OutOfBand, fetch
from toolshed.values.trusted import hash_bytes

#: Inputs stay on the server up to this size, so that an image is sent once and not with each call.
UPLOADS_KEPT_BYTES = 256 * 2**20
_MOVING = "The server is not up at the moment."


class Refused(StartError):
    """The two ends do not know the same token."""


class Pending(concurrent.futures.Future[Any]):
    """A reply to wait for, with `result()` or `await`."""

    def __await__(self) -> Generator[Any, None, Any]:
        return asyncio.wrap_future(self).__await__()

    def fail(self, error: Exception) -> Pending:
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # it was cancelled
            self.set_exception(error)
        return self


class GatewayTransport(Transport):
    """Calls one pool of a named server. `request` is `Connection.request` of the present connection."""

    def __init__(self, request: Callable[..., Pending], tool: str) -> None:
        self._request, self._tool = request, tool

    def call(self, method: str, *args: Any) -> Pending:
        return self._request("call", self._tool, method, args)


class GatewayRef:
    """A buffer in the server's object store, which is freed with this object."""

    def __init__(self, connection: Connection, number: int, id: str, size: int = 0) -> None:
        self.connection, self.number, self._id, self.size = connection, number, id, size

    def hex(self) -> str:
        return self._id

    def load(self) -> bytes:
        try:
            data: bytes = self.connection.request("get", self).result()
        except TransportError as error:
            raise BufferLost(str(error)) from error
        return data

    def __reduce__(self) -> tuple[Any, ...]:
        """On its way to a pool in this process's own Ray cluster, it takes its bytes along."""
        try:
            return InlineRef, (self.load(), self._id)
        except BufferLost:
            return LostRef, (self._id,)

    def __del__(self) -> None:
        self.connection.released.append(self.number)


class Connection:
    """Raises `OSError` if nothing answers, or `Refused`. `on_lost` runs on the receiving thread."""

    def __init__(self, host: str, port: int, token: bytes, on_lost: Callable[[], None]) -> None:
        self._socket = socket.create_connection((host, port), wire.HANDSHAKE_S)
        self._reader = self._socket.makefile("rb")
        try:
            self._shake_hands(token)
        except BaseException:
            self._reader.close()
            self._socket.close()
            raise
        self._socket.settimeout(None)
        wire.tune(self._socket)
        self.released: deque[int] = deque()
        self.lost = False
        self._lock = threading.Lock()
        self._outbox: queue.SimpleQueue[wire.Request] = queue.SimpleQueue()
        self._waiting: dict[int, Pending] = {}
        self._numbers = itertools.count(1)
        self._uploads: LRUCache[str, GatewayRef] = LRUCache(
            UPLOADS_KEPT_BYTES, lambda ref: min(ref.size, UPLOADS_KEPT_BYTES)
        )
        threading.Thread(target=self._send_all, name="toolshed-send", daemon=True).start()
        threading.Thread(
            target=self._receive_all, args=(on_lost,), name="toolshed-receive", daemon=True
        ).start()

    def request(self, method: str, *args: Any) -> Pending:
        pending = Pending()
        with self._lock:
            if self.lost:
                return pending.fail(ServerMoving(_MOVING))
            number = next(self._numbers)
            self._waiting[number] = pending
        self._outbox.put(wire.Request(number, method, args))
        return pending

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _shake_hands(self, token: bytes) -> None:
        theirs, ours = self._read(wire.NONCE_BYTES), os.urandom(wire.NONCE_BYTES)
        self._socket.sendall(ours + wire.proof(token, b"client", theirs, ours))
        if not hmac.compare_digest(self._read(wire.PROOF_BYTES), wire.proof(token, b"gateway", theirs, ours)):
            raise Refused("the token was refused")

    def _read(self, size: int) -> bytes:
        data = self._reader.read(size)
        if len(data) < size:
            raise ConnectionResetError("the server closed the connection")
        return data

    def _send_all(self) -> None:
        try:
            while not self.lost:
                with contextlib.suppress(queue.Empty):
                    self._socket.sendall(wire.dumps(self._outbox.get(timeout=1), self._name_ref))
                if numbers := [self.released.popleft() for _ in range(len(self.released))]:
                    self._socket.sendall(wire.dumps(wire.Request(None, "release", (numbers,))))
        except OSError:
            pass  # the receiver reports it
        finally:
            self.close()
            self._uploads.clear()

    def _name_ref(self, ref: Any) -> int | str | None:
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
            upload = self._uploads[key] = GatewayRef(self, -next(self._numbers), key, data.nbytes)
            self._socket.sendall(wire.dumps(wire.Request(None, "put", (upload.number, OutOfBand(data)))))
        return upload.number

    def _receive_all(self, on_lost: Callable[[], None]) -> None:
        try:
            with contextlib.suppress(OSError):
                while True:
                    self._receive()
        finally:
            with self._lock:
                self.lost = True
            self.close()
            self._reader.close()
            self._socket.close()
            while self._waiting:
                self._waiting.popitem()[1].fail(ServerMoving(_MOVING))
            on_lost()

    def _receive(self) -> None:
        (size,) = wire.LENGTH.unpack(self._read(wire.LENGTH.size))
        response: wire.Response = wire.loads(self._read(size), lambda name: GatewayRef(self, *name))
        pending = self._waiting.pop(response.number)
        if response.error is not None:
            pending.fail(response.error)
        else:
            with contextlib.suppress(concurrent.futures.InvalidStateError):  # it was cancelled
                pending.set_result(response.result)
