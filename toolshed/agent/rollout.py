"""The loop that ToolAgent, annotation and evaluation share: a model's turn, then its calls."""

from __future__ import annotations

import asyncio
import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from toolshed.agent.limits import Limits
from toolshed.agent.messages import Message, ToolCall
from toolshed.agent.pictures import fit, fitted_size
from toolshed.agent.providers.base import ContextFull, Provider
from toolshed.agent.steps import Reporter
from toolshed.agent.trajectory import StopReason, Trajectory
from toolshed.agent_step_types import StepCallback
from toolshed.records import redact_text

if TYPE_CHECKING:
    from toolshed.runtime.episode.episode import Episode

__all__ = ["Limits", "Rollout", "Trajectory", "run_episode"]

_NOT_RUN: dict[StopReason | None, str] = {
    "max_turns": "the episode has reached its limit of turns",
    "max_tokens": "the turn was cut off at its limit of tokens",
    "refusal": "the turn ended in a refusal",
}


async def run_episode(
    provider: Provider,
    episode: Episode,
    messages: Sequence[Message],
    limits: Limits | None = None,
    **settings: Any,
) -> Trajectory:
    """Let a model use an episode's tools until it answers or reaches a limit.

    `messages` is the prompt; give its images to the episode too. `settings` are those of `Rollout`.

    Raises:
        ToolFault: A tool's or the provider's machinery failed, so there is nothing to score.
    """
    return await Rollout(provider, episode, messages, limits or Limits(), **settings).run()


