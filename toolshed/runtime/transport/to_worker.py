"""Both ends of the hop from a pool to one of its workers.

On one machine calls go over a local socket, unless they have Ray's object references. A tool runs on its
worker's main thread, so the worker serves the socket from inside a Ray call, `serve_socket`, which must
return before any other Ray call can run. That also keeps the calls in order across the two routes.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import Any

import ray

from toolshed._util.event_loop import spawn
from toolshed.runtime.transport import segments
from toolshed.runtime.transport.base import RayTransport, Stopped, TransportError, Unavailable, ray_result
from toolshed.runtime.transport.local_socket import LocalChannel, connect, serve_in_turn
from toolshed.runtime.transport.messages import (
    NOT_STORED,
    Answer,
    Broken,
    Call,
    RunResponse,
    Usage,
    argument_refs,
    flatten,
    result_refs,
    unflatten,
)
from toolshed.runtime.transport.refs import LostRef, OutOfBand
from toolshed.values.trusted import Buffer

_CAUSE_S = 3.0  # how long Ray may take to say why a worker died
_MOST_EXPECTED = 8  # buffers of one call
_STORE_IS_FULL = ("OutOfDiskError", "ObjectStoreFullError", "Local disk is full")


class WorkerTransport(RayTransport):
    """The pool's end. Unlike other transports, it must be used from one event loop."""

    def __init__(self, actor: Any) -> None:
        super().__init__(actor)
        self._socket: LocalChannel | None = None
        self._serving: Any = None  # the worker's `serve_socket` call, while that runs
        self._expected: dict[str, int] = {}  # how many buffers each method last returned through Ray

    async def connect(self) -> None:
        """Open the socket, if the worker is on this machine."""
        self._socket = await LocalChannel.listen(lambda address: self.call("connect_socket", address))

    def call(self, method: str, *args: Any) -> Awaitable[Any]:
        """Neither the arguments nor the result may have an object reference."""
        if self._socket is None:
            return super().call(method, *args)
        if self._serving is None:
            self._serving = self.actor.serve_socket.remote()
            spawn(_close_on_failure(self._socket, self._serving))
        return _with_cause(self._socket.call(method, *args), self._serving)

    def run(self, calls: list[Call]) -> Awaitable[RunResponse | Broken]:
        """Send a batch of tool calls at once."""
        calls = calls if self._socket else [*map(segments.for_remote_peer, calls)]
        request = [*map(tuple, calls)]  # as `flatten` does
        expected = sum(self._expected.get(call.method, 0) for call in calls)
        if expected or not segments.are_all_segments(argument_refs(calls)):
            return self._receive(calls, *self._call_for_buffers("run_and_take", expected, request))
        return self._receive(calls, self.call("run_and_take", 0, request), [])

    def kill(self) -> None:
        ray.kill(self.actor)
        if self._socket is not None:
            self._socket.close()

    def _call_for_buffers(self, method: str, count: int, *args: Any) -> tuple[Awaitable[Any], list[Any]]:
        """Call through Ray a method that returns `count` buffers and then a result."""
        if self._socket is not None and self._serving is not None:
            self._socket.send(None)  # ends `serve_socket`, once it has answered the earlier calls
            self._serving = None
        if not count:
            return super().call(method, count, *args), []
        *refs, result = getattr(self.actor, method).options(num_returns=count + 1).remote(count, *args)
        return ray_result(result), refs

    async def _receive(self, calls: list[Call], sent: Awaitable[Any], refs: list[Any]) -> Any:
        try:
            response: RunResponse | Broken = unflatten(RunResponse, Answer, await sent)
            if isinstance(response, Broken) or not ((found := result_refs(response.answers)) or refs):
                return response
            if any(type(ref) is LostRef for ref in found):  # before this process had opened its segments
                raise Stopped
            if (missing := sum(type(ref) is int for ref in found) - len(refs)) > 0:
                taken, rest = self._call_for_buffers("take", missing)
                await taken
                refs += rest
        except (Stopped, Unavailable):
            return Broken("its worker died")
        except TransportError as error:
            if isinstance(error.__cause__, ray.exceptions.OutOfMemoryError):
                return Broken("it ran out of memory", out_of_memory=True)
            if any(name in str(error) for name in _STORE_IS_FULL):  # a new worker would not help
                return RunResponse([Answer("fault", NOT_STORED, blameless=True)] * len(calls), 0.0)
            return Broken(str(error).strip().splitlines()[-1])
        for index, (call, answer) in enumerate(zip(calls, response.answers, strict=True)):
            count = sum(type(blob.ref) is int for blob in answer.blobs)
            self._expected[call.method] = min(count, _MOST_EXPECTED)
            blobs = (
                blob._replace(ref=refs[blob.ref]) if type(blob.ref) is int else blob for blob in answer.blobs
            )
            response.answers[index] = answer._replace(blobs=tuple(blobs))
        return response


class WorkerEndpoint(ABC):
    """The worker's end: the actor methods through which the transport reaches `run`.

    A Ray object dies with its owner, which for a return value is the caller. So buffers for the object store
    go to the pool as extra return values, and outlive the worker. Until then a position stands for each.
    """

    def __init__(self) -> None:
        self._connection: Any = None
        self._outgoing: dict[int, Buffer] = {}
        self._positions = itertools.count()
        self._segments: list[segments.Segment] = []  # kept open until the pool's next run or ping

    @abstractmethod
    def run(self, calls: list[Call]) -> RunResponse | Broken: ...

    @abstractmethod
    def usage(self) -> Usage | None: ...

    def export(self, call: Call, buffer: Buffer, may_change: bool) -> Any:
        """For `run`: the reference of a result's buffer, which `may_change` if the tool is called again."""
        if call.shared_memory and (segment := segments.share(buffer)):
            self._segments.append(segment)
            return segment
        position = next(self._positions)
        self._outgoing[position] = bytes(buffer) if may_change else buffer
        return position

    def run_and_take(self, count: int, flat_calls: list[Any]) -> Any:
        """The first `count` buffers, then the response. The pool guesses that number from earlier calls."""
        self._outgoing, self._positions, self._segments = {}, itertools.count(), []
        response = flatten(self.run([*map(Call._make, flat_calls)]))
        return self.take(count, response) if count else response

    def take(self, count: int, last: Any = None) -> tuple[Any, ...]:
        """Ray stores return values in order, and after a failure puts the error in place of the rest.

        So a caller that gets `last` knows that every buffer was stored.
        """
        buffers = [self._outgoing.pop(position) for position in sorted(self._outgoing)[:count]]
        return *map(OutOfBand, buffers), *[None] * (count - len(buffers)), last

    def ping(self) -> Usage | None:
        self._segments = []
        return self.usage()

    def connect_socket(self, address: str) -> bool:
        self._connection = connect(address)
        return self._connection is not None

    def serve_socket(self) -> None:
        serve_in_turn(self._connection, self)


async def _with_cause(result: Awaitable[Any], serving: Any) -> Any:
    """If the socket closes, Ray may know why, such as a lack of memory."""
    try:
        return await result
    except Stopped:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ray_result(serving), _CAUSE_S)
        raise


async def _close_on_failure(socket: LocalChannel, serving: Any) -> None:
    """If `serve_socket` fails, nobody answers the socket."""
    try:
        await serving
    except ray.exceptions.RayError:
        socket.close()
