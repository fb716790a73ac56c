"""A message as JSON: the one form in which saved chats and run records hold it.

Every later release must read these, so the keys are spelled out here and not taken from the classes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, get_args

from PIL.Image import Image

from toolshed._util.files import plain
from toolshed.agent.messages import Message, Role, ToolCall
from toolshed.tool_result import CallInfo

Entry = dict[str, Any]


def store_message(message: Message, store_image: Callable[[Image], Any]) -> Entry:
    """`store_image` keeps an image somewhere, and returns what stands for it in the entry."""
    entry: Entry = {"role": message.role, "text": message.text}
    entry["images"] = list(map(store_image, message.images))
    if message.role == "assistant":
        entry |= {"reasoning": message.reasoning, "calls": list(map(_store_call, message.tool_calls))}
    if message.raw not in ("", message.text):
        entry["raw"] = message.raw
    if message.call is not None:
        entry |= {"call": _store_call(message.call), "outcome": message.outcome}
        entry["variables"] = list(message.variables)
    if message.info is not None:
        entry["served"] = {key: getattr(message.info, key) for key in ("queue_s", "run_s", "source")}
        if traceback := getattr(message.info, "traceback", ""):
            entry["served"]["traceback"] = traceback
    return entry


def load_message(entry: Mapping[str, Any], load_image: Callable[[Any], Image]) -> Message:
    if entry["role"] not in get_args(Role):
        raise ValueError("a message has an unknown role")
    message = Message(entry["role"], entry["text"], list(map(load_image, entry.get("images", ()))))
    if message.role == "assistant":
        message.reasoning, message.raw = str(entry.get("reasoning", "")), str(entry.get("raw", ""))
        message.tool_calls = list(map(_load_call, entry["calls"]))
    if message.role == "tool" and entry["call"] is not None:
        message.call, message.outcome = _load_call(entry["call"]), entry["outcome"]
        message.variables = tuple(entry.get("variables", ()))
    if served := entry.get("served"):
        message.info = CallInfo(**{key: served[key] for key in CallInfo.__slots__ if key in served})
    return message


def _store_call(call: ToolCall) -> Entry:
    return {"id": call.id, "name": call.name, "arguments": plain(call.arguments)}


def _load_call(entry: Mapping[str, Any]) -> ToolCall:
    return ToolCall(str(entry["name"]), entry["arguments"], str(entry.get("id", "")))