class Rollout:
    """One run of the loop. Even after an error, each call in `trajectory` has exactly one reply.

    Args:
        options: Passed to the provider with each turn, such as `temperature` or `seed`.
        hide_tool_images: Keep the tools' images from the model.
        on_step: Called, and awaited if it is async, with each step.
        on_message: Called with each turn and each reply as it comes, so replies may be out of order.
        until: Asked after each turn's calls; True ends the episode with the reason `done`.
    """

    def __init__(
        self,
        provider: Provider,
        episode: Episode,
        messages: Sequence[Message],
        limits: Limits,
        *,
        options: Mapping[str, Any] | None = None,
        hide_tool_images: bool = False,
        on_step: StepCallback | None = None,
        on_message: Callable[[Message], object] = lambda message: None,
        until: Callable[[], bool] | None = None,
    ) -> None:
        self.trajectory = Trajectory(list(messages), len(messages), provider.model)
        self._provider = provider
        self._episode = episode
        self._limits = limits
        self._options = options or {}
        self._hide_tool_images = hide_tool_images
        self._report = Reporter(on_step)
        self._on_message = on_message
        self._until = until
        self._shown: list[Message] = []  # the messages as the model gets them
        self._pixels = 0

    async def run(self) -> Trajectory:
        tools = self._episode.schemas()
        stop = None
        while stop is None:
            stop = await self._take_turn(tools)
        self.trajectory.stop_reason = stop
        await self._report.complete(self.trajectory.response, stop)
        return self.trajectory

    async def _take_turn(self, tools: Sequence[dict[str, Any]]) -> StopReason | None:
        limits, trajectory = self._limits, self.trajectory
        if self._is_out_of_tokens():
            return "max_total_tokens"
        if not await self._show_new_messages():
            if not trajectory.turns:
                raise ContextFull(
                    f"The prompt's images exceed max_total_pixels ({limits.max_total_pixels:,})."
                )
            return "max_total_pixels"
        if trajectory.turns:
            await self._report.synthesizing()
        try:
            turn = await self._provider.complete(self._shown, tools, **self._options)
        except ContextFull:
            if not trajectory.turns:  # the prompt itself is too long, which is not the model's doing
                raise
            return "context_full"
        trajectory.model = self._provider.model  # some providers learn it from their server
        self._report.iteration += 1
        last = self._report.iteration >= limits.max_turns
        self._on_message(turn)
        await self._report.decided(turn)

        stop: StopReason | None = None
        if turn.finish != "stop":  # its last call may be incomplete and still look valid
            stop = "max_tokens" if turn.finish == "length" else "refusal"
        elif not turn.tool_calls:
            stop = "answered"
        elif last and not limits.run_last_calls:
            stop = "max_turns"
        await self._answer_calls(turn, _NOT_RUN.get(stop))
        if stop is None and self._until is not None and self._until():
            return "done"
        return stop or ("max_turns" if last else None)

    def _is_out_of_tokens(self) -> bool:
        limit = self._limits.max_total_tokens
        return bool(limit and self.trajectory.usage.total_tokens >= limit)

    async def _show_new_messages(self) -> bool:
        limit = self._limits.max_image_pixels
        for message in self.trajectory.messages[len(self._shown) :]:
            images = [] if self._hide_tool_images and message.role == "tool" else message.images
            self._pixels += sum(math.prod(fitted_size(image.size, limit)) for image in images)
            if self._pixels > (self._limits.max_total_pixels or math.inf):
                return False
            fitted = [
                image
                if fitted_size(image.size, limit) == image.size
                else await asyncio.to_thread(fit, image, limit)
                for image in images
            ]
            self._shown.append(dataclasses.replace(message, images=fitted))
        return True

    async def _answer_calls(self, turn: Message, not_run: str | None) -> None:
        """Add the turn and its replies. The episode makes a call wait for the variables that it uses."""
        await self._report.executing(turn)
        limit, started_at = self._limits.max_calls_per_turn, time.time()
        too_many = f"a turn may make at most {limit} calls. Send it again in the next turn"
        tasks = [
            asyncio.create_task(self._reply(call, not_run or (too_many if index >= limit else None)))
            for index, call in enumerate(turn.tool_calls)
        ]
        try:
            for index, (call, task) in enumerate(zip(turn.tool_calls, tasks, strict=True), 1):
                await self._report.replied(index, call.name, await task)
        except Exception:
            await asyncio.wait(tasks)  # the others may be moving a robot: learn how they end
            raise
        finally:
            replies = [t.result() for t in tasks if t.done() and not t.cancelled() and not t.exception()]
            for call, task in zip(turn.tool_calls, tasks, strict=True):
                if task.cancel() or task.cancelled() or task.exception():
                    self.trajectory.unanswered.append(_unanswered(call, task, started_at))
            if len(replies) < len(tasks):
                # A fault is never shown, so the model forgets its call, and those that it may have spoilt.
                replies = [reply for reply in replies if reply.outcome != "bad_call"]
                answered = [reply.call for reply in replies if reply.call]
                turn = dataclasses.replace(turn, tool_calls=answered, native=None)
            if replies or not tasks:
                self.trajectory.messages += [turn, *replies]

    async def _reply(self, call: ToolCall, not_run: str | None) -> Message:
        reply = Message("tool", call=call, started_at=time.time())
        if not_run or call.problem:
            reply.text, reply.outcome = f"Not run: {not_run}." if not_run else call.problem, "bad_call"
        else:
            result = await self._episode.acall(call.name, call.arguments)
            reply.text = _clip(result.text, self._limits.max_reply_chars)
            variables, images = result.outputs()  # handles: a mask or a cloud never loads here
            reply.variables = tuple(variables) if self._episode.enable_variables else ()
            reply.images = await asyncio.to_thread(lambda: list(result.image)) if images else []
            reply.outcome, reply.info = result.outcome, result.info
        reply = dataclasses.replace(reply, ended_at=time.time())
        self._on_message(reply)
        return reply


def _unanswered(call: ToolCall, task: asyncio.Task[Message], started_at: float) -> Message:
    error = task.exception() if task.done() and not task.cancelled() else None
    text = redact_text(str(error)) if error else "Stopped before it answered. It may still have run."
    return Message("tool", text, call=call, outcome="fault", started_at=started_at, ended_at=time.time())


def _clip(text: str, limit: int | None) -> str:
    """Cut the middle, since a reply ends by naming its variables."""
    if limit is None or len(text) <= limit:
        return text
    mark = f" [... cut from {len(text)} characters ...] "
    kept = limit - len(mark)
    return text[: kept - kept // 3] + mark + text[len(text) - kept // 3 :] if kept > 0 else text[:limit]
