"""A conversation as text, with tools and calls in the Hermes layout that Qwen models are trained on."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from PIL.Image import Image

from toolshed.agent.messages import Message, Role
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

#: One message of a chat template: its role, and its text and images in reading order.
ChatMessage = tuple[Role, list[str | Image]]

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"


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
) -> list[ChatMessage]:
    """A system turn, then user and assistant turns in alternation. Replies become one user turn."""
    system = "\n\n".join(message.text for message in messages if message.role == "system")
    system = render_system(system, schemas, template)
    turns: list[ChatMessage] = [("system", [system])] if system else []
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


def to_chat(turns: Sequence[ChatMessage], image_token: str) -> list[dict[str, Any]]:
    """Turns as a transformers processor takes them.

    Args:
        image_token: The processor's. In text it would pass for a missing image, so there it is broken up.
    """

    def content(part: str | Image) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part.replace(image_token, f"{image_token[0]} {image_token[1:]}")}
        return {"type": "image", "image": to_rgb(part)}

    return [{"role": role, "content": [content(part) for part in parts]} for role, parts in turns]
