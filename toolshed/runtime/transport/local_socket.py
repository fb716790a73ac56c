"""A Unix socket between two processes of one user on one Linux machine, which can also share `segments`.

A Ray call takes over a millisecond, and this a fraction of one. Object references still need Ray, which
counts them, and so does every other machine and system. The asking end invites, and the other end dials.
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

_LENGTH = struct.Struct("!Q")
_CREDENTIALS = struct.Struct("3i")  # process, user, group


class Shortcut:
    """The asking end. Messages may overlap."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        spawn(self._receive(reader))

    @classmethod
    async def invite(cls, make_dial: Callable[[str], Awaitable[bool]]) -> Shortcut | None:
        """None if the other end is out of reach. The address is no file, so nothing is left behind."""
        if sys.platform == "linux":
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as door:
                address = f"\0toolshed-{uuid.uuid4().hex}"
                door.bind(address)
                door.listen()
                door.setblocking(False)
                if await make_dial(address) and (line := _if_near(door.accept()[0])):
                    return cls(*await asyncio.open_unix_connection(sock=line))
        return None

    @property
    def is_open(self) -> bool:
        return not self._writer.is_closing()

    def ask(self, *message: Any) -> asyncio.Future[Any]:
        """Send at once. The answer is a `ConnectionResetError` if the line closes first."""
        future = asyncio.get_running_loop().create_future()
        if self.is_open:
            number = next(self._numbers)
            self._writer.write(_frame((number, message)))
            self._waiting[number] = future
        else:
            future.set_exception(ConnectionResetError())
        return future

    def dismiss(self) -> None:
        """Make `Line.answer_until_dismissed` return, once it has answered all that was asked before."""
        if self.is_open:
            self._writer.write(_frame(None))

    def close(self) -> None:
        self._writer.transport.abort()

    async def _receive(self, reader: asyncio.StreamReader) -> None:
        try:
            line = self._writer.get_extra_info("socket")
            with contextlib.closing(self), _ending_with_peer(line), contextlib.suppress(OSError, EOFError):
                while True:
                    number, answer = await _read(reader)
                    if not (future := self._waiting.pop(number)).cancelled():
                        future.set_result(answer)
                    del answer, future  # or they would hold their segments until the next one
        finally:
            for future in self._waiting.values():
                if not future.cancelled():
                    future.set_exception(ConnectionResetError())


class Line:
    """The answering end."""

    def __init__(self, line: socket.socket) -> None:
        self._socket = line

    @classmethod
    def dial(cls, address: str) -> Line | None:
        if sys.platform != "linux":
            return None
        line = socket.socket(socket.AF_UNIX)
        line.setblocking(False)
        if line.connect_ex(address):
            line.close()
            return None
        line.setblocking(True)
        return cls(line) if _if_near(line) else None

    async def answer_all(self, answer: Callable[..., Awaitable[Any]]) -> None:
        """Answer messages side by side, until the line closes."""

        async def reply(number: int, message: tuple[Any, ...]) -> None:
            try:
                writer.write(_frame((number, await answer(*message))))
            except BaseException:
                writer.close()  # or the caller would wait for ever
                raise

        reader, writer = await asyncio.open_unix_connection(sock=self._socket)
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            while True:
                spawn(reply(*await _read(reader)))

    def answer_until_dismissed(self, answer: Callable[..., Any]) -> None:
        """Answer messages in turn, on this thread."""
        while asked := pickle.loads(self._receive(*_LENGTH.unpack(self._receive(_LENGTH.size)))):
            self._socket.sendall(_frame((asked[0], answer(*asked[1]))))
            del asked

    def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data), socket.MSG_WAITALL)):
                raise ConnectionResetError
            data += more
        return data


def _if_near(line: socket.socket) -> socket.socket | None:
    """Nothing from another user is unpickled. Segments need the peer's open files, under its own pid."""
    pid, user, _ = _peer(line)
    with contextlib.suppress(OSError):
        own_proc = os.readlink("/proc/self") == str(os.getpid())
        if user == os.geteuid() and own_proc and os.path.samefile(f"/proc/{pid}/ns/pid", "/proc/self/ns/pid"):
            return line
    line.close()
    return None


def _peer(line: socket.socket) -> tuple[int, ...]:
    return _CREDENTIALS.unpack(line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))


@contextlib.contextmanager
def _ending_with_peer(line: socket.socket) -> Iterator[None]:
    """A dead process's sockets, Ray's too, stay open while a child that it forked is alive."""

    def end() -> None:
        loop.remove_reader(process)
        with contextlib.suppress(OSError):
            line.shutdown(socket.SHUT_RD)  # what has arrived is still read

    with contextlib.ExitStack() as undo:
        with contextlib.suppress(OSError, AttributeError):  # an old kernel, or a Python built for one
            line = undo.enter_context(line.dup())  # a transport's own refuses to be shut down
            process, loop = os.pidfd_open(_peer(line)[0]), asyncio.get_running_loop()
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
