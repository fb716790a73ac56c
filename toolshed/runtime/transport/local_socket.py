"""A Unix socket between two processes of one user on one Linux machine, which can also share `segments`.

A Ray call takes over a millisecond, and one on this socket a fraction of that. The client listens, and sends
its address to the server through Ray; the server then connects to it.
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
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from toolshed._util.event_loop import spawn
from toolshed.runtime.transport.base import Stopped

_LENGTH = struct.Struct("!Q")
_CREDENTIALS = struct.Struct("3i")  # process, user, group


class SocketClient:
    """The calling end, for use from one event loop. Calls may overlap."""

    def __init__(self, address: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.address = address
        self._writer = writer
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        spawn(self._receive(reader))

    @classmethod
    async def open(cls, ask_to_connect: Callable[[str], Awaitable[bool]]) -> SocketClient | None:
        """None if the server is out of reach. The address is no file, so nothing is left behind."""
        if sys.platform == "linux":
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
                address = f"\0toolshed-{uuid.uuid4().hex}"
                listener.bind(address)
                listener.listen()
                listener.setblocking(False)
                if await ask_to_connect(address) and (connection := _if_trusted(listener.accept()[0])):
                    return cls(address, *await asyncio.open_unix_connection(sock=connection))
        return None

    @property
    def is_open(self) -> bool:
        return not self._writer.is_closing()

    def call(self, method: str, *args: Any) -> asyncio.Future[Any]:
        """As `Transport.call`."""
        future = asyncio.get_running_loop().create_future()
        if self.is_open:
            number = next(self._numbers)
            self._writer.write(_frame((number, method, args)))
            self._waiting[number] = future
        else:
            future.set_exception(Stopped("The socket has closed."))
        return future

    def notify(self, method: str, *args: Any) -> None:
        """A call that gets no answer, for `serve_concurrently`."""
        if self.is_open:
            self._writer.write(_frame((None, method, args)))

    def pause_server(self) -> None:
        """Make `serve_until_paused` return, once it has answered all earlier calls."""
        if self.is_open:
            self._writer.write(_frame(None))

    def close(self) -> None:
        self._writer.transport.abort()

    async def _receive(self, reader: asyncio.StreamReader) -> None:
        try:
            with contextlib.closing(self), _ending_with_peer(self._writer):
                while True:
                    number, result = await _read(reader)
                    if not (future := self._waiting.pop(number)).cancelled():
                        future.set_result(result)
                    del result, future  # or they would hold their segments until the next one
        finally:
            for future in self._waiting.values():
                if not future.cancelled():
                    future.set_exception(Stopped("The socket has closed."))


class SocketServer:
    """The answering end. It calls the methods of a `target`."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    @classmethod
    def connect(cls, address: str) -> SocketServer | None:
        if sys.platform != "linux":
            return None
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        if connection.connect_ex(address):
            connection.close()
            return None
        connection.setblocking(True)
        return cls(connection) if _if_trusted(connection) else None

    async def serve_concurrently(self, target: object) -> None:
        """Answer calls side by side, until the socket closes."""

        async def answer(number: int | None, method: str, args: tuple[Any, ...]) -> None:
            try:
                result = await getattr(target, method)(*args)
                if number is not None:
                    writer.write(_frame((number, result)))
            except BaseException:
                writer.close()  # or the caller would wait for ever
                raise

        reader, writer = await asyncio.open_unix_connection(sock=self._socket)
        with contextlib.closing(writer), _ending_with_peer(writer):
            while True:
                spawn(answer(*await _read(reader)))

    def serve_until_paused(self, target: object) -> None:
        """Answer calls in turn, on this thread."""
        while message := pickle.loads(self._receive(*_LENGTH.unpack(self._receive(_LENGTH.size)))):
            number, method, args = message
            self._socket.sendall(_frame((number, getattr(target, method)(*args))))
            del message, args  # or they would hold their segments until the next one

    def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data), socket.MSG_WAITALL)):
                raise ConnectionResetError
            data += more
        return data


def _if_trusted(connection: socket.socket) -> socket.socket | None:
    """Close the connection unless the peer is this user's process, in this namespace of process ids.

    Its messages are unpickled, and its segments are opened under `/proc/PID`.
    """
    pid, user, _ = _peer(connection)
    with contextlib.suppress(OSError):
        own_proc = os.readlink("/proc/self") == str(os.getpid())
        if user == os.geteuid() and own_proc and os.path.samefile(f"/proc/{pid}/ns/pid", "/proc/self/ns/pid"):
            return connection
    connection.close()
    return None


def _peer(connection: socket.socket) -> tuple[int, ...]:
    return _CREDENTIALS.unpack(
        connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )


@contextlib.contextmanager
def _ending_with_peer(writer: asyncio.StreamWriter) -> Iterator[None]:
    """End a loop of reads quietly when the socket closes, or when the peer dies.

    A dead process's sockets, Ray's too, stay open while a child that it forked is alive.
    """

    def end() -> None:
        loop.remove_reader(process)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RD)  # what has arrived is still read

    with contextlib.ExitStack() as undo, contextlib.suppress(OSError, EOFError):
        with contextlib.suppress(OSError, AttributeError):  # an old kernel, or a Python built for one
            # A duplicate, because asyncio's own socket refuses to be shut down.
            connection = undo.enter_context(writer.get_extra_info("socket").dup())
            process, loop = os.pidfd_open(_peer(connection)[0]), asyncio.get_running_loop()
            undo.callback(os.close, process)
            loop.add_reader(process, end)
            undo.callback(loop.remove_reader, process)
        yield


def _frame(message: Any) -> bytes:
    data = pickle.dumps(message, 5)
    return _LENGTH.pack(len(data)) + data


async def _read(reader: asyncio.StreamReader) -> Any:
    (size,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
    return pickle.loads(await reader.readexactly(size))
