"""What is wrong with a key, an address or a refused request, and what the user can do about it."""

from __future__ import annotations

import re
import unicodedata
from urllib.parse import urlsplit

from toolshed.agent.providers.base import ContextFull, ProviderFault, QuotaSpent, RequestRejected
from toolshed.errors import ConfigError, ToolshedError

FULL_CONTEXT = (
    "The conversation is too long for the model. Start a new one, send fewer or smaller images, "
    "or lower max_tokens."
)


def _pattern(*forms: str) -> re.Pattern[str]:
    return re.compile("|".join(forms), re.IGNORECASE)


_TOO_LONG = _pattern(
    r"context[_ ](length|window|size|limit)",
    r"(prompt|input) is too long",
    r"maximum (model|allowed) length",  # vLLM's and SGLang's
    r"prompt exceeds the KV memory budget",  # SGLang's
)
_TOO_MANY_PIXELS = _pattern(
    r"image(_| is | was | file | size )?too[_ ]large",
    r"image (dimensions? |size )?(\([^)]*\) )?exceeds?",
    r"too many (pixels|images)",
)
_TOO_MANY_IMAGES = _pattern(r"at most \d+ image", r"image count \d+ exceeds limit")
#: OpenAI's codes, then Anthropic's and Bedrock's words. A rate limit, which passes by itself, has none.
_NO_QUOTA = _pattern(
    r"insufficient_quota|credit_balance_exhausted|billing_(not_active|hard_limit)|(spend|usage)_limit_exceeded",
    r"billing_error|credit balance is too low|reached your (specified )?(\w+ )?API usage limits",
    r"too many tokens per day",
)
#: Bedrock answers 400 where the others answer 404.
_NO_SUCH_MODEL = _pattern(r"model identifier is invalid", r"on-demand throughput isn.t supported")


def refusal(said: str, status: int | None, model: str) -> ToolshedError:
    """The error for what a server said. `status` is None where it said so in the middle of a reply."""
    if status == 402 or _NO_QUOTA.search(said):
        return QuotaSpent(
            f"{said}\nThe account's credit or quota is spent, so trying again will not help. "
            "Add credit or raise its limit, or use another account's key."
        )
    if status in (401, 403):
        return ConfigError(f"{said}\nCheck the API key, and that it may use {model or 'the model'}.")
    if status in (404, 405, 501) or _NO_SUCH_MODEL.search(said):
        return ConfigError(f"{said}\nCheck base_url and the model's name ({model!r}), which may be retired.")
    if status is not None and (status in (408, 409, 424, 429) or status >= 500):
        return ProviderFault(said)
    if _TOO_MANY_IMAGES.search(said):
        return RequestRejected(f"{said}\nSend fewer images, or raise the server's limit on them.")
    if status == 413 or _TOO_LONG.search(said):
        return ContextFull(f"{said}\n{FULL_CONTEXT}")
    if _TOO_MANY_PIXELS.search(said):
        return RequestRejected(
            f"{said}\nThe images are too large for this model. Send fewer or smaller ones, "
            "or lower the limit max_image_pixels."
        )
    return ProviderFault(said) if status is None else RequestRejected(said)


def checked_key(key: str, provider: str) -> str:
    """The key, if an HTTP header can carry it. Copying from a page or a chat often adds a character."""
    for position, character in enumerate(key, 1):
        if not (character.isascii() and character.isprintable()):
            name = unicodedata.name(character, "a line break or other control character").lower()
            raise ConfigError(
                f"Character {position} of the API key for {provider} is U+{ord(character):04X} ({name}), "
                "which no key has. Copy the key again, as plain text."
            )
    return key


def checked_url(url: str, provider: str) -> str:
    where, example = f"The base_url of {provider}", "such as http://localhost:8000/v1"
    if not re.match(r"https?://", url, re.IGNORECASE):
        raise ConfigError(f"{where} must start with http:// or https://.")
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = None
    if parts is None or not parts.hostname or not url.isprintable() or " " in parts.netloc:
        raise ConfigError(f"{where} names no valid host. Give an address {example}.")
    try:
        _ = parts.port  # 0 passes: a server that the run will start has no port yet
    except ValueError:
        raise ConfigError(f"{where} has a bad port. A port is a number up to 65535, {example}.") from None
    return url
