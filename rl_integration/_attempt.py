"""One trajectory: evaluation's own loop, advanced by a trainer that generates the tokens itself."""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections.abc import Mapping, Sequence
from typing import Any, cast

from toolshed.agent import Limits, Message, Provider, Usage, hermes
from toolshed.agent.rollout import Rollout
from toolshed.agent.trajectory import StopReason
from toolshed.errors import ToolFault
from toolshed.prompts.spatial_reasoning import system_prompt_for
from toolshed.scoring import final_answer, passed, score
from toolshed.scoring.answers import scored_response
from toolshed.sdk.spec import Schema

from ._settings import Settings
from ._task import Task, scorer_for
from ._tools import OfferedEpisode


class _Trainer(Provider):
    """Says what the trainer's engine has written."""

    turn = Message("assistant")

    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        return self.turn


class Attempt(Rollout):
    """One try at a task, in an episode of its own. `Rollouts` makes it and ends it.

    A trainer that has the model's text uses `prompt` and `step`. One that parses calls itself uses `call`
    and `answer`. Nothing here raises a fault: it sets `fault`, and no further call runs.

    Attributes:
        fault: Why the machinery failed, or nothing. Such an attempt has no reward.
        scores: Those of `toolshed.scoring`, once it has ended, if the task has a truth.
    """

    def __init__(
        self, task: Task, episode: OfferedEpisode, settings: Settings, limits: Limits, number: int = 1
    ) -> None:
        own = "\n\n".join(message.text for message in task.messages if message.role == "system")
        system = settings.system_prompt
        system = system_prompt_for(episode.schemas(), own) if system is None else system
        messages = [Message("system", system)] if system else []
        messages += [message for message in task.messages if message.role != "system"]
        self._trainer = _Trainer()
        hide = settings.hide_tool_images
        super().__init__(self._trainer, cast(Any, episode), messages, limits, hide_tool_images=hide)
        self.task, self.episode, self.number = task, episode, number
        self.fault = ""
        self.scores: dict[str, float] | None = None
        self.is_open = True
        self._settings = settings
        self._scorer = task.task
        self._started_at = self._replied_at = time.time()
        self._calls = self._repeats = 0

    @property
    def reward(self) -> float | None:
        return None if self.scores is None else self.scores["reward"]

    @property
    def response(self) -> str:
        """The text that is scored."""
        texts = [turn.text for turn in self.trajectory.turns]
        return scored_response(texts, self.trajectory.stop_reason == "answered")

    @property
    def may_repeat(self) -> bool:
        return not self.episode.inner.had_side_effects

    async def prompt(self) -> list[hermes.Turn]:
        """The first turns, with the schemas in the system turn and the images as the model gets them."""
        await self._show_new_messages()
        return hermes.render(self._shown, self.episode.schemas(), self._settings.tools_prompt)

    async def step(self, text: str, cut_off: bool = False, usage: Usage | None = None) -> hermes.Turn | None:
        """Answer the calls in a turn. Returns the user turn of their replies, or None at the end.

        Args:
            text: What the model wrote, without its end-of-turn token.
            cut_off: Whether it ran out of tokens, in which case its calls are not run.
            usage: Its token counts, for the record.
        """
        finish: Any = "length" if cut_off else "stop"
        self._trainer.turn = Message("assistant", text, finish=finish, usage=usage or Usage())
        before = len(self.trajectory.messages)
        try:
            stop = await self._take_turn(self.episode.schemas())
        except ToolFault as error:
            self.fault = str(error) or type(error).__name__
            return None
        finally:
            for turn in self.trajectory.messages[before : before + 1]:
                turn.started_at = self._replied_at
            self._replied_at = time.time()
        if stop is None and self._is_out_of_tokens():  # before the trainer generates a turn in vain
            stop = "max_total_tokens"
        if stop is None and not await self._show_new_messages():
            stop = "max_total_pixels"
        self.trajectory.stop_reason = stop
        return None if stop else hermes.render(self._shown[before + 1 :], [])[0]

    async def call(self, name: str, arguments: Any = None) -> Message | None:
        """The reply to one call, as the model gets it, or None after a fault.

        A faulted call is made again, unless it had side effects or a later call may have relied on it.
        """
        call = hermes.read_call(name, arguments, f"call_{self._calls}")
        self._calls += 1
        turn = Message("assistant", tool_calls=[call], started_at=self._replied_at, ended_at=time.time())
        position, retries = self._calls, self._settings.retries
        while not self.fault:
            try:
                reply = await self._reply(call, None)
            except ToolFault as error:
                if retries and self.may_repeat:
                    await pause(self._settings.retries - retries)
                if not (retries and self.may_repeat and position == self._calls):
                    self.fault = str(error) or type(error).__name__
                retries -= 1
                self._repeats += not self.fault
                continue
            self.trajectory.messages += [turn, reply]
            self._replied_at = time.time()
            count = len(self.trajectory.messages)
            if not await self._show_new_messages():
                return dataclasses.replace(reply, images=[])
            return self._shown[count - 1]
        return None

    def answer(self, text: str) -> None:
        """Note the model's last turn, after `call`."""
        self.trajectory.messages.append(Message("assistant", text, [], self._replied_at, time.time()))
        self.trajectory.stop_reason = "answered"

    def stop(self, reason: StopReason) -> None:
        """Note why the trainer ended it, unless it has ended by itself."""
        self.trajectory.stop_reason = self.trajectory.stop_reason or reason

    def mark(self) -> None:
        """Fill in `scores`. Blocks."""
        if self.task.truth is not None and not self.fault:
            self._scorer = self._scorer or scorer_for(self.task.truth, self.task.question)
            scores = score(self._scorer, self.response, self.task.truth, self._settings.variant)
            self.scores = scores | {"passed": passed(scores)}

    def record(self, error: str = "") -> dict[str, Any]:
        """The fields of a `toolshed.records.Record`, but for its id."""
        task, response = self.task, self.response
        asked = {"question": task.question, "task": self._scorer, "ground_truth": task.truth, **task.about}
        optional = {"error": error or self.fault, "scores": self.scores}
        optional |= {"had_side_effects": self.episode.inner.had_side_effects}
        return {
            "status": "error" if error else "fault" if self.fault else "ok",
            "step": task.step,
            "group": task.group,
            "attempts": self.number + self._repeats,
            "started_at": self._started_at,
            "ended_at": time.time(),
            "input": asked,
            "output": {"response": response, "answer": final_answer(response)},
            **self.trajectory.to_record(),
            **{key: value for key, value in optional.items() if value},
        }


async def pause(earlier_retries: int) -> None:
    """Give a worker or a server time to come back."""
    await asyncio.sleep(min(30.0, 0.25 * 4.0**earlier_retries))
