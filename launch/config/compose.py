"""From Hydra overrides to checked settings.

Hydra composes. This module makes its command line gentler: a wrong key is answered with the valid ones, a key
that a schema knows needs no `+` when the file leaves it out, and a path needs no quotes.
"""

from __future__ import annotations

import copy
import functools
import itertools
import math
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from toolshed._util.config_files import hydra_configs
from toolshed._util.interpolation import limited_interpolation
from toolshed.errors import ConfigError, unknown

from .launchers import adopt_launcher
from .settings import Settings, checked, config_errors, resolved

MAX_POINTS = 10_000
_TEXT_KEYS = ("out", "name", "data.path", "cluster.time", "cluster.account", "cluster.server")


def quoted(text: str) -> str:
    """Any text as the value of an override."""
    return QuotedString(text, Quote.single).with_quotes()


class Composer:
    """Composes one command's config. Users' folders are searched after the built-in one, as Hydra does."""

    def __init__(self, config_name: str, folders: Sequence[str] = (), serving: bool = False) -> None:
        self._name, self._folders, self._serving = config_name, folders, serving
        with hydra_configs(folders) as loader:
            self._own = [Path(source.path) for source in loader.get_sources() if source.provider == "user"]
        for folder in self._own:
            if not folder.is_dir():
                raise ConfigError(f"The config folder {folder} does not exist.")
        self._parser = OverridesParser.create(config_loader=loader)
        #: The names in a config group; none for a key that is not a group.
        self.options = functools.cache(loader.get_group_options)
        self._composed = functools.lru_cache(8)(self._run_hydra)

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

    @limited_interpolation()
    def points(self, lines: Sequence[str], multirun: bool) -> list[list[str]]:
        """The overrides of each run: one list, or with `multirun` the product of the swept values."""
        overrides = [self.parse(line) for line in lines]
        first = [self.parse(_first_value(o)) if o.is_discrete_sweep() else o for o in overrides]
        settings = self._composed(self._choices(first)).hydra
        if not settings.sweeper._target_.endswith("BasicSweeper"):
            raise ConfigError("Only Hydra's basic sweeper is supported. Drop the hydra/sweeper setting.")
        multirun = multirun or settings.mode == RunMode.MULTIRUN
        if multirun:
            overrides[:0] = [
                self.parse(f"{key}={value}") for key, value in (settings.sweeper.params or {}).items()
            ]
        axes = {o.get_key_element(): _values(o, multirun) for o in overrides if not o.is_delete()}
        if math.prod(map(len, axes.values())) > MAX_POINTS:
            raise ConfigError(f"A sweep can have at most {MAX_POINTS:,} runs. Split it.")
        deletions = [o.input_line or "" for o in overrides if o.is_delete()]
        return [[*point, *deletions] for point in itertools.product(*axes.values())]

    @limited_interpolation()
    def compose(self, lines: Sequence[str]) -> Settings:
        overrides = [self.parse(line) for line in lines]
        choices = self._choices(overrides)
        values = [o for o in overrides if o.input_line not in choices]
        with config_errors():
            given = with_new_keys = choices
            for override in (o for o in values if not o.is_delete()):
                forced = f"++{(override.input_line or '').lstrip('+')}"
                given += (forced,)
                if not (adds := override.is_add() or override.is_force_add()):
                    _require_key(self._composed(with_new_keys), override.key_or_group, must_exist=False)
                if adds or isinstance(override.value(), dict | list):
                    with_new_keys = given
            composed = self._composed(given)
            HydraConfig.instance().set_config(composed)  # for ${hydra:...}
            config = copy.deepcopy(_ours(composed))
            OmegaConf.set_struct(config, False)
            adopt_launcher(config, composed.hydra, lines)
            for override in filter(Override.is_delete, values):  # Hydra cannot delete a null or a list's item
                _require_key(config, override.key_or_group, must_exist=True)
                parent, _, last = override.key_or_group.rpartition(".")
                node = OmegaConf.select(config, parent)
                del node[last if isinstance(node, DictConfig) else int(last)]
            return checked(resolved(config, map(str, config)), self._serving)

    def _choices(self, overrides: Sequence[Override]) -> tuple[str, ...]:
        """The overrides that choose files or set Hydra's own keys, as opposed to setting our values."""
        lines = []
        for override in overrides:
            group, option = override.key_or_group, override.value()
            options = [] if isinstance(option, dict) else self.options(group)
            if options and isinstance(option, str) and "/" not in option and option not in options:
                raise ConfigError(unknown(f"choice of {group}", option, options))
            if options or override.is_hydra_override():
                lines.append(override.input_line or "")
        return tuple(lines)

    def _run_hydra(self, lines: tuple[str, ...]) -> DictConfig:
        with hydra_configs(self._folders):
            composed = hydra.compose(self._name, list(lines), return_hydra_config=True)
        for name in (f"{group}/{option}.yaml" for group, option in composed.hydra.runtime.choices.items()):
            for own in (folder / name for folder in self._own if (folder / name).exists()):
                built_in = Path(str(resources.files("toolshed.conf") / name))
                if built_in.exists() and not own.samefile(built_in):
                    raise ConfigError(f"{own} is hidden by the built-in {name}. Give it another name.")
        return composed


def _values(override: Override, multirun: bool) -> list[str]:
    """One override for each value that this one takes in a sweep."""
    key, line = override.get_key_element(), override.input_line
    if not override.is_sweep_override():
        return [f"{key}={override.get_value_element_as_str()}"]
    if not multirun:
        raise ConfigError(
            f"{line} has several values. To run each, add --multirun. "
            f"A list is written {key}=[a,b], and text with a comma \"{key}='a,b'\"."
        )
    if override.is_hydra_override() or not override.is_discrete_sweep():
        raise ConfigError(f"Cannot sweep over {line}. Give a,b or range(...), for a key that is not Hydra's.")
    return [f"{key}={value}" for value in itertools.islice(override.sweep_string_iterator(), MAX_POINTS + 1)]


def _first_value(sweep: Override) -> str:
    for value in sweep.sweep_string_iterator():
        return f"{sweep.get_key_element()}={value}"
    raise ConfigError(f"{sweep.input_line} has no values.")


def _ours(config: DictConfig) -> DictConfig:
    """The config without Hydra's own section."""
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def _require_key(config: DictConfig, key: str, must_exist: bool) -> None:
    """Refuse a key that is not in the files, unless a schema will check it later."""
    parts = key.replace("[", ".").replace("]", "").split(".")
    node: Any = OmegaConf.to_container(_ours(config))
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
            hint = f" If you mean a new key, write +{key}=..." if depth and not must_exist else ""
            raise ConfigError(unknown(where, part, map(str, node) if isinstance(node, dict) else ()) + hint)
        node = node[part]
