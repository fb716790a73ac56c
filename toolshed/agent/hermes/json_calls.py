"""Calls written as JSON: `{"name": ..., "arguments": {...}}`."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

from toolshed._util.documents import lenient_json, unfenced
from toolshed.agent.messages import ToolCall

MAX_DEPTH = 32
#: Single quotes, comments and trailing commas are read in a text of up to this length. json5 is slow.
MAX_LENIENT_CHARS = 4096

_SEPARATOR = re.compile(r"[\s,]*(?:```(?:json)?\s*)?")
_NAME = re.compile(r"""(?:["']name["']\s*:\s*["']|<function=)([\w.-]{1,200})["'>]""")
_DECODER = json.JSONDecoder(strict=False)  # models put raw line breaks in strings of code
_FORM = 'Write {"name": "...", "arguments": {...}} as JSON, with double quotes, between <tool_call> tags.'


def read_call(name: Any, arguments: Any, call_id: str = "") -> ToolCall:
    """A call from whatever a model or server gave as its name and arguments."""
    if isinstance(arguments, str):
        values, end = strict_values(arguments, 0)
        if end < len(arguments):
            values = lenient_values(arguments) or [arguments]
        if len(values) <= 1:
            arguments = values[0] if values else None
    if not isinstance(name, str) or not name:
        return ToolCall("", {}, call_id, f"The call names no function. {_FORM}")
    if _too_deep(arguments):
        return ToolCall(name, {}, call_id, f"Arguments may be nested at most {MAX_DEPTH} deep.")
    if arguments in (None, "", []):
        arguments = {}
    return ToolCall(name, arguments if isinstance(arguments, dict | str) else json.dumps(arguments), call_id)


def strict_values(text: str, position: int) -> tuple[list[Any], int]:
    """The JSON objects that follow one another from `position`, and where they end."""
    values: list[Any] = []
    while True:
        separator = _SEPARATOR.match(text, position)
        position = separator.end() if separator else position
        if not text.startswith(("{", "[", "null"), position):
            return values, position
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError):
            return values, position
        values += _unlisted(value)


def lenient_values(text: str) -> list[Any]:
    """The object, or list of calls, that the whole text is in JSON5. Empty if it is neither."""
    text = unfenced(text).strip().removesuffix("```")
    if len(text) <= MAX_LENIENT_CHARS and text.startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return _unlisted(lenient_json(text))
    return []


def as_call(value: Any) -> ToolCall:
    fields = value if isinstance(value, dict) else {}
    if isinstance(fields.get("function"), dict):
        fields = fields["function"]
    arguments = next((fields[key] for key in ("arguments", "parameters", "args") if key in fields), None)
    return read_call(fields.get("name"), arguments)


def unreadable_call(body: str) -> ToolCall:
    name = _NAME.search(body[:1000])
    return ToolCall(name[1] if name else "", body, problem=f"The call is not valid JSON. {_FORM}")


def _unlisted(value: Any) -> list[Any]:
    listed = isinstance(value, list) and value and all(isinstance(v, dict) and "name" in v for v in value)
    return list(value) if listed else [value]


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        groups = [item for item in level if isinstance(item, dict | list)]
        if not groups:
            return False
        level = [item for group in groups for item in (group.values() if isinstance(group, dict) else group)]
    return True
