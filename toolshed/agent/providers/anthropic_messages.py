"""Claude, through Anthropic's Messages API or Amazon Bedrock."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, ClassVar, get_args

from toolshed.agent.hermes import read_call
from toolshed.agent.messages import Finish, Message, Native, Usage
from toolshed.agent.providers.api import ApiProvider, Json, sendable_arguments, system_text, without_none
from toolshed.agent.providers.base import OnText, RequestRejected
from toolshed.agent.providers.streaming import join_messages
from toolshed.errors import ConfigError, ToolshedError, require, unknown
from toolshed.sdk.spec import Schema
from toolshed.values.trusted import hash_bytes

_FINISH: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
_NEEDS_THINKING_BUDGET = re.compile(r"claude-(3|\w+-4-([015]\b|\d{8}))")
_THINKING = ("thinking", "redacted_thinking")


class AnthropicProvider(ApiProvider):
    """Takes the option `thinking_mode`: true, false, or by default whatever the model does."""

    name = "anthropic"
    sdk, client_class = "anthropic", "AsyncAnthropic"
    defaults: ClassVar[Mapping[str, Any]] = {
        "model": "claude-sonnet-5-5",
        "api_key_env": "ANTHROPIC_API_KEY",
        "options": {"max_tokens": 16384},
    }
    max_image_side = 2000  # the limit once a request has more than 20 images
    max_image_chars = 5_000_000
    url_variable = "ANTHROPIC_BASE_URL"
    streams = True
    _always_thinks = False

    def endpoint(self, client: Any) -> Callable[..., Any]:
        return client.messages.create  # type: ignore[no-any-return]

    async def join(self, events: AsyncIterator[Json], on_text: OnText) -> Json:
        return await join_messages(events, on_text)

    def refused(self, said: str, status: int | None) -> ToolshedError:
        error = super().refused(said, status)
        if status == 404 and self.name == "anthropic" and self.model not in (models := current_models()):
            return ConfigError(f"{error} The installed SDK lists these models: {', '.join(models)}.")
        return error

    def client_settings(self, settings: Json) -> Json:
        if settings.keys() & {"auth_token", "credentials", "config", "profile"}:
            return settings
        return super().client_settings(settings)

    async def ask(self, send: Callable[..., Any], **request: Any) -> Json:
        try:
            return await super().ask(send, **request)
        except RequestRejected as error:
            if request.get("thinking") != {"type": "disabled"} or "thinking" not in str(error):
                raise
        warnings.warn(f"{self.model} cannot turn thinking off, so it thinks.", stacklevel=1)
        self._always_thinks = True
        return await super().ask(send, **without_none(request | {"thinking": None}))

    def request(self, messages: Sequence[Message], tools: Sequence[Schema], options: Json) -> Json:
        for sampling in sorted(options.keys() & {"temperature", "top_p", "top_k"}):
            warnings.warn(f"Claude's API no longer takes {sampling}, so it is left out.", stacklevel=1)
            del options[sampling]
        options.pop("seed", None)
        functions = [tool["function"] for tool in tools]
        request = {
            "model": self.model,
            "system": system_text(messages).strip() or None,
            "tools": [
                {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
                for f in functions
            ]
            or None,
            "thinking": self._thinking(options.pop("thinking_mode", None), options.get("max_tokens", 0)),
        }
        request = without_none(request) | options
        turns = request["messages"] = self._turns(messages, _digest("", _preamble(request)))
        if (
            tools and turns and turns[-1]["role"] == "user"
        ):  # the next turn then reads all this from the cache
            turns[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
        return request

    def read(self, reply: Json, request: Json) -> Message:
        blocks = [without_none(block) for block in reply["content"]]
        usage = without_none(reply.get("usage") or {})
        cached = usage.get("cache_read_input_tokens", 0)
        prefix = _digest("", _preamble(request))
        for turn in request["messages"]:
            prefix = _digest(prefix, turn)
        return Message(
            "assistant",
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            tool_calls=[
                read_call(block["name"], block.get("input"), block["id"])
                for block in blocks
                if block["type"] == "tool_use"
            ],
            reasoning="\n\n".join(block["thinking"] for block in blocks if block.get("thinking")),
            finish=_FINISH.get(reply.get("stop_reason", ""), "stop"),
            usage=Usage(
                usage.get("input_tokens", 0) + cached + usage.get("cache_creation_input_tokens", 0),
                usage.get("output_tokens", 0),
                cached,
                usage.get("output_tokens_details", {}).get("thinking_tokens") or 0,
            ),
            native=Native("anthropic", (prefix, blocks)),
        )

    def _thinking(self, mode: object, max_tokens: int) -> Json | None:
        if mode is None:
            return None
        if str(mode).lower() not in ("true", "false"):
            raise ConfigError(unknown("thinking_mode", mode, ["true", "false"]))
        if str(mode).lower() == "false":
            return None if self._always_thinks else {"type": "disabled"}
        if _NEEDS_THINKING_BUDGET.search(self.model):
            return {"type": "enabled", "budget_tokens": max(1024, max_tokens // 2)}
        return {"type": "adaptive"}

    def _turns(self, messages: Sequence[Message], prefix: str) -> list[Json]:
        turns: list[Json] = []
        digested = 0
        for message in messages:
            if message.role == "system":
                continue
            if message.role == "assistant":
                for turn in turns[digested:]:
                    prefix = _digest(prefix, turn)
                digested = len(turns)
                role, blocks = "assistant", self._assistant_blocks(message, prefix)
            else:
                role, blocks = "user", self._user_blocks(message)
            if turns[digested:] and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": blocks})
        return turns

    def _assistant_blocks(self, message: Message, prefix: str) -> list[Json]:
        blocks: list[Json] = [{"type": "text", "text": message.text}]
        blocks += [
            {
                "type": "tool_use",
                "id": call.id,
                "name": self.wire_name(call.name),
                "input": sendable_arguments(call),
            }
            for call in message.tool_calls
        ]
        if message.native and message.native.api == "anthropic":
            # Thinking is signed together with all that came before it. Once the tools or the system
            # prompt have changed, the API rejects it.
            signed_after, original = message.native.content
            if signed_after == prefix and any(block["type"] not in _THINKING for block in original):
                blocks = original
        return [block for block in blocks if block["type"] != "text" or block["text"].strip()]

    def _user_blocks(self, message: Message) -> list[Json]:
        source = {"type": "base64", "media_type": f"image/{self.image_format}"}
        blocks: list[Json] = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image", "source": source | {"data": self.encoded(message, part)}}
            for part in message.parts()
            if not isinstance(part, str) or part.strip()
        ]
        blocks = blocks or [{"type": "text", "text": "(empty)"}]
        if message.call is None:
            return blocks
        # A result that is flagged as an error may hold only text.
        failed = message.is_error and not message.images
        return [
            {"type": "tool_result", "tool_use_id": message.call.id, "content": blocks, "is_error": failed}
        ]


class BedrockProvider(AnthropicProvider):
    """Signs in with a Bedrock API key or AWS's usual credentials. Takes `aws_region` and `aws_profile`."""

    name = "bedrock"
    client_class = "AsyncAnthropicBedrock"
    url_variable = "ANTHROPIC_BEDROCK_BASE_URL"
    defaults: ClassVar[Mapping[str, Any]] = {
        "model": "global.anthropic.claude-sonnet-5-5",
        "api_key_env": "AWS_BEARER_TOKEN_BEDROCK",
        "options": {"max_tokens": 16384},
    }

    def client_settings(self, settings: Json) -> Json:
        if key := self.find_key():
            return settings | {"api_key": key}
        if "aws_access_key" not in settings:
            boto3, errors = require("boto3", "agent"), require("botocore.exceptions", "agent")
            try:
                found = boto3.Session(profile_name=settings.get("aws_profile")).get_credentials()
            except errors.BotoCoreError as error:
                raise ConfigError(f"bedrock cannot read the AWS credentials: {error}") from None
            if found is None:
                raise ConfigError(
                    "bedrock needs AWS credentials. Set AWS_BEARER_TOKEN_BEDROCK, AWS_PROFILE, "
                    "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
                )
        return settings

    async def ask(self, send: Callable[..., Any], **request: Any) -> Json:
        errors = require("botocore.exceptions", "agent")
        try:
            return await super().ask(send, **request)
        except (errors.BotoCoreError, errors.ClientError) as error:  # each request is signed afresh
            raise ConfigError(
                f"bedrock cannot sign the request: {error}\nRenew the credentials, as with `aws sso login`."
            ) from None

    def request(self, messages: Sequence[Message], tools: Sequence[Schema], options: Json) -> Json:
        # Claude 4.6 and earlier reject the newer API version that the SDK would send.
        options["extra_body"] = {"anthropic_version": "bedrock-2023-05-31", **options.get("extra_body", {})}
        return super().request(messages, tools, options)


def current_models() -> list[str]:
    """The models that were served when the installed SDK was released."""
    names, _any_text = get_args(require("anthropic.types", "agent").Model)
    return list(get_args(names))


def _preamble(request: Json) -> Json:
    return {"content": [{key: request.get(key) for key in ("model", "system", "tools")}]}


def _digest(before: str, turn: Json) -> str:
    blocks = [without_none(block | {"cache_control": None}) for block in turn["content"]]
    return hash_bytes(before.encode(), json.dumps(blocks).encode())
