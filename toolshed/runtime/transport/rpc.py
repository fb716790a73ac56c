"""Method calls over a stream socket, which the local socket and the gateway share.

A message is a length and a pickle. A call is `(number, method, args)`, and its answer is
`(number, result, error)`. A notification has None for its number: it gets no answer, and is finished before
the next message is read.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import pickle
import struct
from collections.abc import Awaitable
from typing import Any

from toolshed._util.event_loop import spawn
from toolshed.runtime.transport.base import Stopped, TransportError

LENGTH = struct.Struct("!Q")


def frame(message: Any) -> bytes:
    data = pickle.dumps(message, 5)
    return LENGTH.pack(len(data)) + data


class Channel:
    """One end of a connection, for use from one event loop. It either makes calls or serves them."""

    closed_error: type[TransportError] = Stopped

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    @property
    def is_open(self) -> bool:
        return not self._writer.is_closing()

    def close(self) -> None:
        self._writer.transport.abort()

    def dumps(self, message: Any) -> bytes | memoryview:
        return frame(message)

    def loads(self, data: bytes) -> Any:
        return pickle.loads(data)

    def send(self, message: Any) -> None:
        if self.is_open:
            self._writer.write(self.dumps(message))

    def notify(self, method: str, *args: Any) -> None:
        self.send((None, method, args))

    async def drain(self) -> None:
        """Wait until the socket has taken most of what was sent, and let other tasks run."""
        with contextlib.suppress(OSError):  # the next call finds the connection closed
            await self._writer.drain()
        await asyncio.sleep(0)

    def call(self, method: str, *args: Any) -> asyncio.Future[Any]:
        """As `Transport.call`. `receive_answers` must be running."""
        future, number = asyncio.get_running_loop().create_future(), next(self._numbers)
        if self.is_open:
            self.send((number, method, args))
            self._waiting[number] = future
        else:
            future.set_exception(self.closed_error("The connection has closed."))
        return future

    async def receive_answers(self) -> None:
        """Resolve calls until the connection closes, and then fail the rest."""
        try:
            with contextlib.closing(self), contextlib.suppress(OSError, EOFError):
                while True:
                    self._resolve(*await self._read())
        finally:
            for number in list(self._waiting):
                self._resolve(number, None, self.closed_error("The connection has closed."))

    async def serve(self, target: object) -> None:
        """Answer calls of `target`'s coroutine methods, side by side, until the connection closes."""
        with contextlib.closing(self), contextlib.suppress(OSError, EOFError):
            while True:
                number, method, args = await self._read()
                if number is None:
                    await getattr(target, method)(*args)
                else:
                    spawn(self._answer(number, getattr(target, method)(*args)))
                del args  # or their buffers would stay until the next message

    async def _answer(self, number: int, work: Awaitable[Any]) -> None:
        try:
            self.send((number, await work, None))
        except TransportError as error:
            self.send((number, None, error))
        except Exception as error:  # whatever it was, the caller must not be left waiting
            self.send((number, None, Stopped(f"{type(error).__name__}: {error}")))

    def _resolve(self, number: int, result: Any, error: Exception | None) -> None:
        if (future := self._waiting.pop(number)).done():
            return
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)

    async def _read(self) -> Any:
        (size,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
        return self.loads(await self._reader.readexactly(size))
