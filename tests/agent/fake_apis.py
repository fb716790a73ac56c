"""Fakes of three model APIs. Each rejects what the real one documents as invalid, and plays a script.

Field names are checked against the SDKs' own request types.
"""

import base64
import functools
import hashlib
import io
import json
import re
import typing
import uuid
from dataclasses import dataclass, field

from PIL import Image

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Invalid(Exception):
    pass


@dataclass
class Say:
    """One turn of the fake model. A call is (name, arguments)."""

    text: str = ""
    calls: tuple = ()
    finish: str = "stop"  # or length, refusal


@dataclass
class Seen:
    """What a request showed the model."""

    body: dict
    turn: int = 0
    images: list = field(default_factory=list)
    replies: list = field(default_factory=list)
    thoughts: int = 0


def need(condition, message):
    if not condition:
        raise Invalid(message)


@functools.cache
def _hints(kind):
    return typing.get_type_hints(kind, include_extras=True)


def fields(value, kind, extra=()):
    hints = _hints(kind)
    need(isinstance(value, dict), f"expected an object for {kind.__name__}")
    for key in value:
        need(key in hints or key in extra, f"Unknown parameter: '{key}' in {kind.__name__}")
    for key, hint in hints.items():
        need(
            key in value or not str(hint).startswith(("typing.Required", "typing_extensions.Required")),
            f"Missing: '{key}'",
        )


def picture(data, media_type):
    image = Image.open(io.BytesIO(base64.b64decode(data, validate=True)))
    need(Image.MIME[image.format] == media_type, "image does not match the provided media type")
    return image.convert("RGB")


def url_picture(url):
    match = re.fullmatch(r"data:(image/(?:png|jpeg|gif|webp));base64,(.+)", url)
    need(match, "Invalid image URL")
    return picture(match[2], match[1])


def function(name, parameters):
    need(NAME.fullmatch(name), f"Invalid name {name!r}: does not match pattern")
    need(parameters.get("type") == "object", "schema must be of type object")
    for schema in parameters["properties"].values():
        need(schema.get("type") != "array" or "items" in schema, "array schema missing items")


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def read_responses(body):
    from openai.types import responses as types
    from openai.types.responses import response_create_params, response_input_param

    def content(parts):
        for part in [] if isinstance(parts, str) else parts:
            need(part["type"] in ("input_text", "input_image"), f"Invalid value: {part['type']}")
            if part["type"] == "input_image":
                fields(part, types.ResponseInputImageParam)
                seen.images.append(url_picture(part["image_url"]))
        return parts if isinstance(parts, str) else "".join(part.get("text", "") for part in parts)

    fields(body, response_create_params.ResponseCreateParamsNonStreaming)
    need("temperature" not in body, "Unsupported parameter: 'temperature' is not supported with this model.")
    need(body.get("max_output_tokens", 16) >= 16, "max_output_tokens: integer below minimum value")
    for tool in body.get("tools", ()):
        fields(tool, types.FunctionToolParam)
        function(tool["name"], tool["parameters"])
        closed = tool["parameters"].get("additionalProperties") is False
        need(
            closed or not tool["strict"], "'additionalProperties' is required to be supplied and to be false"
        )

    seen, waiting, speaking, reasoned = Seen(body), set(), False, False
    items = body["input"]
    for index, item in enumerate(items):
        kind = item.get("type", "message")
        from_model = kind in ("reasoning", "function_call") or item.get("role") == "assistant"
        seen.turn += from_model and not speaking
        speaking, reasoned = from_model, from_model and (reasoned or kind == "reasoning")
        need(None not in item.values(), "Invalid type: got null")
        need("id" not in item or reasoned, "Item was provided without its required 'reasoning' item")
        if kind == "reasoning":
            fields(item, types.ResponseReasoningItemParam)
            need(
                item.get("encrypted_content"),
                "Item not found. Items are not persisted when `store` is false.",
            )
            following = items[index + 1 : index + 2]
            need(
                following and "id" in following[0],
                "'reasoning' was provided without its required following item",
            )
            seen.thoughts += 1
        elif kind == "function_call":
            fields(item, types.ResponseFunctionToolCallParam)
            need(NAME.fullmatch(item["name"]) and isinstance(item["arguments"], str), "Invalid function call")
            waiting.add(item["call_id"])
        elif kind == "function_call_output":
            fields(item, response_input_param.FunctionCallOutput)
            need(item["call_id"] in waiting, "No tool call found for function call output")
            waiting.remove(item["call_id"])
            seen.replies.append(content(item["output"]))
        elif "id" in item:
            fields(item, types.ResponseOutputMessageParam)
        else:
            fields(item, types.EasyInputMessageParam)
            need(not from_model or isinstance(item["content"], str), "Supported values are: 'output_text'")
            content(item["content"])
    need(not waiting, "No tool output found for function call")
    return seen


