"""A processor through which TRL's tool loop writes and reads the same text as evaluation.

Left alone, TRL has the chat template render schemas and replies, which Qwen2.5-VL's does not do, and it
parses calls more strictly than `hermes` does. So the model's whole turn is handed over as one call.
"""

from __future__ import annotations

import copy
from collections.abc import Container, Sequence
from typing import Any

from toolshed.agent import hermes
from toolshed.errors import ConfigError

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


def adapted(processor: Any, functions: Container[str], method: str) -> Any:
    """A copy of the processor, to which each turn that calls `functions` is a call of `method(text)`."""
    if not hasattr(processor, "tokenizer") or not isinstance(processor.chat_template, str):
        raise ConfigError("Give the processor of an image-text model that has a chat template.")
    processor = copy.deepcopy(processor)
    processor.chat_template = _PREAMBLE + processor.chat_template.removeprefix(_PREAMBLE)
    tokenizer = processor.tokenizer
    tokenizer.padding_side = "left"
    special = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}

    def parse_response(ids: Sequence[int], **_: Any) -> dict[str, Any]:
        text = tokenizer.decode(ids, skip_special_tokens=True).strip()
        turn = {"role": "assistant", "content": text, "cut_off": ids[-1] not in special}
        if not turn["cut_off"] and hermes.parse(text, functions).tool_calls:
            function = {"name": method, "arguments": {"text": text}}
            turn["tool_calls"] = [{"type": "function", "function": function}]
        return turn

    tokenizer.parse_response = parse_response
    if getattr(tokenizer, "response_template", None) is None:  # without one, TRL parses nothing
        tokenizer.response_template = {"start_anchor": "assistant\n", "fields": {"content": {}}}
    return processor
