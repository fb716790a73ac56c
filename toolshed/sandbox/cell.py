"""A cell that runs in a thread of its own, so that the worker is free while the cell waits for a tool."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Mapping
from typing import Any

from toolshed.errors import ToolFault
from toolshed.runtime.episode.code_calls import ToolRequest
from toolshed.sandbox.kernel import Run
from toolshed.sdk.spec import ToolSpec
from toolshed.tool_result import ToolResult


class Cell:
    """To the code's `Bridge` it is the toolkit, whose every call pauses the cell until `resume`."""

    def __init__(self, specs: Mapping[str, ToolSpec]) -> None:
        self.specs = specs
        self._events: queue.SimpleQueue[ToolRequest | Run | BaseException] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[ToolResult | None] = queue.SimpleQueue()

    def start(self, run: Callable[[], Run]) -> ToolRequest | Run:
        """Run until the code calls a tool or ends. What `run` raises is raised here."""

        def work() -> None:
            try:
                self._events.put(run())
            except BaseException as error:
                self._events.put(error)

        threading.Thread(target=work, name="cell", daemon=True).start()
        return self._next_event()

    def resume(self, reply: ToolResult) -> ToolRequest | Run:
        self._replies.put(reply)
        return self._next_event()

    def abort(self) -> None:
        """End a cell that is waiting for a tool. Its variables stay as they are."""
        self._replies.put(None)
        self._events.get()

    def get_active_tools(self) -> list[str]:
        return list(self.specs)

    def call_tool(self, tool_name: str, method_name: str, /, *args: Any, **kwargs: Any) -> ToolResult:
        self._events.put(ToolRequest(tool_name, method_name, args, kwargs))
        if (reply := self._replies.get()) is None:
            raise ToolFault("The cell was given up.")
        return reply

    def _next_event(self) -> ToolRequest | Run:
        if isinstance(event := self._events.get(), BaseException):
            raise event
        return event
