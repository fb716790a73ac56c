"""Which settings decide a run's results, and how two sets of them differ."""

from __future__ import annotations

import fnmatch
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from toolshed._util.files import plain
from toolshed._util.redaction import is_secret, redact

_GROUPS = ("pipeline", "data", "policy", "seed")
#: Keys that say how fast, where or how patiently the work is done, and not what comes out.
_OPERATIONAL = re.compile(
    r"(max_)?(concurrency|retries|connections)|(\w+_)?timeout(_s)?|\w*backoff\w*|(\w+_)?url|host|port|device"
    r"|cache_dir|router_name|namespace|api_key_env|max_batch_size|repeat_side_effects"
)


def deciding_settings(config: Mapping[str, Any], ignore: Sequence[str] = ()) -> dict[str, Any]:
    """The settings that can change a result, by dotted key. `ignore` holds more patterns to leave out."""
    kept = {group: config[group] for group in _GROUPS if group in config}
    flat = dict(_flatten(plain(redact(kept)))) | tool_settings(config.get("tools") or {})
    return {
        key: value
        for key, value in flat.items()
        if not _is_operational(key) and not any(fnmatch.fnmatchcase(key, pattern) for pattern in ignore)
    }


def tool_settings(tools: Mapping[str, Any]) -> dict[str, Any]:
    """What decides the results of tools, from their configs or from `toolkit.versions()`."""
    flat: dict[str, Any] = {}
    for name, tool in tools.items():
        if isinstance(tool, Mapping):
            flat[f"tools.{name}"] = "on"
            kept = {key: tool[key] for key in ("import_path", "version", "args") if tool.get(key)}
            flat |= _flatten(plain(redact(kept)), f"tools.{name}.")
    return {key: value for key, value in flat.items() if not _is_operational(key)}


def differences(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A line for each key whose value differs."""
    return difference_lines(saved, now, changed_keys(saved, now))


def changed_keys(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [key for key in sorted({*saved, *now}) if saved.get(key) != now.get(key)]


def difference_lines(saved: Mapping[str, Any], now: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    return [f"  {key}: {_shown(saved.get(key))} -> {_shown(now.get(key))}" for key in keys]


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings by dotted key. Nulls and empty mappings are left out."""
    return dict(_flatten(tree))


def _is_operational(key: str) -> bool:
    parts = key.split(".")
    if "schema" in parts:  # a user's own field may be called anything
        return False
    return len(parts) > 1 and (bool(_OPERATIONAL.fullmatch(parts[-1])) or is_secret(parts[-1]))


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def _shown(value: Any) -> str:
    text = "(not set)" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:200]}..."
