"""Tell a step callback what an episode is doing."""

from __future__ import annotations

import asyncio
import inspect
import time
from typing import Any, cast

from toolshed.agent.messages import Message
from toolshed.agent.pictures import fit, to_base64
from toolshed.agent_step_types import AgentStep, StepCallback, StepStatus, StepType

PREVIEW_CHARS = 200
PREVIEW_PIXELS = 1_000_000


class Reporter:
    """Builds the steps of `toolshed.agent_step_types`. Without a callback it builds nothing."""

    def __init__(self, callback: StepCallback | None) -> None:
        self.callback = callback
        self.iteration = 0

    async def decided(self, turn: Message) -> None:
        if thought := "\n\n".join(filter(None, [turn.reasoning, turn.text if turn.tool_calls else ""])):
            counts = {"word_count": len(thought.split()), "char_count": len(thought)}
            await self._emit("reasoning", "completed", message=thought, **counts)
        if turn.tool_calls:
            calls = [{"name": call.name, "arguments": call.arguments} for call in turn.tool_calls]
            await self._emit("tool_decision", "completed", tool_calls=calls)

    async def executing(self, turn: Message) -> None:
        for index, call in enumerate(turn.tool_calls if self.callback else (), 1):
            fields = {"tool_index": index, "tool_name": call.name, "arguments": call.arguments_text}
            await self._emit("tool_executing", "in_progress", **fields)

    async def replied(self, index: int, name: str, reply: Message) -> None:
        if self.callback is None:
            return
        text, picture = reply.text, {}
        if reply.images:
            first = reply.images[0]
            picture["image_data"] = await asyncio.to_thread(
                lambda: to_base64(fit(first, PREVIEW_PIXELS), "jpeg")
            )
        await self._emit(
            "tool_result",
            "error" if reply.is_error else "completed",
            tool_index=index,
            tool_name=name,
            result=text if len(text) <= PREVIEW_CHARS else text[: PREVIEW_CHARS - 3] + "...",
            full_result=text,
            outcome=reply.outcome,
            has_image=bool(reply.images),
            **picture,
        )

    async def synthesizing(self) -> None:
        await self._emit("synthesizing", "in_progress")

    async def complete(self, response: str, stop_reason: str) -> None:
        await self._emit("complete", "completed", message=response, stop_reason=stop_reason)

    async def _emit(self, kind: StepType, status: StepStatus, **fields: Any) -> None:
        if self.callback is not None:
            step = {"type": kind, "iteration": self.iteration, "status": status, "timestamp": time.time()}
            returned = self.callback(cast(AgentStep, step | fields))
            if inspect.isawaitable(returned):
                await returned
