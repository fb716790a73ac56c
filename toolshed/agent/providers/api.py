"""What the providers that speak HTTP share: the client, keys, images, and the sorting of errors."""

from __future__ import annotations

import asyncio
import inspect
import json
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from PIL.Image import Image

from toolshed._util.coroutines import on_network_loop
from toolshed._util.operational import Operational
from toolshed._util.redaction import REDACTED, is_secret, redact_text
from toolshed.agent.messages import Message, ToolCall
from toolshed.agent.pictures import ImageFormat, fit, to_base64
from toolshed.agent.providers.base import (
    ContextFull,
    Provider,
    ProviderFault,
    RequestRejected,
    check_settings,
)
from toolshed.agent.providers.identity import Identity, code_identity
from toolshed.errors import ConfigError, ToolshedError, require, unknown
from toolshed.sdk.spec import Schema

Json = dict[str, Any]

_TOO_LONG = re.compile(
    r"context[_ ](length|window|size|limit)|(prompt|input) is too long|maximum model length", re.IGNORECASE
)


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

    def check(self) -> None:
        self.client()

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
            if not re.match(r"https?://", str(settings.get("base_url", "http://")), re.IGNORECASE):
                raise ConfigError(f"The base_url of {self.name} must start with http:// or https://.")
            try:
                self._client = kind(**settings)
            except (ValueError, TypeError) as error:
                raise ConfigError(self._redact(f"Cannot set up {self.name}: {error}")) from None
        return self._client

    def client_settings(self, settings: Json) -> Json:
        """The client's arguments, with the key."""
        if not (key := self.find_key()):
            raise ConfigError(f"{self.name} needs an API key. Set {self._api_key_env}, or pass api_key=.")
        return settings | {"api_key": key}

    def find_key(self) -> str:
        key = str(self._settings.get("api_key") or os.environ.get(self._api_key_env or "", "")).strip()
        if not key and self._key_is_named:
            raise ConfigError(
                self._redact(f"api_key_env names a variable that is not set: {self._api_key_env}.")
            )
        return key

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            on_network_loop(client.close()).result()

    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        send = self.endpoint(self.client())
        request = await asyncio.to_thread(
            self.request, messages, tools, without_none({**self.options, **options})
        )
        request = self.sort_options(request, list(inspect.signature(send).parameters))
        self.note_request(request)
        reply = await self.ask(send, **request)
        try:
            return self.read(reply, request)
        except (LookupError, TypeError, AttributeError) as error:
            raise ProviderFault(self._redact(f"{self.name} sent no turn, but: {str(reply)[:300]}")) from error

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
            raise self._status_error(where, error.status_code, str(error.body or error)) from None
        except (sdk.APIError, json.JSONDecodeError) as error:
            cause = f"{error} {error.__cause__ or ''}".strip()
            raise ProviderFault(self._redact(f"No answer from {where}: {cause}")) from None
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

    def _status_error(self, where: str, status: int, body: str) -> ToolshedError:
        said = self._redact(f"{where} answered {status}: {body[:2000]}")
        if status in (401, 402, 403):
            return ConfigError(f"{said}\nCheck the API key, and that it may use {self.model or 'the model'}.")
        if status in (404, 405, 501):
            return ConfigError(f"{said}\nCheck base_url and the model's name ({self.model!r}).")
        if status in (408, 409, 424, 429) or status >= 500:
            return ProviderFault(said)
        return ContextFull(said) if status == 413 or _TOO_LONG.search(body) else RequestRejected(said)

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
