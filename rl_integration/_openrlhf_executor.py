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
from toolshed.scoring import ScoringSettings

from ._groups import Groups
from ._problem import Problem, read_prompt
from ._rollouts import Rollouts
from ._tokens import chat_of, check_schemas_shown, count_until_stop, images_of, media_ids
from ._training_rollout import TrainingRollout

_MARK = "toolshed-end-of-turn"


class Executor(AgentExecutorBase):  # type: ignore[misc]
    """Runs each rollout in OpenRLHF's own executor, which has no hook for images or for an episode's end."""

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
            row = prompt, label, images, hf_tokenizer
            problem = await asyncio.to_thread(_problem, *row, self._rollouts.settings)
            problem = dataclasses.replace(problem, step=self._batches, group=member.group.name)

            async def play(rollout: TrainingRollout) -> dict[str, Any]:
                opening = await rollout.opening()
                engine = _Engine(llm_engine, hf_tokenizer, rollout)
                executor = MultiTurnAgentExecutor(_Agent)
                executor.agent_instance_cls = lambda: _Agent(rollout, engine, hf_tokenizer)
                text, params = _rendered(opening, hf_tokenizer), copy.deepcopy(sampling_params)
                response = await executor.execute(
                    text, label, params, max_length, hf_tokenizer, engine, images_of(opening) or None
                )
                if not rollout.fault:
                    rollout.stop("context_full")
                return dict(response)

            rollout, response = await self._rollouts.run(problem, play)
            member.report(rollout.reward, faulted=bool(rollout.fault))
            # An empty action mask would make OpenRLHF's means NaN, so a fault's advantage is set to 0.
            reward = await member.neutral_reward() if rollout.reward is None else rollout.reward
        logs = {"tool_calls": len(rollout.trajectory.replies), "tool_fault": float(bool(rollout.fault))}
        truncated = rollout.trajectory.stop_reason in ("max_tokens", "context_full")
        given = {"prompt": prompt, "images": images, "truncated": truncated}
        return response | given | {"reward": reward, "scores": reward, "extra_logs": logs}


class _Engine:
    """Ends each generation where the turn loop does, and keeps the last, as `step` is given only its text."""

    def __init__(self, engine: Any, processor: Any, rollout: TrainingRollout) -> None:
        self._engine, self._rollout = engine, rollout
        self._tokenizer, self._media = _tokenizer(processor), media_ids(processor)
        self.last: Any = None
        self.text, self.usage = "", Usage()

    async def generate(self, prompt_ids: list[int], *args: Any, **kwargs: Any) -> Any:
        if self.last is None:
            shown = prompt_ids, self._tokenizer, self._rollout.schemas, self._rollout.prompt
            await asyncio.to_thread(check_schemas_shown, *shown, "--data.max_len")
        result = await self._engine.generate(prompt_ids, *args, **kwargs)
        self.last = last = result.outputs[0]
        ids, end = list(last.token_ids), self._tokenizer.eos_token_id
        self.usage = Usage(len(prompt_ids), len(ids))
        if (at := next((at for at, token in enumerate(ids) if token in self._media), None)) is not None:
            # The turn ends at an image token. An end token takes its place, so that no turn is empty.
            last.logprobs = last.logprobs and [*last.logprobs[:at], {end: last.logprobs[at][ids[at]]}]
            ids, last.finish_reason = [*ids[:at], end], "length"
        self.text = self._tokenizer.decode(ids, skip_special_tokens=True).strip()
        count = count_until_stop(ids, self._tokenizer, self._rollout.schemas, self._rollout.prompt)
        last.token_ids, last.logprobs = ids[:count], last.logprobs and last.logprobs[:count]
        return result


class _Agent(AgentInstanceBase):  # type: ignore[misc]
    def __init__(self, rollout: TrainingRollout, engine: _Engine, processor: Any) -> None:
        self._rollout, self._engine, self._processor = rollout, engine, processor

    async def step(self, state_dict: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        engine, tokenizer = self._engine, _tokenizer(self._processor)
        replies = await self._rollout.reply_to(
            engine.text, engine.last.finish_reason == "length", engine.usage
        )
        step = {"rewards": torch.tensor(0.0), "environment_feedback": "", "done": replies is None}
        if replies is not None:
            # Feedback is raw text. What the template puts after an assistant's turn is that text.
            messages: list[hermes.ChatMessage] = [("user", ["?"]), ("assistant", [_MARK]), replies]
            feedback = _rendered(messages, self._processor).partition(_MARK)[2]
            if (last := engine.last.token_ids[-1]) in tokenizer.all_special_ids:
                feedback = feedback.removeprefix(tokenizer.decode([last]))
            step |= {"environment_feedback": feedback, "environment_images": images_of([replies])}
        return step


def _problem(prompt: Any, label: Any, images: Any, processor: Any, settings: ScoringSettings) -> Problem:
    if isinstance(prompt, str) and (end := _tokenizer(processor).eos_token) and end in prompt:
        raise ConfigError(
            "The prompt has been through the chat template already. Leave out --data.apply_chat_template: "
            "the agent applies the template, once it has added the tools' schemas."
        )
    parsed = label
    if isinstance(label, str) and label.startswith("{"):
        with contextlib.suppress(ValueError):
            parsed = json.loads(label)
    extra = parsed if isinstance(parsed, Mapping) and "ground_truth" in parsed else {"ground_truth": label}
    if extra.get("ground_truth") in (None, ""):
        raise InputError("A row has no ground truth. Name its column with --data.label_key.")
    cells = images if isinstance(images, list | tuple) else [images]
    problem = Problem(read_prompt(prompt, cells, extra.get("depth"), extra.get("videos") or ()))
    about = {key: value for key, value in extra.items() if key not in ("ground_truth", "depth", "videos")}
    return problem.with_truth(settings, extra["ground_truth"], str(extra.get("data_source") or ""), about)


def _rendered(messages: list[hermes.ChatMessage], processor: Any) -> str:
    chat = chat_of(messages, processor)
    return str(processor.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))


def _tokenizer(processor: Any) -> Any:
    return getattr(processor, "tokenizer", processor)
