"""Sends an episode's checked calls to their tools, in a pool or in this process, and owns its sessions."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from toolshed._util.files import plain
from toolshed.errors import ToolFault
from toolshed.runtime.episode.protocol import EpisodeCaller, ToolCaller
from toolshed.runtime.episode.variables import loaded
from toolshed.sdk.base import BaseTool
from toolshed.sdk.invoke import invoke
from toolshed.sdk.schema import describe
from toolshed.sdk.sessions import SessionStore
from toolshed.sdk.spec import SESSION, MethodSpec
from toolshed.tool_result import ToolResult

_THIS_EPISODE = "episode"  # the one key of each local tool's store
_RESTARTED = "The earlier state of {tool} was lost, so this call started afresh."
_STOPPED = "An earlier call of {tool} was cut short, and may have changed its state."


class Dispatcher:
    """`Episode` documents the arguments."""

    def __init__(
        self,
        toolkit: ToolCaller | None,
        local_tools: Sequence[BaseTool],
        context: Mapping[str, Any],
        restart_sessions: bool,
    ) -> None:
        self._toolkit, self._context, self._restarts = toolkit, context, restart_sessions
        self._local = {tool.get_name(): tool for tool in local_tools}
        self._local_lock = threading.Lock()  # a session is opened and closed once, whatever the thread
        self._begin()
        self.specs = dict(self._caller.specs if self._caller else {})
        self.specs |= {name: describe(tool) for name, tool in self._local.items()}
        self._notes: dict[str, str] = {}  # by tool, what the model must hear of its session
        self._facts: dict[str, Any] | None = None

    def _begin(self) -> None:
        for_episode = getattr(self._toolkit, "for_episode", None)
        self._link: EpisodeCaller | None = for_episode(self._context) if for_episode else None
        self._caller: ToolCaller | None = self._link or self._toolkit
        self._stores = {name: SessionStore(tool) for name, tool in self._local.items()}
        self._in_use: set[str] = set()  # the tools whose sessions have had a call
        self._faults: dict[str, str] = {}  # by tool, why its session can no longer be trusted

    def is_in_process(self, tool: str) -> bool:
        return tool in self._local or getattr(self._toolkit, "in_process", False)

    async def run(
        self, tool: str, method: MethodSpec, arguments: Mapping[str, Any], positional: Sequence[Any] = ()
    ) -> ToolResult:
        """Make one call. After a fault, nobody knows a session's state, so its later calls are faults too."""
        if not method.in_session:
            return await self._send(tool, method, arguments, positional)
        if tool in self._faults and self._restarts:
            self._notes |= {each: _RESTARTED.format(tool=each) for each in self._in_use}
            self._abandon_sessions()
            self._begin()
        if tool in self._faults:
            result = ToolResult(text=self._faults[tool], outcome="fault")
            result.side_effects = False
            return result
        self._in_use.add(tool)
        try:
            result = await self._send(tool, method, arguments, positional)
        except asyncio.CancelledError:
            self.note_cut_short(tool)
            raise
        if result.outcome == "fault":
            self._faults[tool] = result.text
        return result

    def note_cut_short(self, tool: str, fault: str = "") -> None:
        """A call in a session will give the model no reply, because of a stop or of another tool's fault."""
        self._notes.setdefault(tool, _STOPPED.format(tool=tool))
        if fault and not self._restarts:
            self._faults[tool] = fault

    def take_note(self, tool: str) -> str:
        """What the model has yet to be told about a tool's session."""
        return self._notes.pop(tool, "")

    async def close_sessions(self) -> dict[str, Any]:
        if self._facts is None:
            facts = await self._link.aend_episode() if self._link else {}
            if any(self._stores.values()):
                facts = facts | await asyncio.to_thread(self._close_local_sessions)
            self._facts = plain(dict.fromkeys(sorted(self._in_use)) | facts)
        if self._faults and not self._restarts:
            raise ToolFault(next(iter(self._faults.values())))
        return dict(self._facts)

    def close(self) -> None:
        """Have any open sessions closed, without waiting for that."""
        self._abandon_sessions()
        self._context = {}

    def _abandon_sessions(self) -> None:
        def close_quietly(stores: Mapping[str, SessionStore]) -> None:
            for store in stores.values():
                with self._local_lock, contextlib.suppress(ToolFault):  # the store has logged it
                    store.close(_THIS_EPISODE)

        if self._link:
            self._link.abandon_episode()
        if self._in_use & self._local.keys():
            threading.Thread(target=close_quietly, args=(self._stores,), name="close-sessions").start()

    def _close_local_sessions(self) -> dict[str, Any]:
        with self._local_lock:
            return {name: store.close(_THIS_EPISODE) for name, store in self._stores.items() if store}

    async def _send(
        self, tool: str, method: MethodSpec, arguments: Mapping[str, Any], positional: Sequence[Any]
    ) -> ToolResult:
        if tool in self._local:
            named = method.bind(positional, arguments) if positional else dict(arguments)
            return await asyncio.to_thread(self._run_locally, tool, method, named)
        assert self._caller is not None
        return await self._caller.acall_tool(tool, method.name, *positional, **arguments)

    def _run_locally(self, tool: str, method: MethodSpec, arguments: dict[str, Any]) -> ToolResult:
        try:
            arguments = _opened(arguments)
            if method.in_session:
                with self._local_lock:
                    self._stores[tool].open(_THIS_EPISODE, self._context)
                    arguments[SESSION] = self._stores[tool][_THIS_EPISODE]
            return invoke(self._local[tool], method.name, arguments)
        except (Exception, SystemExit) as error:
            return ToolResult(text=f"{type(error).__name__}: {error}", outcome="fault")


def _opened(value: Any) -> Any:
    """A value with the handles inside it loaded."""
    if type(value) is dict:
        return {key: _opened(item) for key, item in value.items()}
    return type(value)(map(_opened, value)) if type(value) in (list, tuple) else loaded(value)