def write_responses(say, body):
    summary = [{"type": "summary_text", "text": "Let me see."}]
    output = [
        {
            "type": "reasoning",
            "id": new_id("rs"),
            "summary": summary,
            "encrypted_content": "x",
            "status": None,
        }
    ]
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        part = {"type": "refusal", "refusal": say.text} if say.finish == "refusal" else part
        output += [
            {
                "type": "message",
                "id": new_id("msg"),
                "role": "assistant",
                "status": "completed",
                "content": [part],
            }
        ]
    for name, arguments in say.calls:
        ids = {"id": new_id("fc"), "call_id": new_id("call")}
        output += [{"type": "function_call", "name": name, "arguments": as_text(arguments), **ids}]
    cut = say.finish == "length"
    return {
        "id": new_id("resp"),
        "object": "response",
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "error": None,
        "output": output,
        "usage": {"input_tokens": 100, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 40}},
    }


def read_chat(body, engine=False):
    """`engine`: SGLang or vLLM, which take fields of their own and parse the history's arguments."""
    from openai.types import chat as types
    from openai.types.chat import completion_create_params

    engines_own = ["top_k", "min_p", "repetition_penalty", "generation_config"] * engine
    fields(body, completion_create_params.CompletionCreateParamsNonStreaming, engines_own)
    need(engine or "max_tokens" not in body, "'max_tokens' is not supported with this model")
    need(body.get("tools") != [], "'tools': empty array")
    for tool in body.get("tools", ()):
        fields(tool, types.ChatCompletionFunctionToolParam)
        function(tool["function"]["name"], tool["function"]["parameters"])
    kinds = {
        "system": types.ChatCompletionSystemMessageParam,
        "user": types.ChatCompletionUserMessageParam,
        "assistant": types.ChatCompletionAssistantMessageParam,
        "tool": types.ChatCompletionToolMessageParam,
    }
    seen, waiting = Seen(body), set()
    for index, message in enumerate(body["messages"]):
        role, content = message["role"], message.get("content") or ""
        fields(message, kinds[role], ["reasoning_content"] * engine)
        need(role != "system" or index == 0, "System message must be at the beginning.")
        need(role == "tool" or not waiting, "'tool_calls' must be followed by tool messages")
        for part in [] if isinstance(content, str) else content:
            if part["type"] != "text":
                need(role == "user", "Image URLs are only allowed for messages with role 'user'")
                fields(part, types.ChatCompletionContentPartImageParam)
                seen.images.append(url_picture(part["image_url"]["url"]))
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        if role == "tool":
            need(message["tool_call_id"] in waiting, "'tool' must be a response to a preceding 'tool_calls'")
            waiting.remove(message["tool_call_id"])
            seen.replies.append(text)
        elif role == "user":
            seen.replies += re.findall(r"<tool_response>\n(.*?)\n</tool_response>", text, re.DOTALL)
        elif role == "assistant":
            seen.turn += 1
            need(message.get("tool_calls") != [], "'tool_calls': empty array")
            for call in message.get("tool_calls", ()):
                fields(call, types.ChatCompletionMessageFunctionToolCallParam)
                need(NAME.fullmatch(call["function"]["name"]) and call["id"] not in waiting, "Invalid call")
                need(
                    isinstance(json.loads(call["function"]["arguments"]), dict), "arguments must be a mapping"
                )
                waiting.add(call["id"])
    need(not waiting, "'tool_calls' must be followed by tool messages")
    return seen


