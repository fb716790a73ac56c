"""Servers that speak OpenAI's Chat Completions: SGLang, vLLM, gateways and the like."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, ClassVar

from PIL.Image import Image

from toolshed._util.coroutines import run_sync
from toolshed.agent import hermes
from toolshed.agent.messages import Finish, Message, Native, Usage, valid_text
from toolshed.agent.providers.api import ApiProvider, Json, sendable_arguments, system_text, without_none
from toolshed.agent.providers.base import CallStyle, OnText, ProviderFault, RequestRejected, check_settings
from toolshed.agent.providers.identity import Identity, code_identity, server_identity
from toolshed.agent.providers.sampling import NEUTRAL_SAMPLING, TRANSFORMERS_OPTIONS, transformers_sampling
from toolshed.agent.providers.streaming import join_chat
from toolshed.errors import ConfigError, ToolshedError
from toolshed.sdk.spec import Schema

#: Where an engine's turn is cut, for a program that gives no stop strings.
ENGINE_STOP = ("</answer>",)

_ENGINES = ("vllm", "sglang")  # as providers' names, and as `owned_by` in these servers' lists of models
_FINISH: dict[str, Finish] = {"length": "length", "content_filter": "refusal"}
_ENGINE: Mapping[str, Any] = {
    "tool_calls": "hermes",
    "image_format": "png",
    "options": {"temperature": 0.0, "max_tokens": 4096},
}


class CompatibleProvider(ApiProvider):
    """Any OpenAI-compatible server. With no `model` it uses the server's only one.

    Args:
        tool_calls: `native` sends the API's `tools`, for a server that parses calls itself. `hermes` puts
            the schemas in the system prompt and reads calls from the text, as in training.
        tools_prompt: The `hermes` text about the tools, with `{tools}` where the schemas go.
    """

    name = "compatible"
    sdk, client_class = "openai", "AsyncOpenAI"
    defaults: ClassVar[Mapping[str, Any]] = {"options": {"max_tokens": 4096}}
    streams = True
    stream_fields: ClassVar[Mapping[str, Any]] = {"stream": True, "stream_options": {"include_usage": True}}

    def __init__(
        self,
        model: str | None = None,
        *,
        tool_calls: CallStyle | None = None,
        tools_prompt: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(model, **settings)
        check_settings(tool_calls=tool_calls)
        self.tool_calls = tool_calls or self.defaults.get("tool_calls", "native")
        self.tools_prompt = None if tools_prompt is None else hermes.checked_template(tools_prompt)
        self._card: Json | None = None
        self.keep_dots_in_tool_names |= self.tool_calls == "hermes"

    def endpoint(self, client: Any) -> Callable[..., Any]:
        return client.chat.completions.create  # type: ignore[no-any-return]

    async def join(self, events: AsyncIterator[Json], on_text: OnText) -> Json:
        return await join_chat(events, on_text)

    def client_settings(self, settings: Json) -> Json:
        if "base_url" not in settings:
            raise ConfigError(f"{self.name} needs the server's base_url, such as http://localhost:8000/v1.")
        # Left without a key, the SDK would send the user's OpenAI key to this server.
        return settings | {"api_key": self.find_key() or "none"}

    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        if self._card is None and (not self.model or self._may_be_an_engine(options)):
            await self._read_model_card()
        return await super().generate(messages, tools, options)

    @functools.cached_property
    def checkpoint(self) -> str | None:
        return self.model if os.path.isdir(self.model) else None

    def identity(self) -> Identity:
        card = run_sync(self._read_model_card(patient=True))
        return server_identity(self.model, card, str(self.client().base_url)) | code_identity(type(self))

    def with_sampling(self, options: Json) -> Json:
        """The options, with every sampling setting for an engine. A hosted API would refuse some of them."""
        is_engine = self.name in _ENGINES or (self._card or {}).get("owned_by") in _ENGINES
        if not is_engine or "temperature" not in options:  # with no temperature, all is left to the server
            return options
        own = options.get("extra_body") or {}
        return {key: value for key, value in NEUTRAL_SAMPLING.items() if key not in own} | options

    def _may_be_an_engine(self, options: Mapping[str, Any]) -> bool:
        return self.name == "compatible" and {**self.options, **options}.get("temperature") is not None

    async def _read_model_card(self, patient: bool = False) -> Json:
        """What the server says of the model, whose name it supplies if none was given.

        Args:
            patient: Raise `ProviderFault` if the server stays out of reach. Otherwise that is left to a turn.
        """
        client = self.client()
        no_retries = client.with_options(max_retries=0)
        listed: list[Any] = []
        for asker in (no_retries, client) if patient or not self.model else (no_retries,):
            try:
                listed = (await self.ask(asker.models.list)).get("data") or []
                break
            except ProviderFault:
                if asker is client:
                    raise
            except (ConfigError, RequestRejected):  # not every gateway lists its models
                if not self.model:
                    raise
                break
        cards = {card["id"]: card for card in listed if isinstance(card, dict) and "id" in card}
        if not self.model:
            if len(cards) != 1:
                offered = ", ".join(list(cards)[:50]) or "it lists none"
                raise ConfigError(f"Set `model` to one of the server's: {offered}.")
            (self.model,) = cards
        card: Json = cards.get(self.model, {})
        if "sglang" in (self.name, card.get("owned_by")) and not card.get("parent"):
            card = card | await self._ask_sglang_for_source(no_retries, card)
        self._card = card
        return card

    async def _ask_sglang_for_source(self, client: Any, card: Json) -> Json:
        """SGLang's `root` only repeats the model's alias. The path is on a route of its own."""
        from openai import BaseModel

        base = str(client.base_url).rstrip("/").removesuffix("/v1")
        for route in ("model_info", "get_model_info"):  # the second is older
            with contextlib.suppress(ToolshedError):
                info = await self.ask(client.get, path=f"{base}/{route}", cast_to=BaseModel)
                return {"root": info.get("model_path"), "weight_version": info.get("weight_version")}
        return {"root": None} if card.get("root") == self.model else {}

    def request(self, messages: Sequence[Message], tools: Sequence[Schema], options: Json) -> Json:
        options.pop("thinking_mode", None)
        tools_prompt = options.pop("tools_prompt", hermes.TOOLS_PROMPT)
        if "max_completion_tokens" in options:
            options.pop("max_tokens", None)
        if self.tool_calls == "native":
            request = {"messages": self._native(messages), "tools": list(tools) or None}
        else:
            owners = {id(image): message for message in messages for image in message.images}
            turns = hermes.render(messages, tools, self.tools_prompt or tools_prompt)
            request = {
                "messages": [{"role": role, "content": self._content(parts, owners)} for role, parts in turns]
            }
        return {"model": self.model} | without_none(request) | self.with_sampling(options)

    def sort_options(self, request: Json, valid: Sequence[str]) -> Json:
        """Engines take fields of their own, such as `top_k`."""
        own = {key: request.pop(key) for key in list(request) if key not in valid}
        return request | {"extra_body": own | request.get("extra_body", {})} if own else request

    def read(self, reply: Json, request: Json) -> Message:
        choice = reply["choices"][0]
        said, reason = choice["message"], choice.get("finish_reason") or "stop"
        if reason in ("abort", "error"):
            raise ProviderFault(f"{self.name} gave up on the request (finish_reason {reason!r}).")
        text = said.get("content") or said.get("refusal") or ""
        if isinstance(text, list):
            text = "".join(part.get("text", "") for part in text)
        calls = said.get("tool_calls") or ()
        raw = "\n".join([text, *(json.dumps(call["function"], ensure_ascii=False) for call in calls)])
        stopped = reason == "stop" and "</answer>" in request.get("stop", ())
        if stopped and text.rfind("<answer>") > text.rfind("</answer>"):
            text += "</answer>"  # servers leave out the string that they stopped at
        thoughts = {
            key: said[key] for key in ("reasoning_content", "reasoning") if isinstance(said.get(key), str)
        }
        usage = reply.get("usage") or {}
        return Message(
            "assistant",
            text,
            tool_calls=[
                hermes.read_call(
                    call["function"].get("name"), call["function"].get("arguments"), call.get("id") or ""
                )
                for call in calls
            ],
            raw=valid_text(raw),
            reasoning=next(iter(thoughts.values()), ""),
            finish="refusal" if said.get("refusal") else _FINISH.get(reason, "stop"),
            usage=Usage(
                usage.get("prompt_tokens") or 0,
                usage.get("completion_tokens") or 0,
                (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
                (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
            ),
            native=Native("chat", thoughts),
        )

    def _native(self, messages: Sequence[Message]) -> list[Json]:
        owners = {id(image): message for message in messages for image in message.images}
        turns: list[Json] = [{"role": "system", "content": text} for text in [system_text(messages)] if text]
        for role, group in itertools.groupby(messages, lambda message: message.role):
            pictures: list[str | Image] = []
            for message in group:
                if role == "user":
                    turns.append({"role": role, "content": self._content(message.parts(), owners)})
                elif role == "assistant":
                    turns.append(self._turn(message))
                elif message.call is not None:
                    turns.append({"role": "tool", "tool_call_id": message.call.id, "content": message.text})
                    if message.images:
                        pictures += [f"From {self.wire_name(message.call.name)}:", *message.images]
            if pictures:  # tool messages hold only text, and nothing may come between them
                turns.append({"role": "user", "content": self._content(pictures, owners)})
        return turns

    def _turn(self, message: Message) -> Json:
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {
                    "name": self.wire_name(call.name),
                    "arguments": json.dumps(sendable_arguments(call)),
                },
            }
            for call in message.tool_calls
        ]
        thoughts = message.native.content if message.native and message.native.api == "chat" else {}
        return without_none(
            {"role": "assistant", "content": message.text, "tool_calls": calls or None} | thoughts
        )

    def _content(self, parts: Sequence[str | Image], owners: Mapping[int, Message]) -> str | list[Json]:
        if all(isinstance(part, str) for part in parts):
            return "".join(map(str, parts))
        return [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": self.data_url(owners[id(part)], part)}}
            for part in parts
        ]


class GatewayProvider(CompatibleProvider):
    """A company's gateway to OpenAI's models, at `base_url` or `OPENAI_BASE_URL`."""

    name = "llm_gateway_openai"
    defaults: ClassVar[Mapping[str, Any]] = {
        "api_key_env": "OPENAI_API_KEY",
        "options": {"max_tokens": 16384},
    }

    def client_settings(self, settings: Json) -> Json:
        settings = without_none({"base_url": os.environ.get("OPENAI_BASE_URL") or None}) | settings
        return ApiProvider.client_settings(self, super().client_settings(settings))

    def request(self, messages: Sequence[Message], tools: Sequence[Schema], options: Json) -> Json:
        if "max_tokens" in options:  # reasoning models reject this older name
            options.setdefault("max_completion_tokens", options["max_tokens"])
        return super().request(messages, tools, options)


class SGLangProvider(CompatibleProvider):
    name = "sglang"
    defaults: ClassVar[Mapping[str, Any]] = {**_ENGINE, "base_url": "http://localhost:30000/v1"}
    default_stop = ENGINE_STOP


class VLLMProvider(CompatibleProvider):
    name = "vllm"
    defaults: ClassVar[Mapping[str, Any]] = {**_ENGINE, "base_url": "http://localhost:8000/v1"}
    default_stop = ENGINE_STOP


class TransformersProvider(CompatibleProvider):
    """`transformers serve`, which refuses `top_k` and the like as fields but takes them as one JSON text."""

    name = "transformers"
    defaults: ClassVar[Mapping[str, Any]] = {**_ENGINE, "base_url": "http://localhost:8000/v1"}
    default_stop = ENGINE_STOP

    def with_sampling(self, options: Json) -> Json:
        own = options.get("generation_config") or {}
        generation = transformers_sampling(options) | (json.loads(own) if isinstance(own, str) else own)
        rest = {key: value for key, value in options.items() if key not in TRANSFORMERS_OPTIONS}
        return rest | {"generation_config": json.dumps(generation)}
