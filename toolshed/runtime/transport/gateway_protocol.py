"""What a client and a gateway send each other.

Both first prove that they know the token, which itself never travels. Only then is anything unpickled.

    gateway   nonce
    client    nonce, proof
    gateway   proof (zeros if it refuses)

After that each message is a length and a pickled `Request` or `Response`, in which a buffer's reference is
a number. A client compares `config.SERVER_VERSION` with the server's record before it connects.
"""

from __future__ import annotations

import hmac
import io
import pickle
import socket
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

NONCE_BYTES = PROOF_BYTES = 32
HANDSHAKE_S = 20.0
LENGTH = struct.Struct("!Q")


class Request(NamedTuple):
    """A call of a method of `gateway._Session`. One without a number is finished before the next is read."""

    number: int | None
    method: str
    args: tuple[Any, ...]


class Response(NamedTuple):
    number: int
    result: Any = None
    error: Exception | None = None


def proof(token: bytes, role: bytes, gateway_nonce: bytes, client_nonce: bytes) -> bytes:
    return hmac.digest(token, role + gateway_nonce + client_nonce, "sha256")


class _Pickler(pickle.Pickler):
    name_ref: Callable[[Any], Any]

    def persistent_id(self, value: Any) -> Any:
        return self.name_ref(value)


class _Unpickler(pickle.Unpickler):
    find_ref: Callable[[Any], Any]

    def persistent_load(self, name: Any) -> Any:
        return self.find_ref(name)


def dumps(message: Request | Response, name_ref: Callable[[Any], Any] = lambda _: None) -> memoryview:
    """A framed message. `name_ref` gives the stand-in for a reference, and None for any other object."""
    frame = io.BytesIO()
    frame.seek(LENGTH.size)
    pickler = _Pickler(frame, 5)
    pickler.name_ref = name_ref
    pickler.dump(message)
    view = frame.getbuffer()
    LENGTH.pack_into(view, 0, len(view) - LENGTH.size)
    return view


def loads(data: bytes, find_ref: Callable[[Any], Any]) -> Any:
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.find_ref = find_ref
    return unpickler.load()


def tune(connection: Any) -> None:
    """Send at once, and notice within a minute a peer whose node has died without a word."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_USER_TIMEOUT": 60_000}
    for name, value in options.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
