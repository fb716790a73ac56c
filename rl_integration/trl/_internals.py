"""All that Toolshed uses of TRL's private parts, so that its tool loop reads and writes as evaluation does.

Left alone, TRL has the chat template render schemas and replies, which Qwen2.5-VL's does not do, and it
parses calls more strictly than `hermes` does. So the model's whole turn is handed over as one call.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import Any

from toolshed._util.host.versions import check_version
from toolshed.agent.messages import Finish, Message
from toolshed.agent.prompt import PromptSpec
from toolshed.errors import ConfigError, require
from toolshed.sdk.spec import Schema

from .._tokens import count_until_stop

# Runs before the model's own template: a tool's message becomes a user's, and `tools` is dropped, since
# the system turn has the schemas. Any other conversation comes out as before.
_PREAMBLE = """\
{%- set toolshed = namespace(messages=[]) -%}
{%- for message in messages -%}
    {%- if message.role == "tool" -%}
        {%- set message = {"role": "user", "content": message.content} -%}
    {%- elif message.tool_calls -%}
        {%- set calls = message.tool_calls | map(attribute="function") | map("tojson") | join -%}
        {%- set text = "<tool_call>\\n" ~ calls ~ "\\n</tool_call>" -%}
        {%- set message = {"role": message.role, "content": [{"type": "text", "text": text}]} -%}
    {%- endif -%}
    {%- set toolshed.messages = toolshed.messages + [message] -%}
{%- endfor -%}
{%- set messages = toolshed.messages -%}
{%- set tools = none -%}
"""


def require_trl() -> Any:
    trl = require("trl", "trl")
    check_version("trl", "1.20", "1.21")
    return trl


def adapted(processor: Any, schemas: Sequence[Schema], prompt: PromptSpec, method: str) -> Any:
    """A copy of the processor, to which each turn that makes calls is one call of `method(text)`."""
    if not hasattr(processor, "tokenizer") or not isinstance(processor.chat_template, str):
        raise ConfigError("Give the processor of an image-text model that has a chat template.")
    processor = copy.deepcopy(processor)
    processor.chat_template = _PREAMBLE + processor.chat_template.removeprefix(_PREAMBLE)
    tokenizer = processor.tokenizer
    tokenizer.padding_side = "left"
    special = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}

    def parse_response(ids: Sequence[int], **_: Any) -> dict[str, Any]:
        text = tokenizer.decode(ids, skip_special_tokens=True).strip()
        finish: Finish = "stop" if ids[-1] in special else "length"
        read = prompt.read_turn(Message("assistant", text, finish=finish), [], schemas)
        turn = {"role": "assistant", "content": text, "cut_off": read.finish == "length"}
        if read.tool_calls and not turn["cut_off"]:
            function = {"name": method, "arguments": {"text": text}}
            turn["tool_calls"] = [{"type": "function", "function": function}]
        return turn

    tokenizer.parse_response = parse_response
    if getattr(tokenizer, "response_template", None) is None:  # without one, TRL parses nothing
        tokenizer.response_template = {"start_anchor": "assistant\n", "fields": {"content": {}}}
    return processor


class _AddedToken(int):
    """An end token that the model did not write, and that therefore gets no loss."""


def stopping_trainer(tokenizer: Any, schemas: Sequence[Schema], prompt: PromptSpec) -> type:
    """A `GRPOTrainer` that drops what a model writes after a stop string. TRL has no setting for that."""
    end = _AddedToken(tokenizer.eos_token_id)  # without one, TRL would take the turn to be cut off

    class GRPOTrainer(require_trl().GRPOTrainer):  # type: ignore[misc]
        def _generate_single_turn(self, *args: Any, **kwargs: Any) -> Any:
            turns, logprobs, candidates = super()._generate_single_turn(*args, **kwargs)
            for row, ids in enumerate(turns):
                if (count := count_until_stop(ids, tokenizer, schemas, prompt)) < len(ids):
                    turns[row] = [*ids[:count], end]
                    if logprobs is not None:
                        logprobs[row] = [*logprobs[row][:count], 0.0]
                    if candidates is not None:
                        candidates[row] = [*candidates[row][:count], [int(end)]]
            return turns, logprobs, candidates

        def _tool_call_loop(self, *args: Any, **kwargs: Any) -> Any:
            masks, completions, completion_ids, *rest = super()._tool_call_loop(*args, **kwargs)
            turns = [environment.turns_played for environment in self.environments]
            masks = [_first_turns(mask, count) for mask, count in zip(masks, turns, strict=True)]
            masks = [
                [0 if token is end else trained for token, trained in zip(ids, mask, strict=True)]
                for ids, mask in zip(completion_ids, masks, strict=True)
            ]
            return masks, completions, completion_ids, *rest

    return GRPOTrainer


def _first_turns(mask: list[int], count: int | None) -> list[int]:
    """A mask whose runs of ones are the model's turns, without those that came after the episode's end."""
    if count is None:
        return mask
    numbers = itertools.accumulate(int(now > before) for before, now in itertools.pairwise([0, *mask]))
    return [trained if number <= count else 0 for trained, number in zip(mask, numbers, strict=True)]
