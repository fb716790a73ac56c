"""Finding the thinking, the calls and the stop strings in a model's text.

Parsing never raises, and its time grows linearly with the text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toolshed.agent.hermes import json_calls
from toolshed.agent.hermes.xml_calls import read_xml_call
from toolshed.agent.messages import Message, Native, ToolCall, valid_text
from toolshed.sdk.names import underscored
from toolshed.sdk.spec import Schema

MAX_CALLS = 128

#: OpenAI function schemas, or only the functions' names.
Tools = Iterable[Schema | str]

_CLOSE = "</tool_call>"
_OPENING = re.compile(r"</?think>|<tool_call>|<function=([^<>\n]{1,200})>")
_END_OF_BROKEN_CALL = re.compile(r"</?tool_call>|</think>|\Z")
_EXCESS = ToolCall("", problem=f"A turn may hold at most {MAX_CALLS} calls; the rest were not read.")


class Block(NamedTuple):
    """A `<tool_call>` block, and its place in the text."""

    start: int
    end: int
    calls: list[ToolCall]


@dataclass
class Layout:
    """The parts of a model's text.

    Attributes:
        blocks: The calls that the model makes.
        drafts: The calls that it only wrote down while thinking.
        thoughts: Where each stretch of thinking starts and ends.
        ends_in_thought: Whether the last `<think>` was never closed.
    """

    blocks: list[Block] = field(default_factory=list)
    drafts: list[Block] = field(default_factory=list)
    thoughts: list[tuple[int, int]] = field(default_factory=list)
    ends_in_thought: bool = False


def parse(text: str, tools: Tools = ()) -> Message:
    """An assistant's turn from its text. A call that cannot be read is kept, with its `problem`.

    Args:
        text: What the model wrote. A closing tag may be missing.
        tools: They give XML arguments their types. A call of one of them also counts without any tags,
            when it is the whole text.
    """
    tools = list(tools)
    blocks = scan(text, tools).blocks or _untagged(text, _functions(tools))
    calls = [call for block in blocks for call in block.calls]
    if len(calls) > MAX_CALLS:
        calls = [*calls[:MAX_CALLS], _EXCESS]
    starts, ends = [block.start for block in blocks], [block.end for block in blocks]
    prose = "".join(text[end:start] for end, start in zip([0, *ends], [*starts, len(text)], strict=True))
    native = Native("hermes", valid_text(text))
    return Message("assistant", prose.strip() if calls else text, tool_calls=calls, native=native)


def cut_at_stop(text: str, stops: Sequence[str], tools: Tools = ()) -> str:
    """The text up to and including its first stop string, not counting those in thinking or in a call."""
    return text[: stop_position(text, stops, tools)]


def stop_position(text: str, stops: Sequence[str], tools: Tools = ()) -> int | None:
    """Where the first stop string that counts ends, if there is one."""
    stops = [stop for stop in ([stops] if isinstance(stops, str) else stops) if stop and stop in text]
    if not stops:
        return None
    layout, position = scan(text, tools), 0
    pattern = re.compile("|".join(map(re.escape, stops)))
    skipped = sorted([*layout.thoughts, *((block.start, block.end) for block in layout.blocks)])
    for start, end in [*skipped, (len(text), len(text))]:
        if found := pattern.search(text, position, start):
            return found.end()
        position = max(position, end)
    return None


def scan(text: str, tools: Tools = ()) -> Layout:
    """Tell thinking from calls. A tag inside a call's argument is only text."""
    reader, layout = _CallReader(text, _functions(tools)), Layout()
    thinking_since: int | None = None
    position = 0

    def end_thought(start: int, end: int) -> None:
        layout.thoughts.append((start, end))
        while layout.blocks and start <= layout.blocks[-1].start < end:
            layout.drafts.append(layout.blocks.pop())

    while tag := _OPENING.search(text, position):
        position = tag.end()
        if tag[0] == "<think>":
            thinking_since = tag.start() if thinking_since is None else thinking_since
        elif tag[0] == "</think>":
            # Some chat templates write the opening tag into the prompt, so the turn starts in thought.
            if thinking_since is not None or not layout.thoughts:
                end_thought(thinking_since or 0, position)
            thinking_since = None
        elif tag[1] is None or tag[1] in reader.functions:  # Qwen3-Coder may leave out <tool_call>
            if len(layout.blocks) + len(layout.drafts) == MAX_CALLS:
                layout.blocks.append(Block(tag.start(), len(text), [_EXCESS]))
                break
            calls, position = reader.read(tag.start() if tag[1] else position)
            layout.blocks.append(Block(tag.start(), position, calls))

    if thinking_since is not None:
        # A model that ends its turn with calls means them, although it forgot to close its thinking.
        final: list[Block] = []
        end = len(text)
        while layout.blocks and not text[layout.blocks[-1].end : end].strip():
            final.insert(0, layout.blocks.pop())
            end = final[0].start
        if any(call.problem for call in (final[-1].calls if final else ())) and "<answer>" in text[end:]:
            layout.blocks, final, end = layout.blocks + final, [], len(text)  # it only named the tag
        end_thought(thinking_since, end)
        layout.blocks += final
        layout.ends_in_thought = True
    layout.drafts.sort(key=lambda block: block.start)
    return layout


class _CallReader:
    def __init__(self, text: str, functions: Mapping[str, Schema]) -> None:
        self.functions = functions
        self._text = text
        self._lenient_chars_left = json_calls.MAX_LENIENT_CHARS  # for the whole turn

    def read(self, position: int) -> tuple[list[ToolCall], int]:
        """The calls of the block whose body starts here, and where the block ends."""
        text, calls = self._text, []
        values, end = json_calls.strict_values(text, position)
        while not values and (found := read_xml_call(text, end, self.functions, self._lenient)):
            calls.append(found[0])
            end = found[1]
        if not (values or calls) or text.startswith(("{", "[", "<function="), end := _skip_space(text, end)):
            tag = _END_OF_BROKEN_CALL.search(text, end)
            stop = tag.start() if tag else len(text)
            body, end = text[end:stop].strip(), stop
            rest = [*map(json_calls.as_call, self._lenient(body))] or [json_calls.unreadable_call(body)]
        else:
            rest = []
        end += len(_CLOSE) if text.startswith(_CLOSE, end) else 0
        return [*map(json_calls.as_call, values), *calls, *rest], end

    def _lenient(self, body: str) -> list[Any]:
        if len(body) > self._lenient_chars_left or not body.startswith(("{", "[")):
            return []
        self._lenient_chars_left -= len(body)
        return json_calls.lenient_values(body)


def _skip_space(text: str, position: int) -> int:
    while text[position : position + 1].isspace():
        position += 1
    return position


def _functions(tools: Tools) -> dict[str, Schema]:
    """The schema of each function's parameters, under both spellings of its name."""
    described: list[Schema] = [
        {"name": tool} if isinstance(tool, str) else tool["function"] for tool in tools
    ]
    return {
        name: function.get("parameters") or {}
        for function in described
        for name in (underscored(function["name"]), function["name"])
    }


def _untagged(text: str, functions: Mapping[str, Schema]) -> list[Block]:
    values, end = json_calls.strict_values(text, 0)
    calls = [json_calls.as_call(value) for value in values]
    whole = end == len(text) and 0 < len(calls) <= MAX_CALLS
    if whole and all(call.name in functions for call in calls) and all("arguments" in v for v in values):
        return [Block(0, len(text), calls)]
    return []
