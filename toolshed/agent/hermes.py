"""Tool calls as text, in the Hermes layout that Qwen models are trained on.

Pure functions, so that SFT data, RL rollouts and evaluation render the same prompt. Parsing never
raises, and its time grows linearly with the text.
"""

from __future__ import annotations

import json
import re
from collections.abc import Container, Sequence
from typing import Any

from PIL.Image import Image

from toolshed.agent.messages import Message, Native, Role, ToolCall, valid_text
from toolshed.errors import ConfigError
from toolshed.images import to_rgb
from toolshed.sdk.spec import Schema

TOOLS_PROMPT = """# Tools

These functions are available, one JSON schema a line:
<tools>
{tools}
</tools>

Write each call as a JSON object between <tool_call> tags:
<tool_call>
{"name": <function name>, "arguments": <JSON object>}
</tool_call>"""

MAX_CALLS = 128
MAX_DEPTH = 32

Turn = tuple[Role, list[str | Image]]

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_FILLER = re.compile(r"[\s,]*(?:```(?:json)?\s*)?")
_ANY_TAG = re.compile(r"</?tool_call>|\Z")
_NAME = re.compile(r"""["']name["']\s*:\s*["']([\w.-]{1,200})["']""")
_DECODER = json.JSONDecoder(strict=False)  # models put raw line breaks in strings of code
_FORM = 'Write {"name": "...", "arguments": {...}} as JSON, with double quotes, between <tool_call> tags.'


def checked_template(template: str) -> str:
    if "{tools}" not in template:
        raise ConfigError("tools_prompt must contain {tools}, which marks where the schemas go.")
    return template


def render_system(text: str, schemas: Sequence[Schema], template: str = TOOLS_PROMPT) -> str:
    """The system text, followed by the template with the schemas in place of `{tools}`."""
    if not schemas:
        return text
    block = template.replace("{tools}", "\n".join(json.dumps(s, ensure_ascii=False) for s in schemas))
    return f"{text}\n\n{block}" if text else block


def render_assistant(message: Message) -> str:
    """A turn's text and calls; exactly as the model wrote them, if it wrote this layout."""
    if message.native and message.native.api == "hermes":
        return str(message.native.content)
    calls = [
        f'{_OPEN}\n{{"name": {json.dumps(call.name)}, "arguments": {call.arguments_text}}}\n{_CLOSE}'
        for call in message.tool_calls
    ]
    return "\n".join(filter(None, [message.text, *calls]))


def render(
    messages: Sequence[Message], schemas: Sequence[Schema], template: str = TOOLS_PROMPT
) -> list[Turn]:
    """A system turn, then user and assistant turns in alternation. Replies become one user turn."""
    system = "\n\n".join(message.text for message in messages if message.role == "system")
    system = render_system(system, schemas, template)
    turns: list[Turn] = [("system", [system])] if system else []
    for message in messages:
        role: Role = "user"
        parts = message.parts()
        if message.role == "system":
            continue
        if message.role == "assistant":
            role, parts = "assistant", [render_assistant(message)]
        elif message.role == "tool":
            parts = ["<tool_response>\n", *parts, "\n</tool_response>"]
        if turns and turns[-1][0] == role:
            parts = ["\n", *parts]
        else:
            turns.append((role, []))
        merged = turns[-1][1]
        for part in parts:
            if merged and isinstance(part, str) and isinstance(merged[-1], str):
                merged[-1] += part
            else:
                merged.append(part)
    return turns


def to_chat(turns: Sequence[Turn], image_token: str) -> list[dict[str, Any]]:
    """Turns as a transformers processor takes them.

    Args:
        image_token: The processor's. In text it would pass for a missing image, so there it is broken up.
    """

    def content(part: str | Image) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part.replace(image_token, f"{image_token[0]} {image_token[1:]}")}
        return {"type": "image", "image": to_rgb(part)}

    return [{"role": role, "content": [content(part) for part in parts]} for role, parts in turns]


