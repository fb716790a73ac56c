"""Code as the action: a turn ends in one fenced cell of Python, which the persistent code executor runs.

Inside the loop and in records, a cell is a call of `code_executor.exec` and its output is that call's
reply. Only the model sees them differently: as its own text, and as a user's message.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from toolshed.agent import hermes
from toolshed.agent.messages import Message, ToolCall
from toolshed.errors import ConfigError
from toolshed.prompts.cells import cells_prompt
from toolshed.prompts.variables import keeps_variables
from toolshed.sdk.spec import Schema

FUNCTION = "code_executor.exec"

_ID_PREFIX = "cell_"
_OPENING = re.compile(r"(?<!`)(`{3,})[ \t]*(?:python3?|py)[ \t]*\r?\n", re.IGNORECASE)
_ANSWER = re.compile(r"<answer>.*?</answer>", re.DOTALL)


class Cell(NamedTuple):
    """A cell's code, and where it stands in a turn's text, with its fences."""

    code: str
    start: int
    end: int
    is_closed: bool


def check_offered(schemas: Sequence[Schema]) -> None:
    if not keeps_variables(schemas):
        raise ConfigError(
            f"interface=code runs the model's cells with {FUNCTION}, which must keep its variables. Give "
            "the tool set a code_executor with args.persistent=true, as tools=cpu_cells has, and include "
            f"{FUNCTION} in any list of functions."
        )


def find_cell(text: str) -> Cell | None:
    """The first Python block outside the model's thinking. Its closing fence may be missing."""
    layout, position = hermes.scan(text), 0
    thoughts, length = layout.thoughts[::-1], len(text.rstrip())
    while opening := _OPENING.search(text, position):
        while thoughts and thoughts[-1][1] <= opening.start():
            thoughts.pop()
        is_draft = bool(thoughts) and thoughts[-1][0] <= opening.start()
        if is_draft and not (layout.ends_in_thought and len(thoughts) == 1):
            position = thoughts[-1][1]
            continue
        fence = f"(?<!`){opening[1]}`*+"  # it starts a line or ends one
        closing = re.compile(rf"^{fence}(?!\w)|{fence}(?=[ \t]*\r?$)", re.M).search(text, opening.end())
        code_end, position = closing.span() if closing else (len(text), len(text))
        # A model that ends its turn with a cell means it, although it forgot to close its thinking.
        if not is_draft or (closing and position >= length):
            return Cell(text[opening.end() : code_end].rstrip(), opening.start(), position, bool(closing))
    return None


def end_of_turn(text: str, stop: Sequence[str]) -> int | None:
    """Where the first cell, or a stop string before it, ends. What follows would be made-up output."""
    cell, stopped = find_cell(text), hermes.stop_position(text, stop)
    if cell is None or (stopped is not None and stopped <= cell.start):
        return stopped
    return cell.end if cell.is_closed else None


def read_turn(turn: Message, earlier: Sequence[Message], stop: Sequence[str]) -> Message:
    """A copy of the turn, cut at its end, with its cell as its one call. The cell stays in the text."""
    turn = dataclasses.replace(turn, raw=turn.raw or turn.text, tool_calls=[])
    if (end := end_of_turn(turn.text, stop)) is not None:
        if turn.text[end:].strip():
            turn.native = None
        turn.text, turn.finish = turn.text[:end], "stop" if turn.finish == "length" else turn.finish
    if cell := find_cell(turn.text):
        number = 1 + sum(len(message.tool_calls) for message in earlier)
        turn.tool_calls = [ToolCall(FUNCTION, {"code": cell.code}, f"{_ID_PREFIX}{number}")]
    return turn


def is_cell(name: str, call_id: str) -> bool:
    """Whether a call was read from a cell, and not written as JSON."""
    return name == FUNCTION and call_id.startswith(_ID_PREFIX)


def answer_in(reply: str) -> str | None:
    """The answer, with its tags, if the cell called `final_answer`. No other reply begins with the tag."""
    found = _ANSWER.match(reply)
    return found[0] if found else None


def as_shown(messages: Sequence[Message], schemas: Sequence[Schema]) -> list[Message]:
    """Plain messages, without calls. With `schemas`, the system message gains the instructions."""
    shown = [_plain(message) for message in messages]
    if not schemas:
        return shown
    system = [message.text for message in shown if message.role == "system"]
    others = [message for message in shown if message.role != "system"]
    return [Message("system", "\n\n".join(filter(None, [*system, cells_prompt(schemas)]))), *others]


def _plain(message: Message) -> Message:
    if message.role == "tool":
        # The marks put the images after the text. One that the code printed must not take an image's place.
        text = message.text.replace("<image>", "< image>")
        plain = Message("user", f"<output>\n{text}{'<image>' * len(message.images)}\n</output>")
        plain.images = message.images
    elif any(is_cell(call.name, call.id) for call in message.tool_calls):
        plain = dataclasses.replace(message, tool_calls=[])
    elif message.tool_calls:  # from a conversation that began with JSON calls
        plain = Message("assistant", hermes.render_assistant(message))
    else:
        return message
    plain.encoded = message.encoded
    return plain
