"""The tools as an environment of TRL's `GRPOTrainer`."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from toolshed._util.event_loop import run_blocking
from toolshed.agent import Checkpoint, Message, hermes
from toolshed.datasets import Dataset
from toolshed.errors import require
from toolshed.runtime.episode.retry import Retries
from toolshed.scoring import ScoringSettings

from .._problem import Problem
from .._rollouts import Rollouts
from .._tools import name_of
from .._training_rollout import TrainingRollout
from ._internals import adapted, require_trl, stopping_trainer

if TYPE_CHECKING:
    from toolshed import ToolkitClient

# TRL lets no environment end an episode. What the model writes after this has no reward and no loss.
_OVER: hermes.ChatMessage = ("user", ["<tool_response>\nThe episode is over.\n</tool_response>"])


class Environment:
    """Questions, tools and rewards for one `GRPOTrainer`, which `trainer` makes.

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
        require_trl()
        self._functions = functions
        if isinstance(tools, str | os.PathLike):
            self._rollouts = Rollouts.from_file(tools, **settings)
        else:
            self._rollouts = Rollouts.of(tools, functions, **settings)
        scoring = self._rollouts.settings.model_dump(include=set(ScoringSettings.model_fields))
        self._questions = list(Dataset(path=os.fspath(data), **scoring))
        self._image_token = str(getattr(processor, "image_token", "<image>"))
        self._slots: list[_Slot] = []
        self._row = functools.lru_cache(1)(self._read_row)  # a group's rows come one after another
        offered = self._rollouts.tools.schemas
        self._schemas = [schema for schema in offered if functions is None or name_of(schema) in functions]
        prompt = self._rollouts.prompt
        prompt.check_tools_suffice(self._schemas)
        rows = require("datasets", "trl").Dataset.from_dict({"number": range(len(self._questions))})
        self.arguments: dict[str, Any] = {
            "processing_class": adapted(processor, self._schemas, prompt, _Slot.take_turn.__name__),
            "train_dataset": rows.with_transform(self._rows),
            "environment_factory": self._new_slot,
            "reward_funcs": self._score,
        }

    def trainer(self, model: Any, **keywords: Any) -> Any:
        """A `GRPOTrainer` with `arguments` and these keywords, which also ends turns at the stop strings."""
        kind = stopping_trainer(
            self.arguments["processing_class"].tokenizer, self._schemas, self._rollouts.prompt
        )
        return kind(model, **self.arguments | keywords)

    def checkpoint(self) -> Checkpoint:
        """What `toolshed.json` should hold. Its `save(folder)` writes that file beside the weights."""
        prompt = self._rollouts.prompt
        systems = {prompt.system_text(self._schemas, question.system) for question in self._questions}
        if len(systems) == 1:  # if the rows' texts differ, evaluation takes each row's too
            prompt = prompt.changed(system_prompt=systems.pop(), explain_variables=False)
        return Checkpoint.trained_with(prompt, self._schemas, self._rollouts.tools.toolkit)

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
        return {"problem": [problem for problem, _ in rows], "prompt": [prompt for _, prompt in rows]}

    def _read_row(self, number: int) -> tuple[Problem, list[dict[str, Any]]]:
        question = self._questions[number]
        messages = [Message("system", question.system)] if question.system else []
        messages.append(Message("user", question.text, [picture.load() for picture in question.pictures]))
        about: dict[str, Any] = {
            "extra": question.extra,
            "options": question.options,
            "functions": self._functions,
        }
        problem = Problem(messages, question.truth, question.task, group=question.id, **about)
        rollout = self._rollouts.begin(problem)
        with contextlib.closing(rollout.episode):
            return problem, hermes.to_chat(run_blocking(rollout.opening()), self._image_token)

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
        ended = await asyncio.gather(*(slot._finish(completion, step) for slot, completion in pairs))
        log_metric("faults", sum(bool(rollout.fault) for rollout in ended) / len(ended))
        return [rollout.reward for rollout in ended]


class _Slot:
    """One rollout of each batch. TRL reuses it, and takes each public method but `reset` for a tool."""

    def __init__(self, rollouts: Rollouts, image_token: str) -> None:
        self._rollouts, self._image_token = rollouts, image_token
        self._rollout: TrainingRollout | None = None
        self._exchanges: list[tuple[str, hermes.ChatMessage | None]] = []
        self._error: Exception | None = None

    def reset(self, problem: Problem, **_: Any) -> None:
        self._abandon()
        self._rollout, self._exchanges, self._error = self._rollouts.begin(problem), [], None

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

    @property
    def turns_played(self) -> int | None:
        """How many turns the episode took, if it ended at a call or a cell. TRL then generates more."""
        return len(self._exchanges) if self._is_over() else None

    def _is_over(self) -> bool:
        return bool(self._exchanges) and self._exchanges[-1][1] is None

    async def _step(self, text: str) -> hermes.ChatMessage | None:
        """After a fault, play the same turns in a new episode. It counts if they get the same replies."""
        rollout = self._rollout
        assert rollout is not None
        reply = await rollout.reply_to(text)
        retries = Retries(self._rollouts.settings.retries, rollout.attempts)
        while await retries.again(
            faulted=bool(rollout.fault), had_side_effects=rollout.episode.had_side_effects
        ):
            fault = rollout.fault
            rollout.episode.close()
            rollout = self._rollout = self._rollouts.begin(rollout.problem, retries.attempts)
            for earlier, seen in self._exchanges:
                if not _same(await rollout.reply_to(earlier), seen):
                    rollout.fault = rollout.fault or fault
                    break
            else:
                reply = await rollout.reply_to(text)
        return reply

    async def _finish(self, completion: Sequence[Mapping[str, Any]], step: int) -> TrainingRollout:
        rollout = self._rollout
        assert rollout is not None
        rollout.problem = dataclasses.replace(rollout.problem, step=step)
        turns = [message for message in completion if message["role"] == "assistant"]
        try:
            if self._error is not None:
                raise self._error
            if not self._is_over() and len(turns) > len(self._exchanges):
                last = turns[-1]
                # Calls that TRL did not pass on must not run now, as the model will never read their replies.
                early = "tool_calls" in last and len(turns) < rollout.prompt.limits.max_turns
                await rollout.reply_to(last["content"], cut_off=early or bool(last.get("cut_off")))
            rollout.stop("context_full")  # TRL had no room for the last reply
            await self._rollouts.score(rollout)
        except Exception as error:
            await self._rollouts.end(rollout, error)
            raise
        await self._rollouts.end(rollout)
        return rollout

    def _abandon(self) -> None:
        if self._rollout is not None:
            self._rollout.episode.close()


def _same(one: hermes.ChatMessage | None, other: hermes.ChatMessage | None) -> bool:
    def content(turn: hermes.ChatMessage | None) -> list[str | bytes]:
        return [part if isinstance(part, str) else part.tobytes() for part in (turn[1] if turn else ())]

    return content(one) == content(other)
