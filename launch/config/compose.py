"""From Hydra overrides to checked settings.

Hydra chooses and merges the files. Values are set here, so that a wrong key is answered with the valid ones,
and so that a key which a schema knows needs no `+` when the file leaves it out.
"""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from toolshed.errors import ConfigError, unknown

from .settings import Settings, checked

MAX_POINTS = 10_000
_TEXT_KEYS = ("out", "name", "data.path", "cluster.time", "cluster.account", "cluster.server")


def quoted(text: str) -> str:
    """Any text as the value of an override."""
    return QuotedString(text, Quote.single).with_quotes()


class Composer:
    """Composes one command's config. Users' folders are searched after the built-in one, as Hydra does."""

    def __init__(self, config_name: str, folders: Sequence[str] = (), serving: bool = False) -> None:
        self._name, self._serving = config_name, serving
        named = [*folders, *os.environ.get("TOOLSHED_CONFIG_DIR", "").split(os.pathsep)]
        self._folders = [Path(folder).expanduser().absolute() for folder in named if folder]
        version.setbase("1.3")
        setup_globals()
        search_path = create_config_search_path("pkg://toolshed.conf")
        for folder in self._folders:
            if not folder.is_dir():
                raise ConfigError(f"The config folder {folder} does not exist.")
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
        self._loader = ConfigLoaderImpl(search_path)
        self._parser = OverridesParser.create(config_loader=self._loader)
        self._merged: dict[tuple[str, ...], DictConfig] = {}

    def options(self, group: str) -> list[str]:
        return self._loader.get_group_options(group)

    def parse(self, line: str) -> Override:
        """One override. A plain value that Hydra's grammar refuses, such as `photos (é)`, is text."""
        key, equals, value = line.partition("=")
        plain = bool(equals) and not re.match(r"""[\[{'"]|\w+\(.*\)$""", value)
        try:
            override = self._parser.parse_overrides([line])[0]
        except HydraException as error:
            if plain and re.fullmatch(r"\+*[\w./@-]+", key):
                return self._parser.parse_overrides([f"{key}={quoted(value)}"])[0]
            reason = str(error).partition("\n")[0]
            raise ConfigError(f"Cannot read the override {line!r} ({reason}). Write key=value.") from error
        if override.key_or_group in _TEXT_KEYS and isinstance(override.value(), int | float):
            return self._parser.parse_overrides([f"{key}={quoted(value)}"])[0]  # 007 is not 7
        return override

    def points(self, lines: Sequence[str], multirun: bool) -> list[list[str]]:
        """The overrides of each run: one list, or with `multirun` the product of the swept values."""
        overrides = [self.parse(line) for line in lines]
        first = [self.parse(_first_value(o)) if o.is_discrete_sweep() else o for o in overrides]
        hydra = self._merge([o for o in first if o.is_hydra_override() or self._is_group(o)]).hydra
        if not hydra.sweeper._target_.endswith("BasicSweeper"):
            raise ConfigError("Only Hydra's basic sweeper is supported. Drop the hydra/sweeper setting.")
        multirun = multirun or hydra.mode == RunMode.MULTIRUN
        if multirun:
            overrides[:0] = [
                self.parse(f"{key}={value}") for key, value in (hydra.sweeper.params or {}).items()
            ]
        try:
            self._loader.validate_sweep_overrides_legal(
                overrides, RunMode.MULTIRUN if multirun else RunMode.RUN, from_shell=True
            )
            size = 1
            for override in filter(Override.is_discrete_sweep, overrides):
                size *= sum(1 for _ in zip(override.sweep_iterator(), range(MAX_POINTS + 1), strict=False))
            if size > MAX_POINTS:
                raise ConfigError(f"A sweep can have at most {MAX_POINTS:,} runs. Split it.")
            deletions = [o.input_line or "" for o in overrides if o.is_delete()]
            points = BasicSweeper.split_arguments([o for o in overrides if not o.is_delete()], None)[0]
        except HydraException as error:
            raise ConfigError(str(error)) from error
        return [[*point, *deletions] for point in points]

    def compose(self, lines: Sequence[str]) -> Settings:
        overrides = [self.parse(line) for line in lines]
        choices = [o for o in overrides if o.is_hydra_override() or self._is_group(o)]
        merged = self._merge(choices)
        HydraConfig.instance().set_config(merged)  # for ${hydra:...}
        config = copy.deepcopy(merged)
        OmegaConf.set_struct(config, False)
        del config["hydra"]
        try:
            _adopt_launcher(config, merged.hydra, lines)
            for override in overrides:
                if not any(override is choice for choice in choices):
                    _apply(config, override)
            return checked(config, self._serving)
        except MissingMandatoryValue as error:
            raise ConfigError(
                f"{error.full_key} is not set. Add {error.full_key}=... to the command."
            ) from error
        except OmegaConfBaseException as error:
            raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from error

    def _is_group(self, override: Override) -> bool:
        is_value = isinstance(override.value(), dict)
        return not is_value and self._loader.repository.group_exists(override.key_or_group)

    def _merge(self, choices: Sequence[Override]) -> DictConfig:
        lines = tuple(choice.input_line or "" for choice in choices)
        if lines not in self._merged:
            for choice in filter(self._is_group, choices):
                group, option = choice.key_or_group, choice.value()
                if isinstance(option, str) and "/" not in option and option not in self.options(group):
                    raise ConfigError(unknown(f"choice of {group}", option, self.options(group)))
            try:
                merged = self._loader.load_configuration(self._name, list(lines), RunMode.RUN)
            except UnicodeDecodeError as error:
                folders = ", ".join(map(str, self._folders))
                raise ConfigError(f"A chosen file in {folders} is not UTF-8. Save it as that.") from error
            except (HydraException, yaml.YAMLError, ValueError, OSError, RecursionError) as error:
                raise ConfigError(f"Cannot compose {self._name}: {str(error) or error.__cause__}") from error
            self._refuse_hidden_files(merged.hydra.runtime.choices)
            self._merged[lines] = merged
        return self._merged[lines]

    def _refuse_hidden_files(self, choices: DictConfig) -> None:
        for name in (f"{group!s}/{option}.yaml" for group, option in choices.items()):
            for own in (folder / name for folder in self._folders if (folder / name).exists()):
                built_in = Path(str(resources.files("toolshed.conf") / name))
                if built_in.exists() and not own.samefile(built_in):
                    raise ConfigError(f"{own} is hidden by the built-in {name}. Give it another name.")


