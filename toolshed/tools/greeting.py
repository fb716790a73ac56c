"""Greetings: the smallest tool that keeps state, for trying out replicas, queues and time-outs."""

from __future__ import annotations

import time

from toolshed.errors import BadCall
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.tool_result import ToolResult

MAX_DELAY = 600


class GreetingTool(BaseTool):
    """Greet a person by name."""

    def get_name(self) -> str:
        return "greeting"

    @tool_method(side_effects=False, stores=(), facts=("count",))
    def greet(self, name: str) -> ToolResult:
        """Say hello.

        Args:
            name: Whom to greet.
        """
        return self._counted(f"Hello, {name}!")

    @tool_method(side_effects=False, stores=(), facts=("count",))
    def formal_greet(self, name: str, title: str = "Mr./Ms.") -> ToolResult:
        """Greet a person with their title.

        Args:
            name: Whom to greet.
            title: What to put before the name.
        """
        return self._counted(f"Good day, {title} {name}.")

    @tool_method(side_effects=False, stores=(), facts=("count",))
    def slow_greet(self, name: str, delay: float = 1.0) -> ToolResult:
        """Wait, then say hello.

        Args:
            name: Whom to greet.
            delay: Seconds to wait, from 0 to 600.
        """
        if not 0 <= delay <= MAX_DELAY:
            raise BadCall(f"delay is {delay}. Send 0 to {MAX_DELAY} seconds.")
        time.sleep(delay)
        return self._counted(f"Hello at last, {name}!")

    def _counted(self, greeting: str) -> ToolResult:
        self.stat_counters["greetings"] += 1
        count = self.stat_counters["greetings"]
        return ToolResult(f"{greeting} (call #{count})", facts={"count": count})
