"""An agent loop for verl, with Toolshed's prompt, turn loop and fault policy."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import threading
import uuid
from collections.abc import Mapping
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput, register
from verl.utils.import_utils import resolve_config_path
from verl.utils.profiler import simple_timer
from verl.utils.rollout_trace import rollout_trace_op

from toolshed.agent import Usage
from toolshed.errors import ConfigError, InputError, ToolFault
from toolshed.tools_yaml import AGENT_LOOP

from .._groups import Groups
from .._problem import Problem, read_prompt
from .._rollouts import Rollouts
from .._tokens import chat_of, check_schemas_shown, count_until_stop, images_of, media_ids
from .._training_rollout import TrainingRollout
from . import _internals, _stop_signal
from ._reward import SCORES, figures
from ._tools import ToolshedMethodTool

log = logging.getLogger(__name__)
_VERL_REPLY_CHARS = 256
_groups = Groups()
_opening = threading.Lock()
_opened: dict[str, Rollouts] = {}

_internals.note_phases()


@register(AGENT_LOOP)
class ToolshedAgentLoop(AgentLoopBase):  # type: ignore[misc]
    """One trajectory. verl generates and joins the tokens; the turn loop says what follows each turn."""

    def __init__(self, *args: Any, tools: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if others := [tool.name for tool in tools.tools if not isinstance(tool, ToolshedMethodTool)]:
            raise ConfigError(
                f"{AGENT_LOOP} offers only Toolshed's tools, and not {', '.join(others)}. Host those in the "
                "toolkit, or use verl's tool_agent."
            )

    @rollout_trace_op  # type: ignore[untyped-decorator]
    async def run(self, sampling_params: dict[str, Any], priority: int = 0, **row: Any) -> Any:
        is_v1 = "session_id" in row  # only verl's V1 trainers (`trainer.use_v1`) pass one
        with _groups.join(row.get("uid") or row.get("index")) as member:
            rollouts = await asyncio.to_thread(self._rollouts)
            try:
                problem = await asyncio.to_thread(self._read, row, member.group.name, rollouts)
                rollout, output = await rollouts.run(
                    problem, lambda rollout: self._play(rollout, sampling_params, priority)
                )
            finally:
                if rollouts.stopped:
                    await asyncio.to_thread(_stop_signal.send, rollouts.stopped)
            is_validation = _internals.current_phase().is_validation
            member.report(rollout.reward, faulted=bool(rollout.fault))
            scores = figures(rollout.graded["scores"]) if rollout.graded else None
            if rollout.fault:
                # The V1 trainer leaves out a rollout that raises. The older one stops, which is all that
                # can be done where another function gives the rewards, or where they are reported as scores.
                if is_v1 or is_validation or not rollouts.gives_rewards:
                    raise ToolFault(rollout.fault)
                output.response_mask = [0] * len(output.response_mask)
                scores = figures({"reward": await member.neutral_reward(), "readable": True}, fault=True)
            elif is_v1 and not is_validation and await member.all_others_faulted():
                # In a group of one, verl would take the whole reward for the advantage.
                raise ToolFault("This rollout is left out, since all others of its group have faulted.")
            output.extra_fields[SCORES] = scores
            return output

    async def _play(self, rollout: TrainingRollout, sampling_params: dict[str, Any], priority: int) -> Any:
        """Generate a rollout's turns, and return its tokens as an `AgentLoopOutput`."""
        config, tokenizer, media = self.rollout_config, self.tokenizer, media_ids(self.processor)
        opening = await rollout.opening()
        chat, images = chat_of(opening, self.processor), images_of(opening)
        ids = await self.ct_build_initial_tokens(chat, images=images or None)
        await asyncio.to_thread(
            check_schemas_shown, ids, tokenizer, rollout.schemas, rollout.prompt, "data.max_prompt_length"
        )
        request = {
            "request_id": f"det-{priority}" if config.full_determinism else uuid.uuid4().hex,
            "sampling_params": sampling_params,
            "mm_processor_kwargs": dict(self.mm_processor_kwargs or {}),
        }
        mask: list[int] = []  # for each token after the prompt, whether it has a loss
        logprobs: list[float] | None = None
        metrics: dict[str, Any] = {}
        turns = []
        while True:
            with simple_timer("generate_sequences", metrics):
                turn = await self.server_manager.generate(
                    prompt_ids=ids, image_data=images or None, **request
                )
            turns.append(turn)
            room = config.response_length - len(mask)
            written = turn.token_ids[:room]
            cut_off = len(written) == room and written[-1] not in tokenizer.all_special_ids
            text = tokenizer.decode(written, skip_special_tokens=True).strip()
            with simple_timer("tool_calls", metrics):
                replies = await rollout.reply_to(text, cut_off, Usage(len(ids), len(written)))

            # The turn's tokens join the sequence. An image token has no pixels, so it becomes padding.
            kept = written[: count_until_stop(written, tokenizer, rollout.schemas, rollout.prompt)]
            trained = [int(token not in media) for token in kept]
            kept_logprobs = turn.log_probs[: len(kept)] if turn.log_probs else None
            kept = [tokenizer.pad_token_id if token in media else token for token in kept]
            if replies is not None and len(kept) < len(written):  # the stop string took its end token
                kept, trained = [*kept, tokenizer.eos_token_id], [*trained, 0]
                kept_logprobs = kept_logprobs and [*kept_logprobs, 0.0]
            earlier_logprobs = logprobs or ([] if kept_logprobs else None)
            merged, mask, logprobs = await self.ct_merge_assistant_token(
                ids, kept, mask, earlier_logprobs, kept_logprobs
            )
            ids, mask = merged.token_ids, mask[: len(mask) - len(trained)] + trained
            if replies is None:
                break

            before = [*chat, {"role": "assistant", "content": ""}]
            chat = [*before, *chat_of([replies], self.processor)]
            merged, longer, longer_logprobs = await self.ct_merge_context_msg(
                before, chat, ids, mask, logprobs
            )
            if len(longer) >= config.response_length:  # replies go in with their images, or not at all
                rollout.stop("context_full")
                break
            ids, mask, logprobs = merged.token_ids, longer, longer_logprobs
            images = images + images_of([replies])

        start = len(ids) - len(mask)
        length = min(len(mask), config.response_length)
        preempted = [turn.num_preempted for turn in turns if turn.num_preempted is not None]
        return AgentLoopOutput(
            prompt_ids=ids[:start],
            response_ids=ids[start : start + length],
            response_mask=mask[:length],
            response_logprobs=logprobs[:length] if logprobs else None,
            routed_experts=None if turn.routed_experts is None else turn.routed_experts[: start + length],
            multi_modal_data={"images": images} if images else {},
            mm_processor_kwargs=request["mm_processor_kwargs"],
            num_turns=2 * len(turns),
            metrics=metrics | {"num_preempted": sum(preempted) if preempted else -1},
            extra_fields=_engine_fields([turn.extra_fields for turn in turns]),
        )

    def _rollouts(self) -> Rollouts:
        given = self.rollout_config.multi_turn
        with _opening:
            if (rollouts := _opened.get(given.tool_config_path)) is None:
                limits = {"max_calls_per_turn": given.max_parallel_calls}
                limits["max_reply_chars"] = given.max_tool_response_length
                turns = [given.max_assistant_turns, given.max_user_turns and given.max_user_turns + 1]
                limits |= {"max_turns": min(filter(None, turns))} if any(turns) else {}
                path = resolve_config_path(given.tool_config_path)
                settings = self.config.get("toolshed") or {}
                rollouts = _opened[given.tool_config_path] = Rollouts.from_file(path, limits, **settings)
                rewarder = str(self.config.reward.custom_reward_function.path).replace("/", ".")
                rollouts.gives_rewards = "toolshed.integration.verl" in rewarder
                if given.max_tool_response_length == _VERL_REPLY_CHARS:
                    log.warning("verl cuts replies to 256 characters. tools.yaml begins with the overrides.")
        rollouts.stopped = rollouts.stopped or _stop_signal.received()
        return rollouts

    def _read(self, row: Mapping[str, Any], group: str, rollouts: Rollouts) -> Problem:
        try:
            phase, extra = _internals.current_phase(), row.get("extra_info") or {}
            about = {"index": row.get("index"), "data_source": row.get("data_source")}
            problem = Problem(
                read_prompt(row["raw_prompt"], depths=row.get("depth")),
                step=phase.step,
                group=group,
                extra=extra,
                about=about | ({"validation": True} if phase.is_validation else {}),
            )
            # Under another reward function, the records still get a score where the truth allows one.
            with contextlib.suppress(*() if rollouts.gives_rewards else (InputError, KeyError)):
                truth, source = row["reward_model"]["ground_truth"], str(row.get("data_source") or "")
                problem = problem.with_truth(rollouts.settings, truth, source, extra)
            return problem
        except Exception as error:  # the V1 trainers would quietly train on the other rows
            rollouts.count(f"Row {row.get('index')} is unusable. {type(error).__name__}: {error}")
            raise


def _engine_fields(turns: list[dict[str, Any]]) -> dict[str, Any]:
    """The engine's notes on all turns: the weights' first and last step, and speculative decoding."""
    fields = {"turn_scores": [], "tool_rewards": [], **turns[0]}
    for later in turns[1:]:
        fields |= {key: later[key] for key in ["max_global_steps"] if later.get(key)}
        fields |= {key: fields.get(key, 0) + later[key] for key in later if key.startswith("spec_num_")}
    return fields
