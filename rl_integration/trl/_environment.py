"""The tools as an environment of TRL's `GRPOTrainer`."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from toolshed._util.event_loop import run_blocking
from toolshed.agent import Message, hermes
from toolshed.datasets import Dataset
from toolshed.errors import require
from toolshed.sdk.names import underscored

from .._attempt import Attempt, pause
from .._rollouts import Rollouts
from .._task import Task
from ._chat import adapted

if TYPE_CHECKING:
    from toolshed import ToolkitClient

# TRL lets no environment end an episode. What the model writes after this changes no reward.
_OVER: hermes.Turn = ("user", ["<tool_response>\nThe episode is over.\n</tool_response>"])


class Environment:
    """Questions, tools and rewards for one `GRPOTrainer`, which takes `**environment.arguments`.

    A rollout that faults has the reward None, which TRL leaves out of its group and gives no advantage.

    Args:
        tools: A toolkit, or the path of a `tools.yaml`.
        processor: The model's. The trainer gets a copy.
        data: A table that `toolshed eval` reads, such as a Parquet file in verl's layout.
        functions: Those that the model may call; by default all.
        settings: The keys of the `toolshed:` section of `tools.yaml`, such as `limits`, `out` and `tracing`.
    """

    def __init__(
        self,
        tools: ToolkitClient | str | os.PathLike[str],
        processor: Any,
        data: str | os.PathLike[str],
        functions: Collection[str] | None = None,
        **settings: Any,
    ) -> None:
        self._questions = list(Dataset(path=os.fspath(data)))
        self._functions = functions
        if isinstance(tools, str | os.PathLike):
            self._rollouts = Rollouts.from_file(tools, **settings)
        else:
            self._rollouts = Rollouts.of(tools, functions, **settings)
        self._image_token = str(getattr(processor, "image_token", "<image>"))
        self._slots: list[_Slot] = []
        self._row = functools.lru_cache(1)(self._read_row)  # a group's rows come one after another
        names = [name for name in self._rollouts.tools.targets if functions is None or name in functions]
        spellings = {*names, *(underscored(name) for name in names)}
        rows = require("datasets", "trl").Dataset.from_dict({"number": range(len(self._questions))})
        self.arguments: dict[str, Any] = {
            "processing_class": adapted(processor, spellings, _Slot.take_turn.__name__),
            "train_dataset": rows.with_transform(self._rows),
            "environment_factory": self._new_slot,
            "reward_funcs": self._score,
        }

    def close(self) -> None:
        """End the episodes that an error left open, and finish the records."""
        for slot in self._slots:
            slot._abandon()
        self._rollouts.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _new_slot(self) -> _Slot:
        self._slots.append(_Slot(self._rollouts, self._image_token))
        return self._slots[-1]

    def _rows(self, batch: Mapping[str, Sequence[int]]) -> dict[str, Any]:
        rows = [self._row(number) for number in batch["number"]]
        return {"task": [task for task, _ in rows], "prompt": [prompt for _, prompt in rows]}

    def _read_row(self, number: int) -> tuple[Task, list[dict[str, Any]]]:
        question = self._questions[number]
        messages = [Message("system", question.system)] if question.system else []
        messages.append(Message("user", question.text, [picture.load() for picture in question.pictures]))
        task = Task(messages, question.truth, question.task, group=question.id, functions=self._functions)
        attempt = self._rollouts.begin(task)
        try:
            return task, hermes.to_chat(run_blocking(attempt.prompt()), self._image_token)
        finally:
            attempt.episode.inner.close()

    async def _score(
        self,
        environments: Sequence[_Slot],
        completions: Sequence[Sequence[Mapping[str, Any]]],
        trainer_state: Any,
        log_metric: Callable[[str, float], None],
        **_: Any,
    ) -> list[float | None]:
        step = trainer_state.global_step + 1
        pairs = zip(environments, completions, strict=True)
        attempts = await asyncio.gather(*(slot._finish(completion, step) for slot, completion in pairs))
        log_metric("faults", sum(bool(attempt.fault) for attempt in attempts) / len(attempts))
        return [attempt.reward for attempt in attempts]


class _Slot:
    """One rollout of each batch. TRL reuses it, and takes each public method but `reset` for a tool."""

    def __init__(self, rollouts: Rollouts, image_token: str) -> None:
        self._rollouts, self._image_token = rollouts, image_token
        self._attempt: Attempt | None = None
        self._exchanges: list[tuple[str, hermes.Turn | None]] = []
        self._error: Exception | None = None

    def reset(self, task: Task, **_: Any) -> None:
        self._abandon()
        self._attempt, self._exchanges, self._error = self._rollouts.begin(task), [], None

    async def take_turn(self, text: str) -> list[dict[str, Any]]:
        """Answer the calls in a turn.

        Args:
            text: All that the model wrote.
        """
        reply = None
        if not self._is_over():
            try:
                reply = await self._step(text)
            except Exception as error:  # TRL would show it to the model, and score what follows
                self._error = error
            self._exchanges.append((text, reply))
        content: list[dict[str, Any]] = hermes.to_chat([reply or _OVER], self._image_token)[0]["content"]
        return content

    def _is_over(self) -> bool:
        return bool(self._exchanges) and self._exchanges[-1][1] is None

    async def _step(self, text: str) -> hermes.Turn | None:
        """After a fault, play the same turns in a new episode. It counts if they get the same replies."""
        attempt = self._attempt
        assert attempt is not None
        reply = await attempt.step(text)
        while attempt.fault and attempt.may_repeat and attempt.number <= self._rollouts.settings.retries:
            fault = attempt.fault
            attempt.episode.inner.close()
            await pause(attempt.number - 1)
            attempt = self._attempt = self._rollouts.begin(attempt.task, number=attempt.number + 1)
            for earlier, seen in self._exchanges:
                if not _same(await attempt.step(earlier), seen):
                    attempt.fault = attempt.fault or fault
                    break
            else:
                reply = await attempt.step(text)
        return reply

    async def _finish(self, completion: Sequence[Mapping[str, Any]], step: int) -> Attempt:
        attempt = self._attempt
        assert attempt is not None
        attempt.task = dataclasses.replace(attempt.task, step=step)
        if self._error is not None:
            await self._rollouts.end(attempt, self._error)
            raise self._error
        turns = [message for message in completion if message["role"] == "assistant"]
        if not self._is_over() and len(turns) > len(self._exchanges):
            last = turns[-1]
            # Calls that TRL did not pass on must not run now, as the model will never read their replies.
            early = "tool_calls" in last and len(turns) < self._rollouts.settings.limits.max_turns
            await attempt.step(last["content"], cut_off=early or bool(last.get("cut_off")))
        attempt.stop("context_full")  # TRL had no room for the last reply
        await self._rollouts.end(attempt)
        return attempt

    def _abandon(self) -> None:
        if self._attempt is not None:
            self._attempt.episode.inner.close()


def _same(one: hermes.Turn | None, other: hermes.Turn | None) -> bool:
    def content(turn: hermes.Turn | None) -> list[str | bytes]:
        return [part if isinstance(part, str) else part.tobytes() for part in (turn[1] if turn else ())]

    return content(one) == content(other)
