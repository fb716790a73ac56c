"""A trajectory in OpenRLHF's multi-turn executor."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import torch
from openrlhf.utils.agent import AgentExecutorBase, AgentInstanceBase, MultiTurnAgentExecutor

from toolshed.agent import Usage, hermes
from toolshed.errors import ConfigError, InputError
from toolshed.sdk.spec import Schema

from ._attempt import Attempt
from ._groups import Groups
from ._rollouts import Rollouts
from ._task import Task, read_prompt, scorer_for
from ._tokens import chat_of, check_schemas_shown, images_of, media_ids

_MARK = "toolshed-end-of-turn"


class Executor(AgentExecutorBase):  # type: ignore[misc]
    """Runs each attempt in OpenRLHF's own executor, which has no hook for images or for an episode's end."""

    def __init__(self, rollouts: Rollouts) -> None:
        self._rollouts, self._groups = rollouts, Groups()
        self._batches = 0

    async def execute(
        self,
        prompt: Any,
        label: Any,
        sampling_params: Any,
        max_length: int,
        hf_tokenizer: Any,
        llm_engine: Any,
        images: Any = None,
    ) -> dict[str, Any]:
        self._batches += self._groups.is_idle  # OpenRLHF does not tell its engines the step
        # The samples of one prompt come with one and the same object of sampling parameters.
        with self._groups.join((id(sampling_params), id(prompt))) as member:
            task = await asyncio.to_thread(_task, prompt, label, images, hf_tokenizer)
            task = dataclasses.replace(task, step=self._batches, group=member.group.name)

            async def play(attempt: Attempt) -> dict[str, Any]:
                turns = await attempt.prompt()
                engine = _Engine(llm_engine, hf_tokenizer, attempt.episode.schemas())
                executor = MultiTurnAgentExecutor(_Agent)
                executor.agent_instance_cls = lambda: _Agent(attempt, engine, hf_tokenizer)
                text, params = _rendered(turns, hf_tokenizer), copy.deepcopy(sampling_params)
                response = await executor.execute(
                    text, label, params, max_length, hf_tokenizer, engine, images_of(turns) or None
                )
                if not attempt.fault:
                    attempt.stop("context_full")
                return dict(response)

            attempt, response = await self._rollouts.run(task, play)
            member.decide(attempt.reward)
            # An empty action mask would make OpenRLHF's means NaN, so a fault's advantage is set to 0.
            reward = await member.neutral_reward() if attempt.reward is None else attempt.reward
        logs = {"tool_calls": len(attempt.trajectory.replies), "tool_fault": float(bool(attempt.fault))}
        truncated = attempt.trajectory.stop_reason in ("max_tokens", "context_full")
        given = {"prompt": prompt, "images": images, "truncated": truncated}
        return response | given | {"reward": reward, "scores": reward, "extra_logs": logs}


class _Engine:
    """Keeps the last generation, of which `step` is given only the text."""

    def __init__(self, engine: Any, processor: Any, schemas: list[Schema]) -> None:
        self._engine, self._schemas = engine, schemas
        self._tokenizer, self._media = _tokenizer(processor), media_ids(processor)
        self.last: Any = None
        self.prompt_length = 0

    async def generate(self, prompt_ids: list[int], *args: Any, **kwargs: Any) -> Any:
        if self.last is None:
            shown = prompt_ids, self._tokenizer, self._schemas
            await asyncio.to_thread(check_schemas_shown, *shown, "--data.max_len")
        result = await self._engine.generate(prompt_ids, *args, **kwargs)
        self.last, self.prompt_length = result.outputs[0], len(prompt_ids)
        for position, token in enumerate(self.last.token_ids):
            if token in self._media:
                self._end_at(position, token)
                break
        return result

    def _end_at(self, position: int, token: int) -> None:
        """An end token takes its place, so that no turn is empty."""
        last, end = self.last, self._tokenizer.eos_token_id
        last.token_ids, last.finish_reason = [*last.token_ids[:position], end], "length"
        if last.logprobs:
            last.logprobs = [*last.logprobs[:position], {end: last.logprobs[position][token]}]


class _Agent(AgentInstanceBase):  # type: ignore[misc]
    def __init__(self, attempt: Attempt, engine: _Engine, processor: Any) -> None:
        self._attempt, self._engine, self._processor = attempt, engine, processor

    async def step(self, state_dict: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        tokens, tokenizer = list(self._engine.last.token_ids), _tokenizer(self._processor)
        replies = await self._attempt.step(
            tokenizer.decode(tokens, skip_special_tokens=True).strip(),
            self._engine.last.finish_reason == "length",
            Usage(self._engine.prompt_length, len(tokens)),
        )
        step = {"rewards": torch.tensor(0.0), "environment_feedback": "", "done": replies is None}
        if replies is not None:
            # Feedback is raw text. What the template puts after an assistant's turn is that text.
            turns: list[hermes.Turn] = [("user", ["?"]), ("assistant", [_MARK]), replies]
            feedback = _rendered(turns, self._processor).partition(_MARK)[2]
            if tokens[-1] in tokenizer.all_special_ids:
                feedback = feedback.removeprefix(tokenizer.decode(tokens[-1:]))
            step |= {"environment_feedback": feedback, "environment_images": images_of([replies])}
        return step


def _task(prompt: Any, label: Any, images: Any, processor: Any) -> Task:
    if isinstance(prompt, str) and (end := _tokenizer(processor).eos_token) and end in prompt:
        raise ConfigError(
            "The prompt has been through the chat template already. Leave out --data.apply_chat_template: "
            "the agent applies the template, once it has added the tools' schemas."
        )
    if isinstance(label, str) and label.startswith("{"):
        with contextlib.suppress(ValueError):
            label = json.loads(label)
    extra = label if isinstance(label, Mapping) else {"ground_truth": label}
    if extra.get("ground_truth") in (None, ""):
        raise InputError("A row has no ground truth. Name its column with --data.label_key.")
    cells = images if isinstance(images, list | tuple) else [images]
    task = Task(read_prompt(prompt, cells, extra.get("depth")), extra["ground_truth"])
    scorer = scorer_for(task.truth, task.question, str(extra.get("data_source") or ""), extra)
    return dataclasses.replace(task, task=scorer)


def _rendered(turns: list[hermes.Turn], processor: Any) -> str:
    chat = chat_of(turns, processor)
    return str(processor.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))


def _tokenizer(processor: Any) -> Any:
    return getattr(processor, "tokenizer", processor)
