"""One run's resolved settings, as plain data, and the checks that need nothing loaded."""

from __future__ import annotations

import dataclasses
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from toolshed.errors import ConfigError, ToolshedError, unknown
from toolshed.records.settings import differences, tool_settings
from toolshed.runtime.config import parse_tool_configs
from toolshed.tool_manifest import get_tool_class
from toolshed.tools_yaml import escape_interpolations

from .schema import CLUSTERS, Config, RecipeConfig, ServeConfig, Shard

Settings = dict[str, Any]


def checked(config: DictConfig, serving: bool) -> Settings:
    """Resolve a config, check it against the schemas, and fill in their defaults."""
    raw = cast(Settings, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    raw["tools"] = raw.get("tools") or {}
    cluster = {"kind": "local"} if raw.get("cluster") is None else raw["cluster"]
    if not isinstance(cluster, dict) or "kind" not in cluster:
        raise ConfigError(
            "The cluster's file has no kind. For Slurm, begin it with: defaults: [slurm, _self_]"
        )
    if cluster.get("kind") not in CLUSTERS:
        raise ConfigError(unknown("cluster.kind", cluster.get("kind"), CLUSTERS))
    if not isinstance(cluster.get("time", ""), str):
        raise ConfigError("Put cluster.time in quotes: without them YAML reads 4:00:00 as the number 14400.")
    if isinstance(cluster.get("setup"), str):
        cluster["setup"] = [cluster["setup"]]
    raw["cluster"] = _typed(CLUSTERS[cluster["kind"]], cluster, f"cluster ({cluster['kind']})")
    raw["shard"] = _typed(Shard, raw.get("shard", {}), "shard")
    settings = _typed(
        ServeConfig if serving else RecipeConfig if "recipe" in raw else Config, raw, "the config"
    )
    index, count = settings["shard"]["index"], settings["shard"]["count"]
    if not 1 <= count <= 10_000 or not 0 <= (index or 0) < count:
        raise ConfigError("shard.count must be from 1 to 10,000, and shard.index from 0 to shard.count - 1.")
    return settings


def as_config(settings: Settings) -> DictConfig:
    """The settings as a pipeline takes them. Text that looks like `${...}` stays text."""
    return cast(DictConfig, OmegaConf.create(escape_interpolations(settings)))


def pipeline_class(settings: Settings) -> type[Any]:
    target = (settings["pipeline"] or {}).get("_target_")
    if not target:
        raise ConfigError("No pipeline is chosen. Add pipeline=NAME, a config whose _target_ is its class.")
    try:
        return cast(type[Any], pkgutil.resolve_name(":".join(target.rsplit(".", 1))))
    except ToolshedError:
        raise
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"Cannot import the pipeline {target}: {error}") from error


def _typed(schema: type[Any], values: Any, where: str) -> Settings:
    names = [field.name for field in dataclasses.fields(schema)]
    if not isinstance(values, dict):
        raise ConfigError(f"{where} must be a mapping with the keys {', '.join(names)}.")
    for key in values:
        if key not in names:
            raise ConfigError(unknown(f"key in {where}", key, names))
    try:
        merged = OmegaConf.merge(OmegaConf.structured(schema), escape_interpolations(values))
        return cast(Settings, OmegaConf.to_container(merged, resolve=True))
    except (OmegaConfBaseException, TypeError) as error:
        key = getattr(error, "full_key", None) or "a value"
        raise ConfigError(f"In {where}, {key} is wrong: {str(error).splitlines()[0]}") from error


def check_tools(tools: Mapping[str, Any]) -> None:
    """Refuse unknown keys, classes and constructor arguments. No weights are loaded."""
    parse_tool_configs(tools)
    for name, tool in tools.items():
        tool = tool or {}
        if any(tool.get(key) for key in ("conda_env", "python", "requirements", "env_vars")):
            continue  # its module may import only in its own environment
        try:
            tool_class = get_tool_class(name, import_path=tool.get("import_path"))
        except ImportError as error:
            raise ConfigError(f"Cannot import the tool {name}: {error}. Check its import_path.") from error
        valid = _constructor_arguments(tool_class)
        for key in tool.get("args") or {}:
            if valid is not None and key not in valid:
                raise ConfigError(unknown(f"key in tools.{name}.args", key, valid))


def _constructor_arguments(tool_class: type) -> list[str] | None:
    """None if there is no telling: built-in tools hand `**options` to their base; a user's may not."""
    names: list[str] = []
    for base in (base for base in tool_class.__mro__ if "__init__" in vars(base)):
        parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
        names += [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        if not any(p.kind == p.VAR_KEYWORD for p in parameters):
            break
        if not base.__module__.startswith("toolshed."):
            return None
    return list(dict.fromkeys(names))


def tool_differences(running: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """The settings in which two tool sets could give other results, a line each."""

    def deciding(tools: Mapping[str, Any]) -> dict[str, Any]:
        return tool_settings({name: tool.model_dump() for name, tool in parse_tool_configs(tools).items()})

    return "\n".join(differences(deciding(running), deciding(wanted)))
