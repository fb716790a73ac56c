"""A Unix socket between two processes of one user on one Linux machine, for messages without payloads.

A Ray call to a pool takes over a millisecond, and this a fraction of one. Object references still need Ray,
which counts them, and so does every other machine and system.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import pickle
import socket
import struct
import sys
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from toolshed.runtime.loop import spawn

_LENGTH = struct.Struct("!Q")
_CREDENTIALS = struct.Struct("3i")  # process, user, group


async def listen(answer: Callable[..., Awaitable[Any]]) -> str | None:
    """Answer messages from now on. The address that this returns is no file, so nothing is left behind."""

    async def reply(writer: asyncio.StreamWriter, number: int, message: tuple[Any, ...]) -> None:
        try:
            _write(writer, (number, await answer(*message)))
        except BaseException:
            writer.close()  # or the caller would wait for ever
            raise

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            _check_user(writer)
            while True:
                spawn(reply(writer, *await _read(reader)))

    if sys.platform != "linux":
        return None
    address = f"\0toolshed-{uuid.uuid4().hex}"
    await asyncio.start_unix_server(serve, address, backlog=1024)
    return address


class Shortcut:
    """The calling end. Messages may overlap."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        spawn(self._receive(reader))

    @classmethod
    async def open(cls, address: str | None) -> Shortcut | None:
        """None if the address is on another machine, or is another user's."""
        with contextlib.suppress(OSError):
            if address is not None:
                reader, writer = await asyncio.open_unix_connection(address)
                _check_user(writer)
                return cls(reader, writer)
        return None

    @property
    def is_open(self) -> bool:
        return not self._writer.is_closing()

    async def ask(self, *message: Any) -> Any:
        number = next(self._numbers)
        self._waiting[number] = future = asyncio.get_running_loop().create_future()
        _write(self._writer, (number, message))
        return await future

    def close(self) -> None:
        self._writer.close()

    async def _receive(self, reader: asyncio.StreamReader) -> None:
        with contextlib.closing(self), contextlib.suppress(OSError, EOFError):
            while True:
                number, answer = await _read(reader)
                self._waiting.pop(number).set_result(answer)
        while self._waiting:
            self._waiting.popitem()[1].set_exception(ConnectionResetError())


def _check_user(writer: asyncio.StreamWriter) -> None:
    """Nothing from another user is unpickled."""
    line = writer.get_extra_info("socket")
    _, user, _ = _CREDENTIALS.unpack(
        line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )
    if user != os.geteuid():
        writer.close()
        raise PermissionError


def _write(writer: asyncio.StreamWriter, message: Any) -> None:
    data = pickle.dumps(message, 5)
    writer.write(_LENGTH.pack(len(data)) + data)


async def _read(reader: asyncio.StreamReader) -> Any:
    (size,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
    return pickle.loads(await reader.readexactly(size))
