"""The functions that a recipe names by `_target_`: its trainers, and the builders of its model and data."""

from __future__ import annotations

import functools
import inspect
import json
import pkgutil
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from toolshed.errors import ConfigError, ToolshedError, unknown
from toolshed.values.trusted import hash_bytes

from .steps import locked


class Target:
    """A function with its own settings. Of the standard arguments, it gets those that it declares."""

    def __init__(self, node: Mapping[str, Any], where: str) -> None:
        if not isinstance(name := node.get("_target_"), str):
            raise ConfigError(f"{where}._target_ is not set. Name a function, as package.module.function.")
        try:
            self._function: Callable[..., Any] = pkgutil.resolve_name(name)
            self._parameters = inspect.signature(self._function).parameters
        except ToolshedError:
            raise
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise ConfigError(f"Cannot import {where}._target_ {name!r}: {error}") from error
        self._takes_all = any(each.kind == each.VAR_KEYWORD for each in self._parameters.values())
        self._node, self._where = node, where
        self._own = {
            key: _partial(value, f"{where}.{key}") for key, value in node.items() if key != "_target_"
        }

    def check(self, standard: Collection[str], **known: Any) -> None:
        """Refuse unknown and missing keys. A `check_NAME` beside the function may refuse more.

        That function gets the node's keys, and those of the `known` standard arguments that it names.
        """
        valid = [
            name for name, p in self._parameters.items() if p.kind != p.VAR_KEYWORD and name not in standard
        ]
        for key in self._own:
            if key in standard or not (self._takes_all or key in valid):
                raise ConfigError(unknown(f"key of {self._where}", key, valid))
        for name in valid:
            if name not in self._own and self._parameters[name].default is inspect.Parameter.empty:
                raise ConfigError(f"{self._where}.{name} is not set. Add +{self._where}.{name}=...")
        if own_check := self._beside("check"):
            named = inspect.signature(own_check).parameters
            own_check(**{key: value for key, value in known.items() if key in named}, **self._own)

    def describe(self, **standard: Any) -> str:
        """What a `describe_NAME` beside the function says that it would do, for a dry run."""
        describe = self._beside("describe")
        return str(describe(**self._declared(standard), **self._own)) if describe else ""

    def declares(self, name: str) -> bool:
        return name in self._parameters

    def __call__(self, **standard: Any) -> Any:
        return self._function(**self._declared(standard), **self._own)

    def _declared(self, standard: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in standard.items() if self._takes_all or self.declares(key)}

    def _beside(self, prefix: str) -> Callable[..., Any] | None:
        return getattr(
            sys.modules.get(self._function.__module__), f"{prefix}_{self._function.__name__}", None
        )

    def build(self, inputs: Path, name: str, **standard: Any) -> Path:
        """The folder that a builder fills. It is named after the settings, and built once."""
        digest = hash_bytes(json.dumps(self._node, sort_keys=True, default=str).encode())[:8]
        folder = inputs / f"{name}-{digest}"
        if not (folder / ".built").exists():
            folder.mkdir(parents=True, exist_ok=True)
            with locked(folder):
                self(out=folder, **standard)
                (folder / ".built").touch()
        return folder


def _partial(value: Any, where: str) -> Any:
    """A nested node with `_partial_: true` becomes its function, as in Hydra."""
    if not (isinstance(value, Mapping) and value.get("_partial_") and "_target_" in value):
        return value
    inner = Target({key: item for key, item in value.items() if key != "_partial_"}, where)
    return functools.partial(inner._function, **inner._own)
