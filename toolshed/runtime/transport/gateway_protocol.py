"""What a client and a gateway send each other.

Both first prove that they know the token, which itself never travels. Only then is anything unpickled.

    gateway   nonce
    client    nonce, proof
    gateway   proof (zeros if it refuses)

After that they speak `rpc`, with a number in the place of each buffer's reference. A client compares
`config.SERVER_VERSION` with the server's record before it connects.
"""

from __future__ import annotations

import asyncio
import hmac
import io
import pickle
import socket
from abc import ABC, abstractmethod
from typing import Any

from toolshed.runtime.transport.rpc import LENGTH, Channel

NONCE_BYTES = PROOF_BYTES = 32
HANDSHAKE_S = 20.0
READ_BYTES = 2**19  # the size of a stream's buffer
#: A large buffer crosses in pieces of these sizes, between which other messages pass.
UPLOAD_PIECE_BYTES, DOWNLOAD_PIECE_BYTES = 2**20, 2**21
_TCP = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_USER_TIMEOUT": 60_000}
_TCP["TCP_NOTSENT_LOWAT"] = 2**18  # or a call would queue behind megabytes of an upload in the kernel


def proof(token: bytes, role: bytes, gateway_nonce: bytes, client_nonce: bytes) -> bytes:
    return hmac.digest(token, role + gateway_nonce + client_nonce, "sha256")


class _Pickler(pickle.Pickler):
    channel: GatewayChannel

    def persistent_id(self, value: Any) -> Any:
        return self.channel.name_ref(value)


class _Unpickler(pickle.Unpickler):
    channel: GatewayChannel

    def persistent_load(self, name: Any) -> Any:
        return self.channel.find_ref(name)


class GatewayChannel(Channel, ABC):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader, writer)
        # Send at once, and notice within a minute a peer whose node has died without a word.
        connection = writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _TCP.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    @abstractmethod
    def name_ref(self, value: Any) -> Any:
        """What travels in the place of a reference, and None for any other object."""

    @abstractmethod
    def find_ref(self, name: Any) -> Any:
        """The reference for what the other end's `name_ref` gave."""

    def dumps(self, message: Any) -> memoryview:
        file = io.BytesIO()
        file.seek(LENGTH.size)
        pickler = _Pickler(file, 5)
        pickler.channel = self
        pickler.dump(message)
        view = file.getbuffer()
        LENGTH.pack_into(view, 0, len(view) - LENGTH.size)
        return view

    def loads(self, data: bytes) -> Any:
        unpickler = _Unpickler(io.BytesIO(data))
        unpickler.channel = self
        return unpickler.load()
