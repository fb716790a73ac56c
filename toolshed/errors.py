"""Errors, sorted by who can act on them. All are picklable, so they can cross Ray."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class ToolshedError(Exception):
    """The root of Toolshed's errors. The message names the cause and the fix."""


class ConfigError(ToolshedError, ValueError):
    """A setting, path or layout is wrong. The person who runs the program can mend it."""


class InputError(ToolshedError, ValueError):
    """A user's file cannot be read, or is past a stated limit."""


class BadCall(ToolshedError, ValueError):
    """Raised by a tool whose arguments are wrong. The model reads the message, so say what to send."""


class ToolFault(ToolshedError, RuntimeError):
    """The machinery failed (memory, a dead worker, a time-out). Never show it to a model or score it."""


class StartError(ToolshedError, RuntimeError):
    """A cluster, toolkit or tool could not be started or reached."""


class MissingExtra(ToolshedError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is not installed. In Toolshed's checkout, run: pip install '.[{extra}]'"
        ) from error


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """The message for a name that is not among the valid ones."""
    names = list(valid)
    shown = str(name)[:100]
    close = difflib.get_close_matches(shown, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"Unknown {kind} {shown!r}.{hint} Valid: {', '.join(names) or 'none'}."
