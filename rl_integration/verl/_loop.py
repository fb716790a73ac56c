"""verl's ToolAgentLoop, with Toolshed's prompt, parser and fault policy."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import logging
import threading
from collections.abc import Mapping
from typing import Any

from verl.experimental.agent_loop.agent_loop import register
from verl.experimental.agent_loop.tool_agent_loop import AgentState, ToolAgentLoop
from verl.utils.import_utils import resolve_config_path
from verl.utils.profiler import simple_timer

from toolshed.agent import Limits, Usage
from toolshed.errors import ConfigError, ToolFault
from toolshed.tools_yaml import AGENT_LOOP

from .._attempt import Attempt
from .._groups import Groups
from .._rollouts import Rollouts, TooManyFaults
from .._task import Task, read_prompt, scorer_for
from .._tokens import chat_of, check_schemas_shown, images_of, media_ids
from . import _alarm
from ._reward import SCORES, figures
from ._tools import ToolshedMethodTool

log = logging.getLogger(__name__)
_VERL_REPLY_CHARS = 256
_groups = Groups()
_opening = threading.Lock()
_opened: dict[str, Rollouts] = {}


@register(AGENT_LOOP)
class ToolshedAgentLoop(ToolAgentLoop):  # type: ignore[misc]
    """One trajectory. verl generates and keeps the tokens; an `Attempt` says what follows each turn."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        tools: dict[str, Any] = vars(self)["tools"]
        if others := [name for name, tool in tools.items() if not isinstance(tool, ToolshedMethodTool)]:
            raise ConfigError(
                f"{AGENT_LOOP} offers only Toolshed's tools, and not {', '.join(others)}. Host those in the "
                "toolkit, or use verl's tool_agent."
            )
        # The schemas are in the system turn, so the chat template must not add them again.
        self.tools: dict[str, Any] = {}
        self.tool_schemas: list[Any] = []
        self.tool_parser = _NoParser()

    async def run(self, sampling_params: dict[str, Any], **kwargs: Any) -> Any:
        info, is_v1 = _trajectory_info(), "session_id" in kwargs
        with _groups.join(kwargs.get("uid") or (info.get("step"), kwargs.get("index"))) as member:
            rollouts = await asyncio.to_thread(self._rollouts)

            async def play(attempt: Attempt) -> Any:
                self._attempt, self._prompt = attempt, await attempt.prompt()
                prompt = chat_of(self._prompt, self.processor)
                return await ToolAgentLoop.run(self, sampling_params, **kwargs | {"raw_prompt": prompt})

            try:
                task = await self._read(kwargs, info, member.group.name, rollouts)
                attempt, output = await rollouts.run(task, play, self._limits(rollouts))
            except TooManyFaults as error:
                await asyncio.to_thread(_alarm.sound, str(error))
                raise
            member.decide(attempt.reward, survives=not attempt.fault)
            scores = None if attempt.scores is None else figures(attempt.scores)
            if attempt.fault:
                # The V1 trainer leaves out a rollout that raises. The older one stops, which is all that
                # can be done where another function gives the rewards, or where they are reported as scores.
                if is_v1 or task.truth is None or info.get("validate"):
                    raise ToolFault(attempt.fault)
                output.response_mask = [0] * len(output.response_mask)
                scores = figures({"reward": await member.neutral_reward(), "readable": True}, fault=True)
            elif is_v1 and not info.get("validate") and await member.is_sole_survivor():
                # verl would take its whole reward for its advantage.
                raise ToolFault("This rollout is left out, since all others of its group have faulted.")
            output.extra_fields[SCORES] = scores
            return output

    async def process_multi_modal_info(self, messages: Any) -> dict[str, Any]:
        """The images as evaluation shows them: the processor alone resizes them."""
        images = images_of(self._prompt)
        return {"images": images} if images else {}

    async def _handle_pending_state(self, agent_data: Any, sampling_params: Any) -> Any:
        state = await super()._handle_pending_state(agent_data, sampling_params)
        shown = agent_data.prompt_ids, self.tokenizer, self._attempt.episode.schemas()
        await asyncio.to_thread(check_schemas_shown, *shown, "data.max_prompt_length")
        return state

    async def _handle_generating_state(self, agent_data: Any, sampling_params: Any, **kwargs: Any) -> Any:
        await super()._handle_generating_state(agent_data, sampling_params, **kwargs)
        media = media_ids(self.processor)
        for position, token in enumerate(agent_data.response_ids, -len(agent_data.response_ids)):
            if token in media:
                agent_data.prompt_ids[position] = self.tokenizer.pad_token_id
                agent_data.response_mask[position] = 0
        return AgentState.PROCESSING_TOOLS  # the attempt decides whether this turn was the last

    async def _handle_processing_tools_state(self, agent_data: Any) -> Any:
        written, attempt = agent_data.response_ids, self._attempt
        room = self.response_length - len(agent_data.response_mask)
        kept = written[: max(0, len(written) + room)]
        cut_off = room < 0 or (room == 0 and kept[-1] not in self.tokenizer.all_special_ids)
        text = self.tokenizer.decode(kept, skip_special_tokens=True).strip()
        usage = Usage(len(agent_data.prompt_ids) - len(written), len(kept))
        with simple_timer("tool_calls", agent_data.metrics):
            replies = await attempt.step(text, cut_off, usage)
        if replies is None:
            return AgentState.TERMINATED
        before = list(agent_data.messages)
        agent_data.messages += chat_of([replies], self.processor)
        merged, mask, logprobs = await self.ct_merge_context_msg(
            before,
            agent_data.messages,
            agent_data.prompt_ids,
            agent_data.response_mask,
            agent_data.response_logprobs or None,
        )
        if len(mask) >= self.response_length:  # the replies go in whole, with their images, or not at all
            attempt.stop("context_full")
            return AgentState.TERMINATED
        agent_data.prompt_ids, agent_data.response_mask = merged.token_ids, mask
        agent_data.response_logprobs = logprobs or []
        if images := images_of([replies]):
            agent_data.image_data = [*(agent_data.image_data or ()), *images]
        agent_data.user_turns += 1
        return AgentState.GENERATING

    def _rollouts(self) -> Rollouts:
        path = self.rollout_config.multi_turn.tool_config_path
        with _opening:
            if path not in _opened:
                _opened[path] = Rollouts.from_file(
                    resolve_config_path(path), **self.config.get("toolshed") or {}
                )
                if self.max_tool_response_length == _VERL_REPLY_CHARS:
                    log.warning("verl cuts replies to 256 characters. tools.yaml begins with the overrides.")
        _opened[path].stopped = _opened[path].stopped or _alarm.heard()
        return _opened[path]

    def _limits(self, rollouts: Rollouts) -> Limits:
        own = rollouts.settings.limits
        turns = [self.max_assistant_turns, self.max_user_turns and self.max_user_turns + 1]
        return dataclasses.replace(
            own,
            max_turns=min(filter(None, turns), default=own.max_turns),
            max_calls_per_turn=self.max_parallel_calls,
            max_reply_chars=self.max_tool_response_length,
        )

    async def _read(
        self, row: Mapping[str, Any], info: Mapping[str, Any], group: str, rollouts: Rollouts
    ) -> Task:
        try:
            return await asyncio.to_thread(self._task, row, info, group, rollouts)
        except Exception as error:  # the V1 trainers would quietly train on the other rows
            rollouts.count(f"Row {row.get('index')} is unusable. {type(error).__name__}: {error}")
            raise

    def _task(self, row: Mapping[str, Any], info: Mapping[str, Any], group: str, rollouts: Rollouts) -> Task:
        extra = row.get("extra_info") or {}
        chosen = extra.get("tool_selection")
        about = {"index": row.get("index"), "data_source": row.get("data_source")}
        task = Task(
            read_prompt(row["raw_prompt"], depths=row.get("depth")),
            step=int(info.get("step", row.get("global_steps", 0))),
            group=group,
            functions=None
            if chosen is None or not len(chosen)
            else set(chosen) & set(rollouts.tools.targets),
            about=about | ({"validation": True} if info.get("validate") else {}),
        )
        rewarder = str(self.config.reward.custom_reward_function.path).replace("/", ".")
        if "toolshed.integration.verl" not in rewarder:
            return task
        truth = row["reward_model"]["ground_truth"]
        scorer = scorer_for(truth, task.question, str(row.get("data_source") or ""), extra)
        return dataclasses.replace(task, truth=truth, task=scorer)


class _NoParser:
    """verl's parser drops a call that is not valid JSON. Toolshed's tells the model how to mend it."""

    stop_token_ids = ()

    async def extract_tool_calls(self, *_: Any) -> tuple[str, list[Any]]:
        return "", []


def _trajectory_info() -> Mapping[str, Any]:
    """`step` and `validate`, which verl's worker has at hand but does not pass to the loop that it awaits."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_run_agent_loop":
        frame = frame.f_back
    info = frame.f_locals.get("trajectory") if frame else None
    return info if isinstance(info, Mapping) else {}
