"""The tool calls that persistent code makes.

Code that calls a tool is paused, and its worker returns a `ToolRequest` in place of a result. The episode
makes that call, and hands the reply to the tool's `resume` method. So a worker never waits for another
tool, and the call reaches the episode's own sessions.
"""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from toolshed.errors import BadCall
from toolshed.runtime.episode.dispatch import Dispatcher
from toolshed.tool_result import ToolResult

RESUME = "resume"
#: The hidden parameter with every tool's `ToolSpec`. A method that has it may return a `ToolRequest`.
SPECS = "_specs"


@dataclasses.dataclass(frozen=True)
class ToolRequest:
    """A call that the code waits for. The worker has checked that the model may make it."""

    tool: str
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


async def serve_requests(
    dispatcher: Dispatcher,
    tool: str,
    result: ToolResult,
    make_call: Callable[[ToolRequest], Awaitable[ToolResult]],
) -> ToolResult:
    """Answer the code's requests until it ends. The result has the times of all of its steps."""
    steps = [result.info]
    try:
        while not result.is_error and isinstance(request := await _value(result), ToolRequest):
            try:
                reply = await make_call(request)
            except BadCall as error:
                reply = ToolResult(text=str(error), outcome="bad_call")
            if reply.outcome == "fault":
                text = f"{request.tool}.{request.method}, called from code, failed: {reply.text}"
                dispatcher.note_cut_short(tool, text)
                return ToolResult(text=text, outcome="fault")
            notes = dispatcher.take_note(request.tool)
            answer: dict[str, Any] = {"outcome": reply.outcome, "text": reply.text, "note": notes}
            answer |= {"value": reply.handle(), "variables": reply.outputs()[0]}
            result = await dispatcher.run(tool, dispatcher.specs[tool].methods[RESUME], answer)
            steps.append(result.info)
    except asyncio.CancelledError:
        dispatcher.note_cut_short(tool)
        raise
    queue_s, run_s = sum(step.queue_s for step in steps), sum(step.run_s for step in steps)
    result.info = dataclasses.replace(result.info, queue_s=queue_s, run_s=run_s)
    return result


async def _value(result: ToolResult) -> Any:
    return await asyncio.to_thread(lambda: result.value)  # reading it may have to fetch it
