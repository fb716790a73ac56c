"""One run's resolved settings, as plain data, and the checks that need nothing loaded."""

from __future__ import annotations

import contextlib
import pkgutil
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from toolshed._util.settings import parse_settings
from toolshed.errors import ConfigError, ToolshedError, unknown
from toolshed.records.settings import differences
from toolshed.run_settings import tool_settings
from toolshed.runtime.config import parse_tool_configs
from toolshed.sdk.tool_args import checked_args
from toolshed.tool_manifest import get_tool_class
from toolshed.tools_yaml import escape_interpolations

from .schema import CLUSTERS, Config, RecipeConfig, ServeConfig

Settings = dict[str, Any]


@contextlib.contextmanager
def config_errors() -> Iterator[None]:
    """Turn OmegaConf's errors into one line that names the key."""
    try:
        yield
    except MissingMandatoryValue as error:
        raise ConfigError(f"{error.full_key} is not set. Add {error.full_key}=... to the command.") from error
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from error


def resolved(config: DictConfig, keys: Iterable[str]) -> Settings:
    """These top-level keys as plain data. Their `${...}` may refer to any other."""
    values = {key: config[key] for key in keys}
    return {
        key: OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        if OmegaConf.is_config(value)
        else value
        for key, value in values.items()
    }


def checked(raw: Settings, serving: bool) -> Settings:
    """Check resolved settings against the schemas, and fill in their defaults."""
    raw["tools"] = raw.get("tools") or {}
    for tool in raw["tools"] if raw.get("wording") else ():
        raw["tools"][tool] = _with_wording(raw["tools"][tool] or {}, raw["wording"])
    cluster = {"kind": "local"} if raw.get("cluster") is None else raw["cluster"]
    if not isinstance(cluster, dict) or "kind" not in cluster:
        raise ConfigError(
            "The cluster's file has no kind. For Slurm, begin it with: defaults: [slurm, _self_]"
        )
    if cluster.get("kind") not in CLUSTERS:
        raise ConfigError(unknown("cluster.kind", cluster.get("kind"), CLUSTERS))
    raw["cluster"] = parse_settings(CLUSTERS[cluster["kind"]], cluster, "cluster").model_dump()
    kind = ServeConfig if serving else RecipeConfig if "recipe" in raw else Config
    return parse_settings(kind, raw, "").model_dump()


def _with_wording(tool: Settings, wording: str) -> Settings:
    """A user's own class is left alone, since its constructor may not take a wording."""
    is_built_in = (tool.get("import_path") or "toolshed.").startswith("toolshed.")
    return tool | {"args": {"wording": wording} | (tool.get("args") or {})} if is_built_in else tool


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
        checked_args(tool_class, tool.get("args") or {}, f"tools.{name}.args")


def tool_differences(running: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """The settings in which two tool sets could give other results, a line each."""

    def deciding(tools: Mapping[str, Any]) -> dict[str, Any]:
        return tool_settings({name: tool.model_dump() for name, tool in parse_tool_configs(tools).items()})

    return "\n".join(differences(deciding(running), deciding(wanted)))
