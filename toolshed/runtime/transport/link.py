"""A client's line to one pool. Calls that are ready together share an RPC, and so do their replies.

Everything but `call` and `acall` runs on the background loop.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import itertools
import time
import uuid
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import ray

from toolshed._util.event_loop import background_loop, spawn
from toolshed.errors import ToolshedError
from toolshed.runtime.transport.gateway_client import ServerMoving
from toolshed.runtime.transport.local_socket import Shortcut
from toolshed.runtime.transport.messages import NEEDS_RAY, Reply
from toolshed.runtime.transport.payloads import RemoteResult, has_near_pool, needs_ray, refs_of
from toolshed.runtime.transport.refs import GoneRef
from toolshed.runtime.transport.request import Request
from toolshed.runtime.transport.segments import Segment
from toolshed.tool_result import CallInfo, ToolResult

_MOST_PER_RPC = 128
_MOST_SENDS = 8  # of one call, through lost inputs and lost pools
_RECONNECT_S = 120.0

Future = asyncio.Future[ToolResult] | concurrent.futures.Future[ToolResult]


class _Ticket:
    __slots__ = ("future", "id", "losses", "lost_ref", "request")

    def __init__(self, request: Request, future: Future, lost_ref: str | None) -> None:
        self.request = request
        self.future = future
        self.lost_ref = lost_ref
        self.id = -1
        self.losses = 0


class Link:
    """`find_again` blocks, and gives the pool of a toolkit started again under the same name."""

    def __init__(self, name: str, pool: Any, find_again: Callable[[], Any]) -> None:
        self.name = name
        self.pool = pool
        self._find_again = find_again
        self._loop = background_loop()
        self._ids = itertools.count()
        self._outbox: tuple[deque[_Ticket], ...] = deque(), deque()  # by priority
        self._let_go: list[int] = []  # calls that were cancelled, or whose segments have arrived
        self._sent: dict[int, _Ticket] = {}
        self._room = [_MOST_PER_RPC, _MOST_PER_RPC]
        self._session = uuid.uuid4().hex
        self._known = False  # whether the pool has answered since `_sent` was last empty
        self._exchanges = 0
        self._flush_due = False
        self._reconnecting = False
        self._shortcut: Shortcut | None = None
        self._tried_shortcut = False
        self._needs_ray = False  # whether any call has had an ObjectRef since `_sent` was last empty

    def call(self, request: Request) -> ToolResult:
        future: concurrent.futures.Future[ToolResult] = concurrent.futures.Future()
        ticket = self._submit(request, future, None)
        try:
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            self._loop.call_soon_threadsafe(self._cancel, ticket)
            raise

    async def acall(self, request: Request, lost_ref: str | None = None) -> ToolResult:
        future: asyncio.Future[ToolResult] = asyncio.get_running_loop().create_future()
        ticket = self._submit(request, future, lost_ref)
        try:
            return await future
        except asyncio.CancelledError:
            self._loop.call_soon_threadsafe(self._cancel, ticket)
            raise

    def _submit(self, request: Request, future: Future, lost_ref: str | None) -> _Ticket:
        if self._loop is not background_loop():
            raise ToolshedError("A client does not survive a fork. Use `spawn`, and call get_toolkit there.")
        ticket = _Ticket(request, future, lost_ref)
        self._outbox[request.priority].append(ticket)
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon_threadsafe(self._flush)
        return ticket

    def _cancel(self, ticket: _Ticket) -> None:
        if self._sent.pop(ticket.id, None):
            self._let_go.append(ticket.id)
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        """Send what the pool has room for, and keep one exchange open while a reply is due."""
        self._flush_due = False
        while not self._reconnecting:
            self._known = self._known and bool(self._sent)
            self._needs_ray = self._needs_ray and bool(self._sent)
            tickets = self._next_tickets()
            held = any(self._outbox) and 0 in self._room
            if not (tickets or self._let_go or (not self._exchanges and (self._sent or held))):
                return
            near = self._shortcut is not None and self._shortcut.is_open
            calls = [ticket.request.to_wire(ticket.id, ticket.lost_ref, near) for ticket in tickets]
            self._needs_ray |= needs_ray(ref for call in calls for ref in refs_of(call[3]))
            let_go, self._let_go = self._let_go, []
            self._exchanges += 1
            shortcut = self._shortcut if near and not self._needs_ray else None
            spawn(self._exchange(shortcut, self._session, self._known, calls, let_go, held, near))

    def _next_tickets(self) -> list[_Ticket]:
        tickets: list[_Ticket] = []
        for priority, waiting in enumerate(self._outbox):
            while waiting and self._room[priority] and len(tickets) < _MOST_PER_RPC:
                ticket = waiting.popleft()
                if not ticket.future.done():
                    ticket.id = next(self._ids)
                    self._sent[ticket.id] = ticket
                    self._room[priority] -= 1
                    tickets.append(ticket)
        return tickets

    async def _exchange(self, shortcut: Shortcut | None, session: str, *message: Any) -> None:
        try:
            if shortcut is not None:
                answered = await shortcut.ask(session, *message)
            else:
                answered = await self.pool.exchange.remote(session, *message)
        except Exception:  # whatever broke the line, no caller may be left waiting
            answered = None
        if session != self._session:
            return
        if answered is None:
            await self._reconnect()
        else:
            self._exchanges -= 1
            self._known = True
            if answered == NEEDS_RAY:
                self._needs_ray = True
            else:
                replies, self._room = answered
                self._receive(replies)
            # A named server's clients keep to its gateway, which decides whom it serves.
            if not self._tried_shortcut and isinstance(self.pool, ray.actor.ActorHandle):
                self._tried_shortcut = True
                spawn(self._open_shortcut())
        self._flush()

    async def _open_shortcut(self) -> None:
        with contextlib.suppress(ray.exceptions.RayError, ToolshedError):
            self._shortcut = await Shortcut.invite(self.pool.dial.remote)
        if self._shortcut is not None:
            has_near_pool.set()
            weakref.finalize(self, self._loop.call_soon_threadsafe, self._shortcut.close)

    def _receive(self, replies: list[Reply]) -> None:
        results = []
        refused = []
        for call_id, answer, info in replies:
            ticket = self._sent.pop(call_id, None)
            status = answer[0]
            if answer[2] and any(type(ref) in (Segment, GoneRef) for _, ref, _ in answer[2]):
                self._let_go.append(call_id)
            if ticket is None:
                continue
            if status == "refused":
                refused.append(ticket)
            elif status == "lost":
                spawn(self._restore(ticket, answer[1]))
            elif status == "fault":
                text, side_effects = answer[1]
                results.append((ticket.future, _fault(text, side_effects, CallInfo(*info))))
            else:
                origin = ticket.request if ticket.request.key else None
                results.append((ticket.future, RemoteResult(status, answer, CallInfo(*info), origin)))
        for ticket in reversed(refused):
            self._outbox[ticket.request.priority].appendleft(ticket)
        _resolve(results)

    async def _restore(self, ticket: _Ticket, lost_refs: tuple[str, ...]) -> None:
        try:
            await ticket.request.restore_inputs(lost_refs)
        except Exception as error:
            self._fail(ticket, str(error))
        else:
            self._send_again(ticket, "its inputs were lost")
            self._flush()

    def _send_again(self, ticket: _Ticket, cause: str) -> None:
        ticket.losses += 1
        if ticket.losses >= _MOST_SENDS:
            self._fail(ticket, f"{cause} {ticket.losses} times.")
        else:
            self._outbox[ticket.request.priority].appendleft(ticket)

    def _fail(self, ticket: _Ticket, cause: str) -> None:
        _resolve([(ticket.future, _fault(f"{self.name}.{ticket.request.method.name} failed: {cause}"))])

    async def _reconnect(self) -> None:
        """The pool has lost this client's calls. Wait for it, or its successor, and send them again."""
        old, self._session = self._session, uuid.uuid4().hex
        sent, self._sent = self._sent, {}
        self._exchanges, self._let_go, self._room = 0, [], [_MOST_PER_RPC, _MOST_PER_RPC]
        self._shortcut, self._tried_shortcut = None, False
        self._reconnecting = True
        try:
            cause = await self._await_pool(old)
        finally:
            self._reconnecting = False
        for ticket in reversed(sent.values()):
            if ticket.request.method.side_effects:
                self._fail(
                    ticket, cause or "its pool was lost. It may have had an effect, so it was not repeated."
                )
            else:
                self._send_again(ticket, "its pool was lost")
        for waiting in self._outbox:
            while cause and waiting:
                self._fail(waiting.popleft(), cause)

    async def _await_pool(self, old_session: str) -> str | None:
        """Why the pool cannot be reached, or None once it can."""
        deadline = time.monotonic() + _RECONNECT_S
        while time.monotonic() < deadline:
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    await self.pool.leave.remote(old_session)
                return None
            except ServerMoving:  # its attachment keeps the longer deadline of a queued job
                deadline = time.monotonic() + _RECONNECT_S
            except (ray.exceptions.ActorUnavailableError, TimeoutError):
                pass  # Ray is restarting it
            except Exception:
                try:
                    self.pool = await asyncio.to_thread(self._find_again)
                except Exception as error:
                    return f"the toolkit has stopped. {error}"
            await asyncio.sleep(0.1)
        return f"its pool did not come back within {_RECONNECT_S:g} s."


def _fault(text: str, side_effects: bool | None = None, info: CallInfo | None = None) -> ToolResult:
    result = ToolResult(text=text, outcome="fault")
    result.side_effects, result.info = side_effects, info or CallInfo()
    return result


def _resolve(results: list[tuple[Future, ToolResult]]) -> None:
    """Hand results to their callers, waking each caller's loop once."""
    by_loop: dict[asyncio.AbstractEventLoop, list[tuple[Future, ToolResult]]] = {}
    for future, result in results:
        if isinstance(future, asyncio.Future):
            by_loop.setdefault(future.get_loop(), []).append((future, result))
        else:
            _set([(future, result)])
    for loop, batch in by_loop.items():
        with contextlib.suppress(RuntimeError):  # the caller's loop has closed
            loop.call_soon_threadsafe(_set, batch)


def _set(results: list[tuple[Future, ToolResult]]) -> None:
    for future, result in results:
        try:
            future.set_result(result)
        except (asyncio.InvalidStateError, concurrent.futures.InvalidStateError):
            continue  # it was cancelled
