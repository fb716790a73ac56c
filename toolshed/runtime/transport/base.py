"""The interface of every transport, the errors that it may raise, and its implementation on Ray."""

from __future__ import annotations

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterator
from typing import Any

import ray

from toolshed._util.event_loop import run_blocking
from toolshed.errors import StartError, ToolshedError
from toolshed.runtime.transport.messages import (
    ExchangeRequest,
    ExchangeResponse,
    Heartbeat,
    Reply,
    flatten,
    unflatten,
)
from toolshed.runtime.transport.segments import for_remote_peer

#: How long a caller waits for a peer that is `Unavailable`.
RESTART_S = 120.0
#: How long a caller waits for an answer that takes no work, from a peer that gives no sign of life.
SILENCE_S = 30.0


class TransportError(ToolshedError):
    """A call to another process gave no result."""


class Stopped(TransportError):
    """The peer has ended for good."""


class Unavailable(TransportError):
    """The peer is out of reach and should come back, as an actor does that Ray restarts."""


class ServerMoving(Unavailable):
    """The peer may take longer than `RESTART_S`, as a requeued job does. Its transport keeps the deadline."""


class Transport(ABC):
    """A way to call the methods of one peer: an object in another process, such as a pool.

    A new transport implements `call`. Its messages name large buffers by references, which `refs` describes;
    it must deliver, for each, a reference that loads at the other end.
    """

    @abstractmethod
    def call(self, method: str, *args: Any) -> Awaitable[Any]:
        """Send a call at once, from any event loop. It or its result may raise a `TransportError`.

        Calls must arrive in the order in which they were sent, and may be answered in any order.
        """

    async def exchange(self, request: ExchangeRequest) -> ExchangeResponse | None:
        """Give tool calls to a pool, and wait for its next replies. `Pool.exchange` has the details."""
        request = request._replace(calls=[*map(for_remote_peer, request.calls)])
        return unflatten(ExchangeResponse, Reply, await self.call("exchange_remote", flatten(request)))

    def heartbeat(self, heartbeat: Heartbeat) -> Awaitable[Any]:
        """Tell a pool that this client lives. Like `exchange`, it is used from the background loop."""
        return self.call("heartbeat", heartbeat)

    def upload(self, buffers: list[Any]) -> Awaitable[None] | None:
        """None if a call with these `Stored` buffers can be sent now, or else what to wait for first.

        It never raises. A slow upload then holds up no other call.
        """
        return None

    def why_cut_off(self) -> str | None:
        """Why there is no use in waiting for a peer that is out of reach, if that is known. It may block."""
        return None

    def call_blocking(self, method: str, *args: Any, is_quick: bool = False) -> Any:
        """Call a method that is safe to repeat, and wait for its result, also while the peer restarts.

        If the method `is_quick`, a peer that gives no answer within `SILENCE_S` counts as lost.
        """
        deadline = time.monotonic() + RESTART_S
        while True:
            try:
                return self._call_and_wait(SILENCE_S if is_quick else None, method, *args)
            except TimeoutError:
                raise StartError(
                    f"The toolkit has not answered for {SILENCE_S:g} s. It may be frozen, or its node lost."
                ) from None
            except Unavailable as error:
                if (cause := self.why_cut_off()) or time.monotonic() > deadline:
                    raise StartError(f"The toolkit does not answer: {cause or error}") from error
            except Stopped as error:
                raise StartError("The toolkit has stopped.") from error
            time.sleep(0.1)

    def _call_and_wait(self, timeout: float | None, method: str, *args: Any) -> Any:
        async def result() -> Any:
            return await asyncio.wait_for(self.call(method, *args), timeout)

        return run_blocking(result())


class RayTransport(Transport):
    """Calls a Ray actor, from a process in the same cluster."""

    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self._connection = ray.get_runtime_context().get_worker_id()

    def call(self, method: str, *args: Any) -> Awaitable[Any]:
        return ray_result(self._send(method, *args))

    def why_cut_off(self) -> str | None:
        if not ray.is_initialized():
            return None
        here = ray.get_runtime_context().get_node_id()
        if any(node["NodeID"] == here and not node["Alive"] for node in ray.nodes()):
            return "Ray's raylet on this machine has died. Start the program or the server again."
        return None

    def _send(self, method: str, *args: Any) -> Any:
        # Ray would start a cluster for the call, or look for the actor in the one that has been joined since.
        if not ray.is_initialized() or ray.get_runtime_context().get_worker_id() != self._connection:
            raise Stopped("This process has left the toolkit's Ray cluster.")
        return getattr(self.actor, method).remote(*args)

    def _call_and_wait(self, timeout: float | None, method: str, *args: Any) -> Any:
        # On this thread: while Ray unpickles a client for a task, no other thread can receive a result.
        with _as_transport_errors():
            return ray.get(self._send(method, *args), timeout=timeout)


async def ray_result(ref: Awaitable[Any]) -> Any:
    with _as_transport_errors():
        return await ref


@contextlib.contextmanager
def _as_transport_errors() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.GetTimeoutError:
        raise TimeoutError from None
    except ray.exceptions.ActorUnavailableError as error:
        raise Unavailable(str(error)) from error
    except ray.exceptions.RayActorError as error:
        raise Stopped(str(error)) from error
    except ray.exceptions.RayError as error:
        raise TransportError(str(error)) from error
