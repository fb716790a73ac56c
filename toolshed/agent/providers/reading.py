"""From what a model wrote to the turn that is acted on. Providers and trainers share it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from toolshed.agent import hermes
from toolshed.agent.messages import Message, ToolCall
from toolshed.sdk.names import underscored
from toolshed.sdk.spec import Schema

_IN_THINKING = "Not run: the call was written while thinking. End the thinking, then write the call."


def read_turn(
    turn: Message,
    earlier: Sequence[Message],
    tools: Sequence[Schema],
    stop: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> Message:
    """A copy of the turn, cut after its first stop string, with its calls read, named and numbered.

    Args:
        turn: As the model wrote it. Its `tool_calls` are those that a server has already parsed.
        earlier: The conversation before it, whose calls' ids are taken.
        tools: The functions on offer.
        stop: Strings that end a turn, unless they stand in thinking or in a call.
        aliases: The real name of each function that the model knows under another one.
    """
    turn = dataclasses.replace(turn, raw=turn.raw or turn.text)
    if turn.native and turn.native.api == "hermes":  # a provider that wraps another hands on a parsed turn
        turn.text, turn.tool_calls = str(turn.native.content), []
    names = {underscored(tool["function"]["name"]): tool["function"]["name"] for tool in tools}
    names |= {name: name for name in names.values()} | dict(aliases or {})
    by_name = {tool["function"]["name"]: tool["function"] for tool in tools}
    known = [{"function": by_name[name] | {"name": alias}} for alias, name in names.items()]

    if (end := hermes.stop_position(turn.text, stop, known)) is not None:
        if turn.tool_calls or turn.text[end:].strip():  # a server's calls come after the text
            turn.tool_calls, turn.native = [], None
        turn.text, turn.finish = turn.text[:end], "stop" if turn.finish == "length" else turn.finish
    if turn.tool_calls:
        if turn.native and turn.native.api == "chat":
            turn.tool_calls = _without_drafts(turn, known)
    elif tools and (parsed := hermes.parse(turn.text, known)).tool_calls:
        turn.text, turn.tool_calls, turn.native = parsed.text, parsed.tool_calls, parsed.native
    elif tools and not turn.text.strip() and (calls := _calls_in_reasoning(turn.reasoning, known)):
        turn.tool_calls, turn.native = calls, None

    taken = {call.id for message in earlier for call in message.tool_calls}
    numbered = []
    for call in turn.tool_calls:
        call_id, number = call.id, len(taken)
        while not call_id or call_id in taken:  # some servers send no id, or one id every time
            call_id = f"call_{(number := number + 1)}"
        if call.id and call_id != call.id:
            turn.native = None
        taken.add(call_id)
        numbered.append(dataclasses.replace(call, id=call_id, name=names.get(call.name, call.name)))
    turn.tool_calls = numbered
    return turn


def _calls_in_reasoning(reasoning: str, tools: Sequence[Schema]) -> list[ToolCall]:
    """A server's reasoning parser takes the whole turn for thinking when the model never closes the tag.

    Calls at its very end are run. If there are only earlier ones, the model is asked to say what it meant.
    """
    layout = hermes.scan(f"<think>{reasoning}", tools)
    made = [call for block in layout.blocks for call in block.calls]
    drafts = [call for block in layout.drafts for call in block.calls if not call.problem]
    return made[: hermes.MAX_CALLS] or [dataclasses.replace(c, problem=_IN_THINKING) for c in drafts[-1:]]


def _without_drafts(turn: Message, tools: Sequence[Schema]) -> list[ToolCall]:
    """A server's call parser knows nothing of thinking, and also extracts the calls drafted there."""
    calls, layout = turn.tool_calls, hermes.scan(turn.text, tools)
    if layout.ends_in_thought and not layout.blocks:
        # The server has dropped the text from the first call on, so drafts and real calls look the same.
        return [dataclasses.replace(call, problem=_IN_THINKING) for call in calls]
    thought = hermes.scan(f"<think>{turn.reasoning}</think>", tools)
    drafts = [call for block in (*thought.drafts, *layout.drafts) for call in block.calls if not call.problem]
    leading = [(call.name, call.arguments) for call in calls[: len(drafts)]]
    starts_with_drafts = leading == [(call.name, call.arguments) for call in drafts]
    # A model that drafts a call and then makes it has no more calls than drafts, and gives no answer.
    went_on = len(calls) > len(drafts) or "<answer>" in turn.text.rpartition("</think>")[2]
    return calls[len(drafts) :] if starts_with_drafts and went_on else calls
