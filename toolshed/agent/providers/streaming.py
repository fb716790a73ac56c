"""Streamed replies: each piece is handed on as it comes, and the pieces are joined into the usual reply.

Each function takes one API's events and returns what that API would have answered without streaming.
"""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from typing import Any

from toolshed.agent.providers.base import OnText, TextKind

Json = dict[str, Any]

_CHAT_TEXTS: dict[str, TextKind] = {
    "content": "text",
    "refusal": "text",
    "reasoning_content": "reasoning",
    "reasoning": "reasoning",
}
_RESPONSES_TEXTS: dict[str, TextKind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "reasoning",
}


class BrokenStream(Exception):
    """The stream reported an error, which is the message, or it ended before the reply was whole."""

    def __init__(self, message: str = "the stream ended before the reply did") -> None:
        super().__init__(message)


async def join_chat(chunks: AsyncIterator[Json], on_text: OnText) -> Json:
    said: Json = {}
    calls: list[Json] = []
    by_index: dict[object, Json] = {}
    reason = usage = None
    async for chunk in chunks:
        usage = chunk.get("usage") or usage
        for choice in chunk.get("choices") or ():
            if choice.get("index"):  # only the first choice is read
                continue
            reason, delta = choice.get("finish_reason") or reason, choice.get("delta") or {}
            pieces = {key: delta[key] for key in _CHAT_TEXTS if delta.get(key)}
            said |= {key: said.get(key, "") + piece for key, piece in pieces.items()}
            # Some servers send a thought under both of its names.
            for kind, piece in {_CHAT_TEXTS[key]: piece for key, piece in pieces.items()}.items():
                on_text(piece, kind)
            for part in delta.get("tool_calls") or ():
                call, function = by_index.get(part.get("index")), part.get("function") or {}
                # A gateway may number every call 0. A new name with a new id is then the next call.
                if call is None or (function.get("name") and part.get("id") not in (None, "", call["id"])):
                    call = {"id": part.get("id"), "function": {"name": "", "arguments": ""}}
                    by_index[part.get("index")] = call
                    calls.append(call)
                call["function"]["name"] = function.get("name") or call["function"]["name"]
                call["function"]["arguments"] += function.get("arguments") or ""
    if reason is None:
        raise BrokenStream
    return {"choices": [{"message": said | {"tool_calls": calls}, "finish_reason": reason}], "usage": usage}


async def join_responses(events: AsyncIterator[Json], on_text: OnText) -> Json:
    async for event in events:
        if event["type"] in _RESPONSES_TEXTS:
            on_text(event["delta"], _RESPONSES_TEXTS[event["type"]])
        elif event["type"] in ("response.completed", "response.incomplete", "response.failed"):
            return dict(event["response"])
        elif event["type"] == "error":
            raise BrokenStream(f"{event.get('code')}: {event.get('message')}")
    raise BrokenStream


async def join_messages(events: AsyncIterator[Json], on_text: OnText) -> Json:
    reply: Json = {}
    blocks: dict[int, Json] = {}
    inputs: dict[int, str] = {}
    async for event in events:
        delta = event.get("delta") or {}
        if event["type"] == "message_start":
            reply = event["message"]
        elif event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            for key in delta.keys() & {"text", "thinking", "signature"}:
                block[key] = (block.get(key) or "") + delta[key]
                if key != "signature":
                    on_text(delta[key], "text" if key == "text" else "reasoning")
            if delta.get("partial_json"):
                inputs[event["index"]] = inputs.get(event["index"], "") + delta["partial_json"]
        elif event["type"] == "message_delta":
            counts = {key: count for key, count in (event.get("usage") or {}).items() if count is not None}
            reply |= delta | {"usage": (reply.get("usage") or {}) | counts}
    if not reply.get("stop_reason"):
        raise BrokenStream
    for index, text in inputs.items():
        try:
            blocks[index]["input"] = json.loads(text)
        except ValueError:
            if reply["stop_reason"] == "tool_use":  # otherwise the turn was cut off, and no call is run
                raise BrokenStream(f"a call's arguments are not JSON: {text[:200]}") from None
    return reply | {"content": list(blocks.values())}