def write_chat(say, body):
    message = {"role": "assistant", "content": say.text or None}
    if say.calls and "tools" in body:
        message["tool_calls"] = [
            {"id": "call_0", "type": "function", "function": {"name": name, "arguments": as_text(arguments)}}
            for name, arguments in say.calls
        ]
    elif say.calls:
        calls = [
            f'{{"name": "{name}", "arguments": {as_text(arguments) or "{}"}}}'
            for name, arguments in say.calls
        ]
        message["content"] = say.text + "".join(f"\n<tool_call>\n{call}\n</tool_call>" for call in calls)
    for stop in body.get("stop", ()):
        message["content"] = message["content"] and message["content"].partition(stop)[0]
    reason = "tool_calls" if "tool_calls" in message else "stop"
    reason = {"length": "length", "refusal": "content_filter"}.get(say.finish, reason)
    return {
        "id": new_id("chatcmpl"),
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": 100,
            "completion_tokens": 10,
            "prompt_tokens_details": {"cached_tokens": 40},
        },
    }


def signature(body, upto):
    """Thinking is bound to the system prompt, the tools and all earlier messages."""
    text = json.dumps([body.get("system"), body.get("tools"), body["messages"][:upto]])
    return hashlib.sha256(text.replace(', "cache_control": {"type": "ephemeral"}', "").encode()).hexdigest()


def read_messages(body):
    from anthropic import types

    kinds = {
        "text": types.TextBlockParam,
        "image": types.ImageBlockParam,
        "thinking": types.ThinkingBlockParam,
        "tool_use": types.ToolUseBlockParam,
        "tool_result": types.ToolResultBlockParam,
    }

    def check(block):
        fields(block, kinds[block["type"]])
        need(block["type"] != "text" or block["text"].strip(), "text content blocks must be non-empty")
        if block["type"] == "image":
            need(len(block["source"]["data"]) <= 5 * 2**20, "image exceeds 5 MB maximum")
            seen.images.append(picture(block["source"]["data"], block["source"]["media_type"]))

    from anthropic.types.message_create_params import MessageCreateParamsNonStreaming

    fields(body, MessageCreateParamsNonStreaming)
    thinking = body.get("thinking", {})
    need(1024 <= thinking.get("budget_tokens", 1024) < max(body["max_tokens"], 1025), "invalid budget_tokens")
    always_thinks = "sonnet-5-6" in body["model"]
    need(not always_thinks or thinking.get("type") != "disabled", '"thinking.type.disabled" is not supported')
    need(json.dumps(body).count('"cache_control"') <= 4, "A maximum of 4 blocks with cache_control")
    for tool in body.get("tools", ()):
        fields(tool, types.ToolParam)
        function(tool["name"], tool["input_schema"])

    seen, waiting, used = Seen(body), [], set()
    need(body["messages"] and body["messages"][-1]["role"] == "user", "must end with a user message")
    for index, message in enumerate(body["messages"]):
        blocks = message["content"]
        need(message["role"] in ("user", "assistant"), "Unexpected role")
        need(blocks, "all messages must have non-empty content")
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        first = all(block["type"] == "tool_result" for block in blocks[: len(waiting)])
        need(
            first and sorted(answered) == sorted(waiting),
            "tool_use ids without tool_result immediately after",
        )
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        seen.turn += message["role"] == "assistant"
        for block in blocks:
            check(block)
            if block["type"] == "thinking":
                need(
                    block["signature"] == signature(body, index),
                    "The block is bound to a different conversation",
                )
                seen.thoughts += 1
            elif block["type"] == "tool_use":
                need(block["id"] not in used, "tool_use ids must be unique")
                need(isinstance(block["input"], dict) and block["name"], "Invalid tool_use")
                used.add(block["id"])
            elif block["type"] == "tool_result":
                for part in block["content"]:
                    check(part)
                    need(
                        part["type"] == "text" or not block["is_error"],
                        "must be type text if is_error is true",
                    )
                seen.replies.append("".join(part.get("text", "") for part in block["content"]))
    longest = 2000 if len(seen.images) > 20 else 8000
    need(all(max(image.size) <= longest for image in seen.images), "image dimensions exceed max allowed size")
    return seen


def write_messages(say, body):
    content = [{"type": "thinking", "thinking": "Let me see.", "signature": signature(body, None)}]
    content += [{"type": "text", "text": say.text, "citations": None}]
    for name, arguments in say.calls:
        content += [{"type": "tool_use", "id": new_id("toolu"), "name": name, "input": arguments or {}}]
    reason = "tool_use" if say.calls else "end_turn"
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": {"length": "max_tokens", "refusal": "refusal"}.get(say.finish, reason),
        "usage": {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 10},
    }