def _first_value(sweep: Override) -> str:
    for value in sweep.sweep_string_iterator():
        return f"{sweep.get_key_element()}={value}"
    raise ConfigError(f"{sweep.input_line} has no values.")


def _apply(config: DictConfig, override: Override) -> None:
    key, value = override.key_or_group, override.value()
    if not (override.is_add() or override.is_force_add()):
        _require_key(config, key, must_exist=override.is_delete())
    if override.is_delete():
        parent, _, last = key.rpartition(".")
        node = OmegaConf.select(config, parent)
        del node[last if isinstance(node, DictConfig) else int(last)]
    else:
        OmegaConf.update(config, key, value, merge=True, force_add=True)


def _require_key(config: DictConfig, key: str, must_exist: bool) -> None:
    """Refuse a key that is not in the files, unless a schema will check it later."""
    parts = key.replace("[", ".").replace("]", "").split(".")
    node: Any = OmegaConf.to_container(config)
    for depth, part in enumerate(parts):
        in_data = (parts[0], depth, parts[2:3]) == ("recipe", 3, ["data"])
        if not must_exist and (in_data or (parts[0], depth) in (("cluster", 1), ("tools", 2))):
            return
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        if not isinstance(node, dict) or part not in node:
            if node == {} and depth and not must_exist:  # an empty mapping is there to be filled
                return
            where = f"key in {'.'.join(parts[:depth])}" if depth else "key"
            hint = f" To add it, write +{key}=..." if depth and not must_exist else ""
            raise ConfigError(unknown(where, part, map(str, node) if isinstance(node, dict) else ()) + hint)
        node = node[part]


def _adopt_launcher(config: DictConfig, hydra: DictConfig, lines: Sequence[str]) -> None:
    """Read `hydra/launcher=submitit_slurm` as `cluster=slurm`.

    The plug-in's own launcher would run the pipeline once on every node and lose errors on all but the first.
    """
    kind = hydra.launcher._target_.rpartition(".")[2]
    if kind in ("BasicLauncher", "LocalLauncher"):
        return
    if kind != "SlurmLauncher":
        raise ConfigError(unknown("Hydra launcher", kind, ["basic", "submitit_local", "submitit_slurm"]))
    from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf

    if config.cluster.kind != "slurm":
        config.cluster = {"kind": "slurm", "server": config.cluster.get("server")}
    defaults: Any = OmegaConf.to_container(OmegaConf.structured(SlurmQueueConf))
    given: Any = OmegaConf.to_container(hydra.launcher)
    named = {line.partition("=")[0].partition("hydra.launcher.")[2] for line in lines}
    renamed = {"cpus_per_task": "cpus_per_node", "max_num_timeout": "max_requeues", "name": "job_name"}
    renamed |= {"gpus_per_task": "gpus_per_node", "additional_parameters": "sbatch", "timeout_min": "time"}
    for key, raw in given.items():
        if key in ("submitit_folder", "stderr_to_stdout") or (raw == defaults.get(key) and key not in named):
            continue
        value = hydra.launcher[key]
        if key == "tasks_per_node":
            if value != 1:
                raise ConfigError("Each node runs one Ray, so hydra.launcher.tasks_per_node must be 1.")
        elif key == "signal_delay_s":
            OmegaConf.update(config, "cluster.sbatch.signal", f"USR2@{value}")
        elif key in ("comment", "exclude", "gres", "cpus_per_gpu", "mem_per_gpu", "mem_per_cpu"):
            OmegaConf.update(config, f"cluster.sbatch.{key}", value)
        elif value is not None:
            OmegaConf.update(
                config, f"cluster.{renamed.get(key, key)}", str(value) if key == "timeout_min" else value
            )
