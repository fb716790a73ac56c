"""OpenAI's Responses API, on which reasoning models can call tools and tools can return images."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, ClassVar

from toolshed.agent.hermes import read_call
from toolshed.agent.messages import Finish, Message, Native, Usage
from toolshed.agent.providers.api import ApiProvider, Json, sendable_arguments, system_text, without_none
from toolshed.agent.providers.base import OnText
from toolshed.agent.providers.streaming import join_responses
from toolshed.sdk.spec import Schema


class OpenAIProvider(ApiProvider):
    """The server stores nothing: each request carries the conversation, with its encrypted reasoning."""

    name = "openai"
    sdk, client_class = "openai", "AsyncOpenAI"
    defaults: ClassVar[Mapping[str, Any]] = {
        "model": "gpt-5.5",
        "api_key_env": "OPENAI_API_KEY",
        "options": {"max_tokens": 16384},
    }
    max_image_chars = 20_000_000
    url_variable = "OPENAI_BASE_URL"
    streams = True

    def endpoint(self, client: Any) -> Callable[..., Any]:
        return client.responses.create  # type: ignore[no-any-return]

    async def join(self, events: AsyncIterator[Json], on_text: OnText) -> Json:
        return await join_responses(events, on_text)

    def request(self, messages: Sequence[Message], tools: Sequence[Schema], options: Json) -> Json:
        # Programs written for Chat Completions, or for several providers, use these names.
        for other in ("seed", "thinking_mode"):
            options.pop(other, None)
        limit = options.pop("max_completion_tokens", options.pop("max_tokens", None))
        if effort := options.pop("reasoning_effort", None):
            options["reasoning"] = {**options.get("reasoning", {}), "effort": effort}
        request = {
            "model": self.model,
            "instructions": system_text(messages) or None,
            "input": [item for message in messages for item in self._items(message)],
            # Strict mode, the default here, would make every optional argument required.
            "tools": [{"type": "function", **tool["function"], "strict": False} for tool in tools] or None,
            "max_output_tokens": limit,
            "store": False,
        }
        return without_none(request) | options

    def read(self, reply: Json, request: Json) -> Message:
        if error := reply.get("error"):
            status = {"server_error": 500, "rate_limit_exceeded": 429}.get(error["code"], 400)
            raise self.refused(f"openai failed with {error['code']}: {error['message']}", status)
        items = [without_none(item) for item in reply["output"]]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        thoughts = [part for item in items if item["type"] == "reasoning" for part in item.get("summary", ())]
        reason = (reply.get("incomplete_details") or {}).get("reason")
        finish: Finish = "length" if reply.get("status") == "incomplete" else "stop"
        if reason == "content_filter" or any(part["type"] == "refusal" for part in parts):
            finish = "refusal"
        usage = reply.get("usage") or {}
        # Reasoning can go back only with its encrypted content, and with the item that followed it.
        whole = finish == "stop" and items and items[-1]["type"] != "reasoning"
        whole = whole and all(item.get("encrypted_content") for item in items if item["type"] == "reasoning")
        return Message(
            "assistant",
            "\n".join(part.get("text") or part.get("refusal") or "" for part in parts),
            tool_calls=[
                read_call(item.get("name"), item.get("arguments"), item.get("call_id", ""))
                for item in items
                if item["type"] == "function_call"
            ],
            reasoning="\n\n".join(part["text"] for part in thoughts),
            finish=finish,
            usage=Usage(
                usage.get("input_tokens") or 0,
                usage.get("output_tokens") or 0,
                (usage.get("input_tokens_details") or {}).get("cached_tokens") or 0,
                (usage.get("output_tokens_details") or {}).get("reasoning_tokens") or 0,
            ),
            native=Native("responses", items) if whole else None,
        )

    def _items(self, message: Message) -> list[Json]:
        if message.role == "system":
            return []
        if message.role == "assistant":
            return self._turn(message)
        content = [
            {"type": "input_text", "text": part}
            if isinstance(part, str)
            else {"type": "input_image", "image_url": self.data_url(message, part), "detail": "auto"}
            for part in message.parts()
        ]
        if message.call is None:
            return [{"role": "user", "content": content or ""}]
        output = content if message.images else message.text
        return [{"type": "function_call_output", "call_id": message.call.id, "output": output}]

    def _turn(self, message: Message) -> list[Json]:
        calls = [
            {
                "type": "function_call",
                "call_id": call.id,
                "name": self.wire_name(call.name),
                "arguments": json.dumps(sendable_arguments(call)),
            }
            for call in message.tool_calls
        ]
        if message.native and message.native.api == "responses":
            # A made-up name may be one that the API returns but does not accept.
            names = {call["call_id"]: {"name": call["name"]} for call in calls}
            return [item | names.get(item.get("call_id"), {}) for item in message.native.content]
        return [{"role": "assistant", "content": message.text}] * bool(message.text) + calls
