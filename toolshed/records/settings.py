"""Settings by dotted key, and how two sets of them differ."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by dotted key. Nulls and empty mappings are left out."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = value
    return flat


def differences(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A line for each key whose value differs."""
    return difference_lines(saved, now, changed_keys(saved, now))


def changed_keys(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [key for key in sorted({*saved, *now}) if saved.get(key) != now.get(key)]


def difference_lines(saved: Mapping[str, Any], now: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    return [f"  {key}: {_shown(saved.get(key))} -> {_shown(now.get(key))}" for key in keys]


def _shown(value: Any) -> str:
    text = "(not set)" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:200]}..."
