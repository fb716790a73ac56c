"""The runner's own settings, and which of a config's settings decide a run's results.

A setting decides results unless its type is marked `Operational`, or it is a secret.
"""

from __future__ import annotations

import contextlib
import fnmatch
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic

from toolshed._util.files import plain
from toolshed._util.operational import Operational, operational_names
from toolshed._util.redaction import is_secret, redact
from toolshed.records.settings import flatten
from toolshed.tool_manifest import get_tool_class

_GROUPS = ("pipeline", "data", "policy", "recipe", "seed")
#: The places in a config that describe a provider, whose constructor marks its operational settings.
_PROVIDER_NODES = ("policy", "data.judge", "recipe.student")
#: Settings that came after Toolshed 0.2.0, each with the value that does what was done before. At that value
#: a setting is left out, so that older runs keep their default folder and resume. Null needs no entry.
ADDED_SETTINGS: Mapping[str, Any] = {"pipeline.working_pixels": 4_000_000}


class RunnerSettings(pydantic.BaseModel, strict=True):
    """The keys under `pipeline` that every pipeline has. It checks its other keys itself."""

    concurrency: Operational[int] = pydantic.Field(default=8, ge=1)
    retries: Operational[int] = pydantic.Field(default=2, ge=0)
    repeat_side_effects: Operational[bool | None] = False


def deciding_settings(config: Mapping[str, Any], pipeline: Any = None) -> dict[str, Any]:
    """The settings that can change a result, by dotted key.

    Args:
        config: The whole config.
        pipeline: A pipeline or its class, for its `settings_types` and `operational`.
    """
    types = [("pipeline", RunnerSettings), *getattr(pipeline, "settings_types", {}).items()]
    types += [(place, provider_class(node)) for place, node in _provider_nodes(config)]
    patterns = [*getattr(pipeline, "operational", ())]
    patterns += [f"{place}.{name}" for place, kind in types for name in operational_names(kind)]
    flat = _flat({group: config[group] for group in _GROUPS if group in config})
    flat = {key: value for key, value in flat.items() if ADDED_SETTINGS.get(key) != value}
    return _without(flat | tool_settings(config.get("tools") or {}), patterns)


def tool_settings(tools: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide tools' results, from their configs or from `toolkit.versions()`."""
    flat: dict[str, Any] = {}
    for name, tool in tools.items():
        if isinstance(tool, Mapping):
            kept = {key: tool[key] for key in ("import_path", "version", "args") if tool.get(key)}
            marked = [f"tools.{name}.args.{key}" for key in _operational_args(name, tool)]
            flat |= {f"tools.{name}": "on"} | _without(_flat({f"tools.{name}": kept}), marked)
    return flat


def provider_class(node: Mapping[str, Any]) -> Any:
    """What builds the provider that a node describes. For one that names none, the base of API providers."""
    from toolshed.agent import providers

    known = providers.PROVIDERS.get(str(node.get("name")).lower(), "api:ApiProvider")
    try:
        return pkgutil.resolve_name(node.get("_target_") or f"{providers.__name__}.{known}")
    except (ImportError, AttributeError, ValueError):  # building the provider says what is wrong
        return None


def _provider_nodes(config: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for place in _PROVIDER_NODES:
        node: Any = config
        for key in place.split("."):
            node = node.get(key) if isinstance(node, Mapping) else None
        if isinstance(node, Mapping) and node.keys() - {"name", "_target_"}:
            yield place, node


def _operational_args(name: str, tool: Mapping[str, Any]) -> set[str]:
    if tool.get("args"):
        with contextlib.suppress(Exception):  # it may import only in its own environment; then all args count
            return operational_names(get_tool_class(name, import_path=tool.get("import_path")))
    return set()


def _flat(tree: Mapping[str, Any]) -> dict[str, Any]:
    """A field of a user's JSON Schema is no secret, even if it is called `token`."""
    flat = flatten(plain(redact(tree)))
    return {key: value for key, value in flat.items() if ".schema." in key or not is_secret(key)}


def _without(flat: Mapping[str, Any], patterns: list[str]) -> dict[str, Any]:
    patterns = [*patterns, *(f"{pattern}.*" for pattern in patterns)]
    return {
        key: value
        for key, value in flat.items()
        if not any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns)
    }