def parse(text: str, names: Container[str] = ()) -> Message:
    """An assistant's turn from its text. A call that cannot be read is kept, with its `problem`.

    Args:
        text: What the model wrote. A closing tag may be missing.
        names: Functions whose call counts without any tags, when it is the whole text.
    """
    prose, calls = _split(text) if _OPEN in text else _untagged(text, names)
    native = Native("hermes", valid_text(text))
    return Message("assistant", prose.strip() if calls else text, tool_calls=calls, native=native)


def read_call(name: Any, arguments: Any, call_id: str = "") -> ToolCall:
    """A call from whatever a model or server gave as its name and arguments."""
    if isinstance(arguments, str):
        values, end = _values(arguments, 0)
        if end == len(arguments) and len(values) <= 1:
            arguments = values[0] if values else None
    if not isinstance(name, str) or not name:
        return ToolCall("", {}, call_id, f"The call names no function. {_FORM}")
    if _too_deep(arguments):
        return ToolCall(name, {}, call_id, f"Arguments may be nested at most {MAX_DEPTH} deep.")
    if arguments in (None, "", []):
        arguments = {}
    return ToolCall(name, arguments if isinstance(arguments, dict | str) else json.dumps(arguments), call_id)


def _split(text: str) -> tuple[str, list[ToolCall]]:
    prose: list[str] = []
    calls: list[ToolCall] = []
    position = 0
    thought_ends = text.find("</think>")
    for _ in range(MAX_CALLS):
        if (start := text.find(_OPEN, position)) < 0:
            break
        body = start + len(_OPEN)
        values, end = _values(text, body)
        if not values and start < thought_ends:  # the model only thinks about the tag
            prose.append(text[position:body])
            position = body
            continue
        prose.append(text[position:start])
        calls += [_call(value) for value in values]
        if not values or text.startswith(("{", "["), end):
            tag = _ANY_TAG.search(text, end)
            stop = tag.start() if tag else len(text)
            calls.append(_unreadable(text[end:stop].strip()))
            end = stop
        position = end + len(_CLOSE) if text.startswith(_CLOSE, end) else end
    rest = text[position:]
    if _OPEN in rest or len(calls) > MAX_CALLS:
        excess = ToolCall("", problem=f"A turn may hold at most {MAX_CALLS} calls; the rest were not read.")
        return "".join(prose), [*calls[:MAX_CALLS], excess]
    return "".join(prose) + rest, calls


def _untagged(text: str, names: Container[str]) -> tuple[str, list[ToolCall]]:
    values, end = _values(text, 0)
    calls = [_call(value) for value in values]
    whole = end == len(text) and 0 < len(calls) <= MAX_CALLS
    if whole and all(call.name in names for call in calls) and all("arguments" in v for v in values):
        return "", calls
    return text, []


def _values(text: str, position: int) -> tuple[list[Any], int]:
    """The JSON objects that follow one another from `position`, and where they end."""
    values: list[Any] = []
    while True:
        filler = _FILLER.match(text, position)
        position = filler.end() if filler else position
        if not text.startswith(("{", "[", "null"), position):
            return values, position
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError):
            return values, position
        listed = isinstance(value, list) and value and all(_is_call(item) for item in value)
        values += value if listed else [value]


def _is_call(value: Any) -> bool:
    return isinstance(value, dict) and "name" in value


def _call(value: Any) -> ToolCall:
    fields = value if isinstance(value, dict) else {}
    if isinstance(fields.get("function"), dict):
        fields = fields["function"]
    arguments = next((fields[key] for key in ("arguments", "parameters", "args") if key in fields), None)
    return read_call(fields.get("name"), arguments)


def _unreadable(body: str) -> ToolCall:
    name = _NAME.search(body[:1000])
    return ToolCall(name[1] if name else "", body, problem=f"The call is not valid JSON. {_FORM}")


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        groups = [item for item in level if isinstance(item, dict | list)]
        if not groups:
            return False
        level = [item for group in groups for item in (group.values() if isinstance(group, dict) else group)]
    return True
