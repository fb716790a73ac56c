"""Refuse a version of a library that an adapter to its private parts was not tested with."""

from __future__ import annotations

import importlib.metadata
import re

from toolshed.errors import ConfigError


def check_version(package: str, lowest: str, below: str) -> None:
    """Raise ConfigError unless the installed version is `lowest` or later, and earlier than `below`."""
    try:
        found = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # a checkout on the path, which has no metadata
        found = str(getattr(importlib.import_module(package), "__version__", "unknown"))
    if not _numbers(lowest) <= _numbers(found) < _numbers(below):
        raise ConfigError(
            f"Toolshed relies on private parts of {package} that it has tested from {lowest} to before "
            f"{below}, and this is {found}. Run: pip install '{package}>={lowest},<{below}'"
        )


def _numbers(version: str) -> list[int]:
    """`0.10.0.dev0` counts as `0.10.0`, whose private parts it already has."""
    return [int(number) for number in re.findall(r"\d+", re.split(r"[^\d.]", version)[0])]
