"""The names in a model's code: `$name`, and which of the episode's variables it may look at."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from toolshed.sandbox.protocol import MODULES

#: No stored variable takes the place of these.
PRESET_NAMES = frozenset({*MODULES, "toolkit"})

_REFERENCE = re.compile(r"\$([^\W\d]\w*)")
_PIECE = re.compile(  # a comment, a string (closed or not, so that nothing is scanned twice), or $name
    r"""#.*|('{3}|"{3}|'|")(?:\\[\s\S]?|(?!\1)[^\\])*+\1?|""" + _REFERENCE.pattern
)
_LOOKS_AT_ALL = frozenset({"globals", "locals", "vars", "dir", "eval", "exec"})


def without_dollars(code: str, stored: Mapping[str, Any]) -> str:
    """Models write `$name` in code as they do elsewhere. It is the variable, or in a string its text."""

    def in_string(use: re.Match[str]) -> str:
        if use[1] not in stored:
            return use[0]
        return str(stored[use[1]]).encode("unicode_escape").decode().replace("'", "\\'").replace('"', '\\"')

    def mended(piece: re.Match[str]) -> str:
        return piece[2] or (_REFERENCE.sub(in_string, piece[0]) if piece[1] else piece[0])

    return _PIECE.sub(mended, code) if "$" in code else code


def words_of(code: str) -> set[str]:
    return set(re.findall(r"\w+", code))


def mentioned(words: set[str], stored: Mapping[str, Any]) -> set[str]:
    """The stored variables that code with these words may look at. Only they are copied into the sandbox."""
    return (set(stored) if words & _LOOKS_AT_ALL else words & stored.keys()) - PRESET_NAMES


def explicit_names(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """From a call's `variables` argument."""
    return {name.removeprefix("$"): value for name, value in (given or {}).items()}
