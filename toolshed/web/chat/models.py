"""The models that Chat offers, and the providers that it has built."""

from __future__ import annotations

import inspect
import os
import pkgutil
import threading
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from toolshed.agent import providers
from toolshed.agent.providers import PROVIDERS, Provider, provider_from_config
from toolshed.errors import ConfigError, unknown

_LABELS = {
    "openai": "OpenAI",
    "anthropic": "Anthropic",
    "bedrock": "Amazon Bedrock",
    "vllm": "vLLM",
    "sglang": "SGLang",
    "compatible": "OpenAI-compatible",
    "llm_gateway_openai": "LLM gateway",
    "local": "Local (transformers)",
}
_RETRIES = 1  # someone is waiting, and can try again


class ModelChoice(BaseModel):
    """All that a page may set. Other settings, such as a script's import path, can run code."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    provider: str
    model: str = ""
    base_url: str = ""
    api_key: str = Field("", repr=False)


class Models:
    """`policy` is the app's own choice: a provider's `name` with its settings."""

    def __init__(self, policy: Mapping[str, Any]) -> None:
        self._policy = {key: value for key, value in policy.items() if value is not None}
        self._built: list[tuple[ModelChoice | None, Provider]] = []  # with the choice that it serves again
        self._lock = threading.Lock()

    def offers(self) -> list[dict[str, Any]]:
        """Each provider with its defaults. The app's choice comes first, then those that have their key."""
        offers = [self._offer(name) for name in self._names()]
        return sorted(offers, key=lambda offer: (not offer["chosen"], not offer["has_key"]))

    def provider(self, choice: ModelChoice, in_use: Collection[Provider | None]) -> Provider:
        """A checked provider. The others are closed unless `in_use`, since a local one holds its weights."""
        with self._lock:
            chosen = next((built for key, built in self._built if key == choice), None)
            if chosen is None:
                chosen = self._build(choice)
                # Given no model, a provider keeps the first that its server names. The server may change it.
                self._built.append((choice if chosen.model else None, chosen))
            for key, built in list(self._built):
                if built is not chosen and built not in in_use:
                    self._built.remove((key, built))
                    built.close()
            return chosen

    def _build(self, choice: ModelChoice) -> Provider:
        name = choice.provider
        if name not in self._names():
            raise ConfigError(unknown("provider", name, self._names()))
        is_remote = self._offer(name)["is_remote"]
        keys = ("model", "base_url", "api_key") if is_remote else ("model",)
        given = {key: getattr(choice, key) for key in keys if getattr(choice, key)}
        retries = {"max_retries": _RETRIES} if is_remote else {}
        settings = {"name": name, **retries, **self._own(name), **given}
        try:
            provider = provider_from_config(settings)
            assert provider is not None
            provider.check()
        except ConfigError as error:
            raise ConfigError(
                str(error).replace(
                    ", or pass `api_key`", " and restart the app, or paste a key in the settings"
                )
            ) from None
        return provider

    def _names(self) -> list[str]:
        return list(dict.fromkeys([*_LABELS, self._policy.get("name", "openai")]))

    def _own(self, name: str) -> Mapping[str, Any]:
        return self._policy if self._policy.get("name") == name else {}

    def _offer(self, name: str) -> dict[str, Any]:
        if name not in PROVIDERS:
            raise ConfigError(unknown("provider", name, PROVIDERS))
        kind = pkgutil.resolve_name(f"{providers.__name__}.{PROVIDERS[name]}")
        is_remote = hasattr(kind, "defaults")
        defaults = (
            kind.defaults if is_remote else {"model": inspect.signature(kind).parameters["model"].default}
        )
        settings = {**defaults, **self._own(name)}
        key_variable = settings.get("api_key_env", "")
        return {
            "name": name,
            "label": _LABELS.get(name, name.title()),
            "chosen": bool(self._own(name)),
            "is_remote": is_remote,
            "model": settings.get("model", ""),
            "base_url": settings.get("base_url", ""),
            "key_variable": key_variable,
            "has_key": bool(os.environ.get(key_variable)),
        }
