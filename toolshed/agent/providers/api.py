"""What the providers that speak HTTP share: the client, keys, images, and the sorting of errors."""

from __future__ import annotations

import asyncio
import inspect
import json
import os
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, ClassVar

from PIL.Image import Image

from toolshed._util.coroutines import on_network_loop, run_sync
from toolshed._util.host.proxies import is_loopback
from toolshed._util.operational import Operational
from toolshed._util.redaction import REDACTED, is_secret, redact_text
from toolshed.agent.messages import Message, ToolCall
from toolshed.agent.pictures import ImageFormat, fit, to_base64
from toolshed.agent.providers.advice import checked_key, checked_url, refusal
from toolshed.agent.providers.base import (
    OnText,
    Provider,
    ProviderFault,
    RequestRejected,
    TextKind,
    check_settings,
    hand_on_whole,
)
from toolshed.agent.providers.identity import Identity, code_identity
from toolshed.agent.providers.streaming import BrokenStream
from toolshed.errors import ConfigError, ToolshedError, require, unknown
from toolshed.sdk.spec import Schema

Json = dict[str, Any]


class ApiProvider(Provider):
    """A model behind an official SDK, which retries rate limits and outages with the server's back-off.

    Args:
        model: The model's name on the server.
        api_key: By default, the value of the environment variable `api_key_env`.
        base_url: The server's address.
        max_tokens: The most tokens in one turn.
        temperature: By default the server's.
        max_retries: Retries of one request, after which it is a `ProviderFault`.
        timeout: Seconds for one request.
        image_format: `jpeg`, or `png` to lose nothing.
        options: More fields of every request.
        client_kwargs: Passed to the SDK's client.
    """

    sdk: ClassVar[str]
    client_class: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]] = {}  # of model, api_key_env, base_url, max_tokens and so on
    url_variable: ClassVar[str] = ""  # where the SDK looks for a base_url that it is not given
    stream_fields: ClassVar[Mapping[str, Any]] = {"stream": True}
    max_image_side: ClassVar[int | None] = None
    max_image_chars: ClassVar[int | None] = None

    def __init__(
        self,
        model: str | None = None,
        *,
        api_key: str | None = None,
        api_key_env: Operational[str | None] = None,
        base_url: Operational[str | None] = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        max_retries: Operational[int] = 6,
        timeout: Operational[float] = 600.0,
        image_format: ImageFormat | None = None,
        keep_dots_in_tool_names: bool = False,
        options: Mapping[str, Any] | None = None,
        **client_kwargs: Any,
    ) -> None:
        check_settings(
            max_tokens=max_tokens, temperature=temperature, max_retries=max_retries, image_format=image_format
        )
        self.model = str(model or self.defaults.get("model", ""))
        self.keep_dots_in_tool_names = keep_dots_in_tool_names
        self.image_format: ImageFormat = image_format or self.defaults.get("image_format", "jpeg")
        given = without_none({"max_tokens": max_tokens, "temperature": temperature})
        self.options: Json = {**self.defaults.get("options", {}), **given, **(options or {})}
        self._api_key_env = api_key_env or self.defaults.get("api_key_env")
        self._key_is_named = api_key_env not in (None, self.defaults.get("api_key_env"))
        self._settings = without_none(
            {"api_key": api_key, "base_url": base_url or self.defaults.get("base_url")}
            | {"max_retries": max_retries, "timeout": timeout, **client_kwargs}
        )
        self._client: Any = None

    @abstractmethod
    def request(self, messages: Sequence[Message], tools: Sequence[Schema], options: Json) -> Json:
        """The arguments of the SDK's call."""

    @abstractmethod
    def endpoint(self, client: Any) -> Callable[..., Any]:
        """The SDK's method that takes a turn."""

    @abstractmethod
    def read(self, reply: Json, request: Json) -> Message:
        """The turn in the server's reply."""

    async def join(self, events: AsyncIterator[Json], on_text: OnText) -> Json:
        """The reply that a stream's events add up to. A subclass that sets `streams` implements it."""
        raise NotImplementedError

    def check(self) -> None:
        self.client()

    def verify(self) -> None:
        """Take one short turn. A list of models would prove neither the quota nor the options."""
        first_request = self.first_request
        try:
            run_sync(self.complete([Message("user", "Reply with the one word OK.")]))
        finally:
            self.first_request = first_request

    def identity(self) -> Identity:
        """A hosted API has one model of a name, but a server at another address may have any."""
        address = redact_text(str(self.client().base_url))
        return {"name": self.model, "address": address} | code_identity(type(self))

    def client(self) -> Any:
        """The SDK's async client. Use it on the network loop only."""
        if self._client is None:
            sdk = require(self.sdk, "agent")
            kind = getattr(sdk, self.client_class)
            valid = inspect.signature(kind).parameters
            for key in self._settings.keys() - valid:
                own = list(inspect.signature(ApiProvider).parameters)[:-1]
                raise ConfigError(unknown(f"setting of {self.name}", key, dict.fromkeys([*own, *valid])))
            settings = self.client_settings(dict(self._settings))
            url = settings.get("base_url") or os.environ.get(self.url_variable)
            httpx = require("httpx2", "agent")
            if url and is_loopback(checked_url(str(url), self.name)) and "http_client" not in settings:
                direct = {"trust_env": False, "verify": httpx.create_ssl_context()}  # no http_proxy
                settings["http_client"] = sdk.DefaultAsyncHttpxClient(**direct)
            try:
                self._client = kind(**settings)
            except (ValueError, TypeError, httpx.InvalidURL) as error:
                raise ConfigError(self._redact(f"Cannot set up {self.name}: {error}")) from None
        return self._client

    def client_settings(self, settings: Json) -> Json:
        """The client's arguments, with the key."""
        if not (key := self.find_key()):
            raise ConfigError(f"{self.name} needs an API key. Set {self._api_key_env}, or pass `api_key`.")
        return settings | {"api_key": key}

    def find_key(self) -> str:
        key = str(self._settings.get("api_key") or os.environ.get(self._api_key_env or "", "")).strip()
        if not key and self._key_is_named:
            raise ConfigError(
                self._redact(f"api_key_env names a variable that is not set: {self._api_key_env}.")
            )
        return checked_key(key, self.name)

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            on_network_loop(client.close()).result()

    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        send = self.endpoint(self.client())
        options = without_none({**self.options, **options})
        on_text = options.pop("on_text", None)
        request = await asyncio.to_thread(self.request, messages, tools, options)
        request = self.sort_options(request, list(inspect.signature(send).parameters))
        self.note_request(request)
        streamed = None if on_text is None else await self._ask_for_stream(send, request, on_text)
        reply = await self.ask(send, **request) if streamed is None else streamed
        try:
            turn = self.read(reply, request)
        except (LookupError, TypeError, AttributeError) as error:
            raise ProviderFault(self._redact(f"{self.name} sent no turn, but: {str(reply)[:300]}")) from error
        if on_text is not None and streamed is None:
            hand_on_whole(turn, on_text)
        return turn

    async def _ask_for_stream(self, send: Callable[..., Any], request: Json, on_text: OnText) -> Json | None:
        """The reply, or None if the server will not stream it, as some accounts and gateways will not."""
        loop, is_wanted = asyncio.get_running_loop(), True

        def deliver(piece: str, kind: TextKind) -> None:
            if is_wanted and piece:
                on_text(piece, kind)

        async def stream(**request: Any) -> Json:
            async with await send(**request, **self.stream_fields) as events:
                if "json" in events.response.headers.get("content-type", ""):
                    raise RequestRejected("It answered whole, and not with a stream.")
                plain = (event.to_dict(warnings=False) async for event in events)
                try:
                    return await self.join(plain, lambda *piece: loop.call_soon_threadsafe(deliver, *piece))
                except (LookupError, TypeError, AttributeError) as error:
                    raise BrokenStream(f"the stream holds an event of another API ({error!r})") from error

        try:
            return await self.ask(stream, **request)
        except (RequestRejected, ConfigError) as error:
            if "stream" not in str(error).lower():
                raise
            return None
        finally:
            is_wanted = False

    def sort_options(self, request: Json, valid: Sequence[str]) -> Json:
        """Deal with the fields that the SDK's method does not take."""
        for key in request.keys() - valid:
            raise ConfigError(unknown(f"option of {self.name}", key, valid))
        return request

    async def ask(self, send: Callable[..., Any], **request: Any) -> Json:
        """Call the SDK, and give its reply as plain data or its failure as one of our errors."""

        async def call() -> Any:
            return await send(**request)

        sdk = require(self.sdk, "agent")
        where = f"{self.name} at {self.client().base_url}"
        try:
            reply = await asyncio.wrap_future(on_network_loop(call()))
        except sdk.APIStatusError as error:
            status = error.status_code if error.status_code >= 300 else None  # 200: a stream's own error
            said = f"{where} answered {status or 'with an error'}: {str(error.body or error)[:2000]}"
            raise self.refused(said, status) from None
        except (sdk.APIConnectionError, require("httpx2", "agent").HTTPError, json.JSONDecodeError) as error:
            cause = f"{error} {error.__cause__ or ''}".strip()
            advice = "Check that the server is running, and the host and port in base_url."
            raise ProviderFault(self._redact(f"No answer from {where}: {cause}\n{advice}")) from None
        except (sdk.APIError, BrokenStream) as error:
            raise self.refused(f"{where} broke off: {getattr(error, 'body', None) or error}", None) from None
        if isinstance(reply, dict):
            return reply
        if not hasattr(reply, "to_dict"):
            raise ProviderFault(
                self._redact(f"{where} sent no JSON. Check base_url. It sent: {str(reply)[:200]}")
            )
        return dict(reply.to_dict(warnings=False))

    def encoded(self, message: Message, image: Image) -> str:
        """One of a message's images as base64, within this API's limits."""
        key = (id(image), self.name, self.image_format)
        if key not in message.encoded:
            fitted = fit(image, None, self.max_image_side)
            message.encoded[key] = (image, to_base64(fitted, self.image_format, self.max_image_chars))
        return str(message.encoded[key][1])

    def data_url(self, message: Message, image: Image) -> str:
        return f"data:image/{self.image_format};base64,{self.encoded(message, image)}"

    def refused(self, said: str, status: int | None) -> ToolshedError:
        """The error, with advice, for what the server said."""
        return refusal(self._redact(said), status, self.model)

    def _redact(self, text: str) -> str:
        """Servers quote a wrong key, and errors are saved in records."""
        given = [value for key, value in self._settings.items() if is_secret(key)]
        for secret in (*given, os.environ.get(self._api_key_env or "")):
            if isinstance(secret, str) and len(secret.strip()) >= 8:
                text = text.replace(secret.strip(), REDACTED)
        return redact_text(text)


def without_none(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def system_text(messages: Sequence[Message]) -> str:
    return "\n\n".join(message.text for message in messages if message.role == "system" and message.text)


def sendable_arguments(call: ToolCall) -> Json:
    """A call's arguments for the history, where servers reject all but a strict JSON object."""
    try:
        json.dumps(call.arguments, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, TypeError):
        return {}
    return call.arguments if isinstance(call.arguments, dict) else {}
