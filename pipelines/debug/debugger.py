"""A toolkit in this process that can stop a call in Python's debugger."""

from __future__ import annotations

import inspect
import logging
import pdb
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

from toolshed.runtime.local import LocalToolkit
from toolshed.sdk import invoke
from toolshed.sdk.base import BaseTool
from toolshed.tool_result import ToolResult


class Debugger:
    """What to do about the next call, and what came of it.

    Attributes:
        stop_at: The function, as `tool.method`, at whose first line the next call of it stops.
        has_quit: Whether the user has left the debugger with `q`.
        error: The last exception that a tool raised.
    """

    def __init__(self) -> None:
        self.stop_at: str | None = None
        self.has_quit = False
        self.error: BaseException | None = None

    def run(self, tool: BaseTool, method: str, arguments: Mapping[str, Any]) -> ToolResult:
        invoke.log.addFilter(self._keep_error)
        try:
            if self.stop_at == f"{tool.get_name()}.{method}":
                return self._run_stopping(tool, method, arguments)
            return invoke.invoke(tool, method, arguments)
        finally:
            invoke.log.removeFilter(self._keep_error)

    def post_mortem(self) -> None:
        """Open the debugger where the last exception was raised."""
        if self.error is not None:
            debugger = pdb.Pdb(nosigint=True)  # or it would keep Ctrl-C for itself after `c`
            debugger.reset()
            debugger.interaction(None, self.error.__traceback__)
            self.has_quit = debugger.quitting

    def _run_stopping(self, tool: BaseTool, method: str, arguments: Mapping[str, Any]) -> ToolResult:
        """It stops in the user's own function, past the validation and the decorators."""
        code, debugger = inspect.unwrap(getattr(tool, method)).__code__, pdb.Pdb(nosigint=True)

        def wait_for_method(frame: FrameType, event: str, argument: Any) -> Any:
            if frame.f_code is not code:
                return None
            self.stop_at = None
            debugger.set_trace(frame)
            return debugger.trace_dispatch

        earlier = sys.gettrace()
        sys.settrace(wait_for_method)
        try:
            return invoke.invoke(tool, method, arguments)
        finally:
            sys.settrace(earlier)
            self.has_quit = getattr(debugger, "quitting", False)

    def _keep_error(self, record: logging.LogRecord) -> bool:
        """`invoke` logs the exception that it catches. Replay prints that itself, so the line is dropped."""
        if record.exc_info:
            self.error = record.exc_info[1]
        return not record.exc_info


class DebuggedToolkit(LocalToolkit):
    def __init__(self, tools: Mapping[str, Any], debugger: Debugger) -> None:
        super().__init__(tools)
        self._debugger = debugger

    def _invoke(self, tool: BaseTool, method: str, arguments: Mapping[str, Any]) -> ToolResult:
        return self._debugger.run(tool, method, arguments)
