"""Modules of the original whose contents live elsewhere here."""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

#: For each package, its aliased modules, and the module that has their names.
_ALIASES = {
    "toolshed.formats": {"verl": "toolshed.formats", "sharegpt_simple": "toolshed.formats"},
    "toolshed.integration": {
        "weave_trace": "toolshed._compat.functions",
        "base_provider": "toolshed.agent.providers.base",
    },
}
_RENAMED = {"BaseLLMProvider": "Provider"}


class _Alias(types.ModuleType):
    def __init__(self, name: str, target: str) -> None:
        super().__init__(name)
        self._target = target

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self._target), _RENAMED.get(name, name))


def add_aliased_modules(package: str) -> None:
    """Make a package's aliased modules importable. What they stand for loads on first use."""
    for name, target in _ALIASES.get(package, {}).items():
        module = sys.modules[f"{package}.{name}"] = _Alias(f"{package}.{name}", target)
        setattr(sys.modules[package], name, module)
