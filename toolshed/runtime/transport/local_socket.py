"""A Unix socket between two processes of one user on one Linux machine, which can also share `segments`.

A Ray call takes over a millisecond, and one on this socket a fraction of that. The client listens, and sends
its address to the server through Ray; the server then connects to it.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import pickle
import socket
import struct
import sys
import uuid
from collections.abc import Awaitable, Callable, Iterator

from toolshed._util.event_loop import spawn
from toolshed.runtime.transport.rpc import LENGTH, Channel, frame

_CREDENTIALS = struct.Struct("3i")  # process, user, group


class LocalChannel(Channel):
    address = ""  # the client's

    @classmethod
    async def listen(cls, ask_to_connect: Callable[[str], Awaitable[bool]]) -> LocalChannel | None:
        """The client's end, or None if the server is out of reach. Its address leaves no file behind."""
        if sys.platform == "linux":
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
                address = f"\0toolshed-{uuid.uuid4().hex}"
                listener.bind(address)
                listener.listen()
                listener.setblocking(False)
                if await ask_to_connect(address) and (connection := _if_trusted(listener.accept()[0])):
                    channel = cls(*await asyncio.open_unix_connection(sock=connection))
                    channel.address = address
                    spawn(channel.receive_answers())
                    return channel
        return None

    async def receive_answers(self) -> None:
        with _ending_with_peer(self._writer):
            await super().receive_answers()

    async def serve(self, target: object) -> None:
        with _ending_with_peer(self._writer):
            await super().serve(target)


def connect(address: str) -> socket.socket | None:
    """The server's end, or None if the client is out of reach."""
    if sys.platform != "linux":
        return None
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    if connection.connect_ex(address):
        connection.close()
        return None
    connection.setblocking(True)
    return _if_trusted(connection)


def serve_in_turn(connection: socket.socket, target: object) -> None:
    """Answer calls of `target`'s plain methods, on this thread, until the client sends None."""

    def receive(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := connection.recv(size - len(data), socket.MSG_WAITALL)):
                raise ConnectionResetError
            data += more
        return data

    while message := pickle.loads(receive(*LENGTH.unpack(receive(LENGTH.size)))):
        number, method, args = message
        connection.sendall(frame((number, getattr(target, method)(*args), None)))
        del message, args  # or they would hold their segments until the next one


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
    """End the socket's input when the peer dies.

    A dead process's sockets, Ray's too, stay open while a child that it forked is alive.
    """

    def end() -> None:
        loop.remove_reader(process)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RD)  # what has arrived is still read

    with contextlib.ExitStack() as undo:
        with contextlib.suppress(OSError, AttributeError):  # an old kernel, or a Python built for one
            # A duplicate, because asyncio's own socket refuses to be shut down.
            connection = undo.enter_context(writer.get_extra_info("socket").dup())
            process, loop = os.pidfd_open(_peer(connection)[0]), asyncio.get_running_loop()
            undo.callback(os.close, process)
            loop.add_reader(process, end)
            undo.callback(loop.remove_reader, process)
        yield
