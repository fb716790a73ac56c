"""A client's calls to one pool. Those that are ready together share an exchange, and so do their replies.

Everything but `call` and `acall` runs on the background loop.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import itertools
import time
import uuid
from collections import deque
from collections.abc import Awaitable, Callable

from toolshed._util.event_loop import background_loop, spawn
from toolshed.errors import ToolFault, ToolshedError
from toolshed.runtime.request import Request
from toolshed.runtime.transport.base import RESTART_S, ServerMoving, Transport, TransportError, Unavailable
from toolshed.runtime.transport.messages import ExchangeRequest, Reply
from toolshed.runtime.transport.payloads import RemoteResult, Stored
from toolshed.tool_result import CallInfo, ToolResult

_MOST_PER_RPC = 128
_MOST_SENDS = 8  # of one call, through lost inputs and lost pools
_ASK_AGAIN_S = 5.0
_POOL_LOST = "its pool was lost."
_ACTED = "It may have had an effect, so it was not repeated."
_SESSION_LOST = "The episode's session was lost with it. That was private, so the sample may be run again."

Future = asyncio.Future[ToolResult] | concurrent.futures.Future[ToolResult]


class _Ticket:
    """A request and the caller that waits for it."""

    __slots__ = ("future", "id", "losses", "lost_ref", "request")

    def __init__(self, request: Request, future: Future, lost_ref: str | None) -> None:
        self.request = request
        self.future = future
        self.lost_ref = lost_ref
        self.id = -1
        self.losses = 0


class PoolClient:
    """`find_again` blocks, and gives a transport to the pool of a new toolkit under the same name."""

    def __init__(self, name: str, transport: Transport, find_again: Callable[[], Transport]) -> None:
        self.name = name
        self.transport = transport
        self._find_again = find_again
        self._loop = background_loop()
        self._ids = itertools.count()
        self._outbox: tuple[deque[_Ticket], ...] = deque(), deque()  # by priority
        self._cancelled: list[int] = []
        self._sent: dict[int, _Ticket] = {}
        self._room = [_MOST_PER_RPC, _MOST_PER_RPC]
        self._mailbox = uuid.uuid4().hex
        self._resumes = False  # whether the pool has answered since `_sent` was last empty
        self._exchanges = 0  # how many are open
        self._flush_due = False
        self._reconnecting = False
        self.silent_s = 0.0  # for how long the pool has owed an answer, and given no sign of life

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

    def watch(self, elapsed: float, limit: float) -> None:
        """Called every few seconds. Fails the calls of a pool that has been silent for over `limit`."""
        self.silent_s = self.silent_s + elapsed if self._exchanges else 0.0
        if self.silent_s > limit:
            old, sent = self._change_mailbox()
            spawn(self._close_mailbox(old))
            self._settle(
                sent, f"its pool has not answered for {limit:g} s. It may be frozen, or its node lost."
            )

    def _submit(self, request: Request, future: Future, lost_ref: str | None) -> _Ticket:
        if self._loop is not background_loop():
            raise ToolshedError("A client does not survive a fork. Use `spawn`, and call get_toolkit there.")
        ticket = _Ticket(request, future, lost_ref)
        self._enqueue(ticket)
        return ticket

    def _enqueue(self, ticket: _Ticket) -> None:
        self._outbox[ticket.request.priority].append(ticket)
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon_threadsafe(self._flush)

    def _cancel(self, ticket: _Ticket) -> None:
        if self._sent.pop(ticket.id, None):
            self._cancelled.append(ticket.id)
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        """Send what the pool has room for, and keep one exchange open while a reply is due."""
        self._flush_due = False
        while not self._reconnecting:
            self._resumes = self._resumes and bool(self._sent)
            tickets = self._next_tickets()
            wants_room = any(self._outbox) and 0 in self._room
            if not (tickets or self._cancelled or (not self._exchanges and (self._sent or wants_room))):
                return
            calls = [ticket.request.to_call(ticket.id, ticket.lost_ref) for ticket in tickets]
            cancelled, self._cancelled = self._cancelled, []
            self._exchanges += 1
            spawn(self._exchange(ExchangeRequest(calls, self._mailbox, self._resumes, cancelled, wants_room)))

    def _next_tickets(self) -> list[_Ticket]:
        tickets: list[_Ticket] = []
        for priority, waiting in enumerate(self._outbox):
            while waiting and self._room[priority] and len(tickets) < _MOST_PER_RPC:
                ticket = waiting.popleft()
                if ticket.future.done():
                    continue
                buffers = [each for handle in ticket.request.arguments.values() for each in handle.buffers]
                if buffers and (uploading := self.transport.upload(buffers)) is not None:
                    spawn(self._send_after(uploading, ticket))
                    continue
                ticket.id = next(self._ids)
                self._sent[ticket.id] = ticket
                self._room[priority] -= 1
                tickets.append(ticket)
        return tickets

    async def _send_after(self, uploading: Awaitable[None], ticket: _Ticket) -> None:
        await uploading
        self._enqueue(ticket)

    async def _exchange(self, request: ExchangeRequest) -> None:
        try:
            response = await self.transport.exchange(request)
        except Exception:  # whatever went wrong, no caller may be left waiting
            response = None
        if request.mailbox != self._mailbox:
            return
        if response is None:
            await self._reconnect()
        else:
            self._exchanges, self.silent_s = self._exchanges - 1, 0.0
            self._resumes, self._room = True, response.room
            self._receive(response.replies)
        self._flush()

    def _receive(self, replies: list[Reply]) -> None:
        results = []
        refused = []
        for reply in replies:
            if (ticket := self._sent.pop(reply.call_id, None)) is None:
                continue
            ticket.request.answered_by(reply.revision)
            served = reply.queue_s, reply.run_s, reply.source, reply.attempts, reply.worker, reply.node
            info = CallInfo(*served, kept_s=reply.kept_s)
            if reply.status == "refused":
                refused.append(ticket)
            elif reply.status == "lost":
                spawn(self._restore_inputs(ticket, reply.body))
            elif reply.status == "fault":
                results.append((ticket.future, _fault(reply.body.text, reply.body.side_effects, info)))
            else:
                repeatable = reply.blobs and ticket.request.key
                restore = functools.partial(self._restore_result, ticket.request) if repeatable else None
                results.append((ticket.future, RemoteResult(reply, info, restore)))
        for ticket in reversed(refused):
            self._outbox[ticket.request.priority].appendleft(ticket)
        _resolve(results)

    async def _restore_result(self, request: Request, stored: Stored) -> None:
        """Repeat a call, and point one of its lost buffers at the new result."""
        result = await self.acall(request, stored.ref.hex())
        for fresh in result.stored if isinstance(result, RemoteResult) else ():
            if fresh.key == stored.key:
                stored.ref = fresh.ref
                return
        cause = result.text if result.is_error else "The tool or its files have changed since."
        raise ToolFault(f"A result of {request.method.name} was lost, and cannot be made again. {cause}")

    async def _restore_inputs(self, ticket: _Ticket, lost_refs: tuple[str, ...]) -> None:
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

    def _fail(self, ticket: _Ticket, cause: str, acted: bool = False) -> None:
        text = f"{self.name}.{ticket.request.method.name} failed: {cause}"
        _resolve([(ticket.future, _fault(text, acted))])

    async def _reconnect(self) -> None:
        """The pool has lost this client's calls. Wait for it, or its successor, and send them again."""
        old, sent = self._change_mailbox()
        self._reconnecting = True
        try:
            cause = await self._await_pool(old)
        finally:
            self._reconnecting = False
        self._settle(sent, cause)

    def _change_mailbox(self) -> tuple[str, list[_Ticket]]:
        """Start afresh with the pool. Returns the old mailbox, and the calls that were sent to it."""
        old, self._mailbox = self._mailbox, uuid.uuid4().hex
        sent, self._sent = list(self._sent.values()), {}
        self._exchanges, self._cancelled, self._room = 0, [], [_MOST_PER_RPC, _MOST_PER_RPC]
        return old, sent

    async def _close_mailbox(self, mailbox: str) -> None:
        with contextlib.suppress(TransportError):
            await self.transport.call("close_mailbox", mailbox)

    def _settle(self, sent: list[_Ticket], cause: str | None) -> None:
        """Send again the calls that are safe to repeat, or with a `cause`, fail every call."""
        for ticket in reversed(sent):
            request = ticket.request
            if request.method.acts(in_episode=bool(request.episode)):
                self._fail(ticket, f"{cause or _POOL_LOST} {_ACTED}", acted=True)
            elif request.episode and request.method.in_session:
                self._fail(ticket, f"{cause or _POOL_LOST} {_SESSION_LOST}")
            else:
                self._send_again(ticket, "its pool was lost")
        for waiting in self._outbox:
            while cause and waiting:
                self._fail(waiting.popleft(), cause)

    async def _await_pool(self, old_mailbox: str) -> str | None:
        """Why the pool cannot be reached, or None once it can."""
        deadline = time.monotonic() + RESTART_S
        while time.monotonic() < deadline:
            try:
                async with asyncio.timeout(_ASK_AGAIN_S):
                    await self.transport.call("close_mailbox", old_mailbox)
                return None
            except ServerMoving:
                deadline = time.monotonic() + RESTART_S
            except (Unavailable, TimeoutError):  # Ray is restarting it, if it can
                if cause := await asyncio.to_thread(self.transport.why_cut_off):
                    return cause
            except Exception:
                try:
                    self.transport = await asyncio.to_thread(self._find_again)
                except Exception as error:
                    cause = await asyncio.to_thread(self.transport.why_cut_off)
                    return f"the toolkit has stopped. {cause or error}"
            await asyncio.sleep(0.1)
        return f"its pool did not come back within {RESTART_S:g} s."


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
