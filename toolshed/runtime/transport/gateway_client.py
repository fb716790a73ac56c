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
from collections import OrderedDict, deque
from collections.abc import Callable, Generator
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, RayActorError, RayError

from toolshed.errors import StartError
from toolshed.runtime.transport import gateway_messages as wire
from toolshed.runtime.transport.payloads import fetch, storable
from toolshed.runtime.transport.refs import GoneRef, HeldRef
from toolshed.values.trusted import hash_bytes

#: Inputs stay on the server up to this size, so that an image is sent once and not with each call.
UPLOADS_KEPT_BYTES = 256 * 2**20


class Refused(StartError):
    """The two ends do not know the same token."""


class ServerMoving(ActorUnavailableError):
    """The server is out of reach and may come back, as it does when Slurm requeues it."""

    def __init__(self, message: str = "The server is not up at the moment.") -> None:
        super().__init__(message, None)


class Pending(concurrent.futures.Future[Any]):
    """A reply to wait for, with `result()` or `await`."""

    def __await__(self) -> Generator[Any, None, Any]:
        return asyncio.wrap_future(self).__await__()

    def fail(self, error: Exception) -> Pending:
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # it was cancelled
            self.set_exception(error)
        return self


class FarRef:
    """A buffer in the server's object store, which is freed with this object."""

    def __init__(self, connection: Connection, number: int, id: str) -> None:
        self.connection, self.number, self._id = connection, number, id

    def hex(self) -> str:
        return self._id

    def load(self) -> bytes:
        data: bytes = self.connection.ask("get", self).result()
        return data

    def __reduce__(self) -> tuple[Any, ...]:
        """On its way to a pool in this process's own Ray cluster, it takes its bytes along."""
        try:
            return HeldRef, (self.load(), self._id)
        except RayError:
            return GoneRef, (self._id,)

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
        self._outbox: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self._waiting: dict[int, Pending] = {}
        self._numbers = itertools.count(1)
        self._uploads: OrderedDict[str, tuple[FarRef, int]] = OrderedDict()
        self._uploaded_bytes = 0
        threading.Thread(target=self._send_all, name="toolshed-send", daemon=True).start()
        threading.Thread(
            target=self._receive_all, args=(on_lost,), name="toolshed-receive", daemon=True
        ).start()

    def ask(self, kind: str, *fields: Any) -> Pending:
        pending = Pending()
        with self._lock:
            if self.lost:
                return pending.fail(ServerMoving())
            ticket = next(self._numbers)
            self._waiting[ticket] = pending
        self._outbox.put((kind, ticket, *fields))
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
                    self._socket.sendall(wire.dumps(("release", numbers)))
        except OSError:
            pass  # the receiver reports it
        finally:
            self.close()
            self._uploads.clear()

    def _name_ref(self, ref: Any) -> int | str | None:
        """A buffer's number on the server, after uploading it if need be, or its id if it is lost."""
        if type(ref) not in (FarRef, HeldRef, GoneRef, ray.ObjectRef):
            return None
        if type(ref) is FarRef and ref.connection is self:
            return ref.number
        try:
            data = fetch(ref)
        except RayError:
            return str(ref.hex())
        key = hash_bytes(data)
        if key not in self._uploads:
            far = FarRef(self, -next(self._numbers), key)
            self._socket.sendall(wire.dumps(("put", far.number, storable(data))))
            while self._uploads and self._uploaded_bytes + data.nbytes > UPLOADS_KEPT_BYTES:
                self._uploaded_bytes -= self._uploads.popitem(last=False)[1][1]
            self._uploads[key] = far, data.nbytes
            self._uploaded_bytes += data.nbytes
        self._uploads.move_to_end(key)
        return self._uploads[key][0].number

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
                self._waiting.popitem()[1].fail(ServerMoving())
            on_lost()

    def _receive(self) -> None:
        (size,) = wire.LENGTH.unpack(self._read(wire.LENGTH.size))
        ticket, status, value = wire.loads(self._read(size), lambda name: FarRef(self, *name))
        pending = self._waiting.pop(ticket)
        if status == "ok":
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                pending.set_result(value)
        else:
            pending.fail(
                ActorUnavailableError(value, None)
                if status == "unavailable"
                else RayActorError(error_msg=value)
            )
