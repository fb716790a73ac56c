"""Keeping secrets out of what is saved or uploaded."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

REDACTED = "<redacted>"

_SECRET = (
    r"api[_-]?key|(?:access|secret|private)[_-]?key|secret|passw(?:or)?d|token|authorization|credentials?"
)
_SECRET_KEY = re.compile(rf"(?:{_SECRET})$", re.IGNORECASE)
_VOCABULARY = re.compile(r"(?:^|[_.])(?:eos|bos|pad|unk|sep|stop|image)_token$", re.IGNORECASE)
_ASSIGNMENT = re.compile(rf"""(\w{{0,8}}(?:{_SECRET}))=("[^"]*"|'[^']*'|[^\s&"']+)""", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(?<=://)[^\s/@]{1,512}@")


def is_secret(key: object) -> bool:
    """Whether a setting or environment variable of this name holds a secret."""
    return bool(_SECRET_KEY.search(str(key))) and not _VOCABULARY.search(str(key))


def redact(value: Any) -> Any:
    """A copy of a config (plain dicts and lists) without its secrets.

    Text under a key such as `api_key` or `HF_TOKEN` is replaced; all other text goes through `redact_text`.
    """
    if isinstance(value, Mapping):
        return {
            key: REDACTED if is_secret(key) and _can_be_secret(item) else redact(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact(item) for item in value]
    return redact_text(value) if isinstance(value, str) else value


def redact_text(text: str) -> str:
    """Text without `api_key=...` values, passwords in URLs, or the values of secret environment variables."""
    for name, secret in os.environ.items():
        if len(secret) >= 12 and secret in text and is_secret(name):
            text = text.replace(secret, REDACTED)
    text = _ASSIGNMENT.sub(lambda found: f"{found[1]}={REDACTED}" if is_secret(found[1]) else found[0], text)
    return _URL_PASSWORD.sub(f"{REDACTED}@", text)


def _can_be_secret(value: Any) -> bool:
    return type(value) in (str, int) and value != ""
