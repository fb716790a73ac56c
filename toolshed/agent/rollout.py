"""The turn loop that evaluation, chat, annotation and every trainer drive: a turn, then its calls."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from toolshed._util.log_context import call_context
from toolshed._util.redaction import redact_text
from toolshed.agent import cells
from toolshed.agent.limits import Limits
from toolshed.agent.messages import Message, ToolCall, Usage
from toolshed.agent.pictures import fit, fitted_size
from toolshed.agent.prompt import PromptSpec
from toolshed.agent.providers.base import ContextFull, Provider
from toolshed.agent.steps import Reporter
from toolshed.agent.trajectory import StopReason, Trajectory
from toolshed.agent_step_types import StepCallback
from toolshed.runtime.episode.episode import Episode
from toolshed.runtime.episode.protocol import EpisodeLike

_NOT_RUN: dict[StopReason | None, str] = {
    "max_turns": "the episode has reached its limit of turns",
    "max_tokens": "the turn was cut off at its limit of tokens",
    "refusal": "the turn ended in a refusal",
}


async def run_episode(
    provider: Provider,
    episode: EpisodeLike,
    messages: Sequence[Message],
    limits: Limits | None = None,
    *,
    prompt: PromptSpec | None = None,
    hide_tool_images: bool | None = None,
    options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Trajectory:
    """`Rollout.run` in one call. `limits` and `hide_tool_images` replace those of `prompt`."""
    prompt = (prompt or PromptSpec()).changed(limits=limits, hide_tool_images=hide_tool_images)
    return await Rollout(episode, messages, prompt, **settings).run(provider, **options or {})


class Rollout:
    """One run of the loop. Even after an error, each call in `trajectory` has exactly one reply.

    `run` takes the turns from a provider. A trainer, which generates them itself, calls `start` and then
    `step` until that returns None, and shows the model what `PromptSpec.render` makes of the messages.

    Args:
        episode: It answers the calls. Give it the images of `messages` too.
        messages: The conversation so far, with its system message (see `PromptSpec.with_system`).
        prompt: Its limits, stop strings and hidden images apply here.
        on_step: Called, and awaited if it is async, with each step of `toolshed.agent_step_types`.
        on_message: Called with each turn and each reply as it comes, so replies may be out of order.
        until: Asked after each turn's calls; True ends the rollout with the reason `done`.
    """

    def __init__(
        self,
        episode: EpisodeLike,
        messages: Sequence[Message],
        prompt: PromptSpec,
        *,
        on_step: StepCallback | None = None,
        on_message: Callable[[Message], object] = lambda message: None,
        until: Callable[[], bool] | None = None,
    ) -> None:
        self.episode, self.prompt, self.schemas = episode, prompt, episode.schemas()
        prompt.check_tools_suffice(self.schemas)
        self._uses_cells = prompt.uses_cells(self.schemas)
        self.trajectory = Trajectory(list(messages), len(messages))
        self._report = Reporter(on_step)
        self._on_message = on_message
        self._until = until
        self._shown: list[Message] = []  # the messages as the model gets them
        self._pixels = 0
        self._turn_began_at = time.time()

    async def run(self, provider: Provider, /, **options: Any) -> Trajectory:
        """Let the model take turns until it answers or reaches a limit. `options` go to the provider.

        Raises:
            ToolFault: A tool's or the provider's machinery failed, so there is nothing to score.
            ContextFull: The prompt itself is too large, which is not the model's doing.
        """
        trajectory = self.trajectory
        options = {"stop": list(self.prompt.stop), "tools_prompt": self.prompt.tools_prompt} | options
        await self.start()
        while (stop := trajectory.stop_reason) is None:
            if trajectory.turns:
                await self._report.synthesizing()
            try:
                turn = await self._ask(provider, options)
            except ContextFull:
                if not trajectory.turns:
                    raise
                self.stop("context_full")
            else:
                trajectory.model = provider.model  # some providers learn it from their server
                await self.step(turn)
        await self._report.complete(trajectory.response, stop)
        return trajectory

    async def _ask(self, provider: Provider, options: dict[str, Any]) -> Message:
        if not self._uses_cells:
            return await provider.complete(self._shown, self.schemas, **options)
        # The provider gets no stop strings, since it would also cut at one inside the cell.
        turn = await provider.complete(cells.as_shown(self._shown, self.schemas), **options | {"stop": []})
        return cells.read_turn(turn, self.trajectory.messages, options["stop"] or ())

    async def start(self) -> list[Message]:
        """The prompt as the model gets it. Raises ContextFull if its images are over the limit."""
        if not await self._show_new_messages():
            limit = self.prompt.limits.max_total_pixels
            raise ContextFull(f"The prompt's images exceed max_total_pixels ({limit:,}).")
        return list(self._shown)

    async def step(
        self, turn: Message | str, cut_off: bool = False, usage: Usage | None = None
    ) -> list[Message] | None:
        """Take in the model's turn and run its calls. Returns the replies to show it, or None at the end.

        Args:
            turn: What `Provider.complete` returned, or the model's text without its end-of-turn token.
            cut_off: For text, whether the model ran out of tokens. Its calls are then not run.
            usage: For text, its token counts.

        Raises:
            ToolFault: A tool's machinery failed.
        """
        limits, trajectory = self.prompt.limits, self.trajectory
        if isinstance(turn, str):
            turn = Message("assistant", turn, [], self._turn_began_at, time.time(), usage=usage or Usage())
            turn.finish = "length" if cut_off else "stop"
            turn = self.prompt.read_turn(turn, trajectory.messages, self.schemas)
        self._report.iteration += 1
        is_last = self._report.iteration >= limits.max_turns
        self._on_message(turn)
        await self._report.decided(turn)

        stop: StopReason | None = None
        if turn.finish != "stop":  # its last call may be incomplete and still look valid
            stop = "max_tokens" if turn.finish == "length" else "refusal"
        elif not turn.tool_calls:
            stop = "answered"
        elif is_last and not (limits.run_last_calls or self._uses_cells):  # a cell may hold the answer
            stop = "max_turns"
        first_reply = len(trajectory.messages) + 1
        await self._answer_calls(turn, _NOT_RUN.get(stop))
        self._turn_began_at = time.time()
        trajectory.stop_reason = stop or await self._stop_after_calls(is_last)
        return None if trajectory.stop_reason else self._shown[first_reply:]

    def stop(self, reason: StopReason) -> None:
        """End it from outside, as when a trainer has no room for the replies, unless it has ended."""
        self.trajectory.stop_reason = self.trajectory.stop_reason or reason

    async def _stop_after_calls(self, is_last: bool) -> StopReason | None:
        if self._uses_cells and cells.answer_in(self.trajectory.messages[-1].text):
            return "answered"
        if self._until is not None and self._until():
            return "done"
        if is_last:
            return "max_turns"
        if self.trajectory.usage.total_tokens >= (self.prompt.limits.max_total_tokens or math.inf):
            return "max_total_tokens"
        return None if await self._show_new_messages() else "max_total_pixels"

    async def _show_new_messages(self) -> bool:
        """Add them to `_shown`, with their images hidden or scaled down. False if those pass the limit."""
        limits = self.prompt.limits
        for message in self.trajectory.messages[len(self._shown) :]:
            images = [] if self.prompt.hide_tool_images and message.role == "tool" else message.images
            sizes = [fitted_size(image.size, limits.max_image_pixels) for image in images]
            self._pixels += sum(map(math.prod, sizes))
            if self._pixels > (limits.max_total_pixels or math.inf):
                return False
            fitted = [
                image if size == image.size else await asyncio.to_thread(fit, image, limits.max_image_pixels)
                for image, size in zip(images, sizes, strict=True)
            ]
            text = message.text + self._image_note(message)
            self._shown.append(dataclasses.replace(message, text=text, images=fitted))
        return True

    def _image_note(self, message: Message) -> str:
        """The indices of images that a user adds later on, which come after any that tools have returned."""
        is_later = message.role == "user" and any(shown.role == "assistant" for shown in self._shown)
        if not (is_later and message.images and self.schemas and isinstance(self.episode, Episode)):
            return ""
        indices = [self.episode.index_of(image) for image in message.images]
        return "" if None in indices else f"\n(Added as image_index {', '.join(map(str, indices))}.)"

    async def _answer_calls(self, turn: Message, not_run: str | None) -> None:
        """Add the turn and its replies. The episode makes a call wait for the variables that it uses."""
        await self._report.executing(turn)
        limit, started_at = self.prompt.limits.max_calls_per_turn, time.time()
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
            if stopped := [task for task in tasks if task.cancel()]:
                with contextlib.suppress(asyncio.CancelledError):  # a second stop must not lose the replies
                    await asyncio.wait(stopped)  # each takes back the variables that it has stored
            replies = []
            for call, task in zip(turn.tool_calls, tasks, strict=True):
                if task.done() and not task.cancelled() and not task.exception():
                    replies.append(task.result())
                else:
                    self.trajectory.unanswered.append(_unanswered(call, task, started_at))
            self.trajectory.messages += answered_part(turn, replies)

    async def _reply(self, call: ToolCall, not_run: str | None) -> Message:
        ready = dataclasses.replace(call, problem=f"Not run: {not_run}.") if not_run else call
        with call_context(call.name):  # a call that is not run has its number too, as in the record
            reply = await run_call(self.episode, ready, None)
        is_answer = self._uses_cells and cells.answer_in(reply.text)  # it is scored, so it stays whole
        if not (is_answer or ready.problem):
            reply.text = _clip(reply.text, self.prompt.limits.max_reply_chars)
        reply.call = call
        self._on_message(reply)
        return reply


async def run_call(episode: EpisodeLike, call: ToolCall, max_reply_chars: int | None) -> Message:
    """The reply to one call. A call that has a `problem` is answered with that, and is not run."""
    reply = Message("tool", call.problem, call=call, outcome="bad_call", started_at=time.time())
    if not call.problem:
        result = await episode.acall(call.name, call.arguments)
        reply.text = _clip(result.text, max_reply_chars)
        variables, images = result.outputs()  # handles: a mask or a cloud never loads here
        reply.variables = tuple(variables) if episode.enable_variables else ()
        try:
            reply.images = await asyncio.to_thread(lambda: list(result.image)) if images else []
        except BaseException:
            if isinstance(episode, Episode):
                episode.withdraw(result)
            raise
        reply.outcome, reply.info = result.outcome, result.info
    return dataclasses.replace(reply, ended_at=time.time())


def answered_part(turn: Message, replies: Sequence[Message]) -> list[Message]:
    """A turn and the replies that it got, in the order of its calls, as the model sees them afterwards.

    A fault is never shown, so a call without a reply is taken out of the turn. So are the turn's bad calls
    then, since the fault may be what made them bad, as when a variable is missing.
    """
    by_call = {reply.call.id: reply for reply in replies if reply.call and reply.outcome != "fault"}
    if len(by_call) < len(turn.tool_calls):
        kept = [c for c in turn.tool_calls if c.id in by_call and by_call[c.id].outcome != "bad_call"]
        if not kept:
            return []
        turn = dataclasses.replace(turn, tool_calls=kept, native=None)
    return [turn, *(by_call[call.id] for call in turn.tool_calls)]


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
