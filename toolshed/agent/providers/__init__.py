"""The models that an agent can use. Importing these loads no SDK."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from toolshed.agent.providers.base import ContextFull, Provider, ProviderFault, QuotaSpent, RequestRejected
from toolshed.errors import ConfigError, unknown

__all__ = [
    "PROVIDERS",
    "ContextFull",
    "Provider",
    "ProviderFault",
    "QuotaSpent",
    "RequestRejected",
    "create_provider",
    "provider_from_config",
]

PROVIDERS = {
    "openai": "openai_responses:OpenAIProvider",
    "anthropic": "anthropic_messages:AnthropicProvider",
    "bedrock": "anthropic_messages:BedrockProvider",
    "compatible": "chat_completions:CompatibleProvider",
    "llm_gateway_openai": "chat_completions:GatewayProvider",
    "sglang": "chat_completions:SGLangProvider",
    "vllm": "chat_completions:VLLMProvider",
    "transformers": "chat_completions:TransformersProvider",
    "local": "local:LocalProvider",
    "scripted": "scripted:ScriptedProvider",
}


def create_provider(name: str, **settings: Any) -> Provider:
    """The provider of this name. Settings that it does not know go to its SDK's client."""
    if name.lower() not in PROVIDERS:
        raise ConfigError(unknown("provider", name, PROVIDERS))
    return _build(pkgutil.resolve_name(f"{__name__}.{PROVIDERS[name.lower()]}"), settings)


def provider_from_config(policy: Mapping[str, Any] | None) -> Provider | None:
    """The provider that a `policy` node describes, or None for `policy=none`. Null settings are left out."""
    from omegaconf import OmegaConf

    plain: Any = OmegaConf.to_container(policy, resolve=True) if OmegaConf.is_config(policy) else policy
    settings = {key: value for key, value in (plain or {}).items() if value is not None}
    name, target = settings.pop("name", "none"), settings.pop("_target_", None)
    if target is None:
        return None if name == "none" else create_provider(name, **settings)
    try:
        kind = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"Cannot import policy._target_ {target!r}: {error}") from error
    return _build(kind, settings)


def _build(kind: Any, settings: Mapping[str, Any]) -> Provider:
    parameters = inspect.signature(kind).parameters
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in settings:
            if key not in parameters:
                raise ConfigError(unknown(f"setting of {kind.__name__}", key, parameters))
    provider = kind(**settings)
    if not isinstance(provider, Provider):
        raise ConfigError(f"{kind.__name__} does not make a toolshed.agent.Provider.")
    return provider
