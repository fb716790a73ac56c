"""What ties an episode to the pools: its id, the sessions that it has asked for, and its tools' revisions."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

from toolshed.errors import BadCall, ToolFault
from toolshed.runtime.directory import Tools
from toolshed.runtime.request import Request
from toolshed.runtime.transport.messages import BATCH
from toolshed.sdk.spec import CLOSE_SESSION, OPEN_SESSION, SESSION, MethodSpec
from toolshed.tool_result import ToolResult

_OPEN = MethodSpec(OPEN_SESSION, "", (), (SESSION,), {}, (), side_effects=False)
_CLOSE = MethodSpec(CLOSE_SESSION, "", (), (), {}, (), side_effects=False)


class EpisodeToken(NamedTuple):
    """Lets another process make calls as part of an episode. It is plain data."""

    id: str
    revisions: dict[str, str]  # by tool key


class EpisodeLink:
    """The coroutines run on the background loop. With a `token`, another process owns the episode."""

    def __init__(self, tools: Tools, context: Mapping[str, Any], token: EpisodeToken | None = None) -> None:
        self.tools = tools
        self.id = token.id if token else uuid.uuid4().hex
        self.is_owner = token is None
        #: By tool key, the revision that has answered the episode, and so must answer the rest of it.
        self.used: dict[str, str] = dict(token.revisions) if token else {}
        self.announced: dict[str, asyncio.Task[ToolResult]] = {}  # by tool key, the call of `open_session`
        self.has_ended = False
        self._context = context
        self._ending: asyncio.Task[dict[str, Any] | str] | None = None

    def is_known_to(self, key: str) -> bool:
        """Whether a tool's pool is ready for the episode's calls with a session."""
        if not self.is_owner or self.has_ended:
            return True
        return key in self.announced and self.announced[key].done() and self._has_succeeded(key)

    async def announce(self, keys: list[str], priority: int) -> ToolResult | None:
        """Give pools the episode's context, with which they open its sessions. Returns a fault, if any."""
        for key in keys:
            if not self.is_known_to(key) and (key not in self.announced or self.announced[key].done()):
                self.announced[key] = asyncio.create_task(self._open(key, priority))
        results = [await asyncio.shield(self.announced[key]) for key in keys if key in self.announced]
        return next((result for result in results if result.is_error), None)

    def token(self) -> EpisodeToken:
        """Every tool counts as used from here on, since the owner does not see the other process's calls."""
        for key, loaded in self.tools.loaded.items():
            self.used.setdefault(key, loaded.revision)
        return EpisodeToken(self.id, dict(self.used))

    async def end(self) -> dict[str, Any]:
        """Close the sessions, once, and give what each tool's `close_session` returned."""
        self.has_ended = True
        self._ending = self._ending or asyncio.create_task(self._close_all())
        facts = await asyncio.shield(self._ending)
        if isinstance(facts, str):
            raise ToolFault(facts)
        return facts

    def _has_succeeded(self, key: str) -> bool:
        return self.announced[key].exception() is None and not self.announced[key].result().is_error

    async def _open(self, key: str, priority: int) -> ToolResult:
        try:
            request = await asyncio.to_thread(Request, _OPEN, {SESSION: dict(self._context)}, priority)
        except (BadCall, ToolFault) as error:
            fault = ToolResult(
                text=f"The episode's context cannot be sent to {key}. {error}", outcome="fault"
            )
            fault.side_effects = False
            return fault
        return await self._call(key, request)

    async def _call(self, key: str, request: Request) -> ToolResult:
        request.bind_to_episode(self.id, self.used, key, self.tools.loaded[key].revision)
        return await self.tools.pools[key].acall(request)

    async def _close(self, key: str) -> Any:
        await asyncio.wait([self.announced[key]])
        if not self._has_succeeded(key):
            return None
        result = await self._call(key, Request(_CLOSE, {}, BATCH))
        if not self.tools.loaded[key].spec.closes_sessions:
            return None
        if result.is_error:
            raise ToolFault(result.text)
        return await asyncio.to_thread(lambda: result.value)

    async def _close_all(self) -> dict[str, Any] | str:
        """The facts, or a fault's text. A kept exception would keep its callers' frames alive."""
        keys, self._context = list(self.announced), {}
        closed = await asyncio.gather(*map(self._close, keys), return_exceptions=True)
        for each in closed:
            if isinstance(each, BaseException):
                return str(each)
        names = (self.tools.loaded[key].spec.name for key in keys)
        return {name: facts for name, facts in zip(names, closed, strict=True) if facts is not None}
