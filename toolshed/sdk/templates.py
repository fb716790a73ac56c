"""Reply templates: Python's format strings, with one more kind of format for lists of numbers."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator, Mapping
from typing import Any

from toolshed.errors import ConfigError

_FIELD = re.compile(r"([A-Za-z]\w*)(\[\w+\])*")
#: `(.3f)` writes inner lists as tuples, and `[.3f]` as lists. What is inside formats each number.
_LIST_FORMAT = re.compile(r"(\()(.*)\)|(\[)(.*)\]")
#: `.3r` rounds to three decimals and drops trailing zeros, as `round` does.
_ROUNDED = re.compile(r"\.(\d\d?)r")


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if shape := _LIST_FORMAT.fullmatch(format_spec):
            brackets, each = ("()", shape[2]) if shape[1] else ("[]", shape[4])
            return f"[{', '.join(self._item(item, brackets, each) for item in value)}]"
        if digits := _ROUNDED.fullmatch(format_spec):
            return repr(round(float(value), int(digits[1])))
        return format(value, format_spec)

    def _item(self, item: Any, brackets: str, each: str) -> str:
        if not isinstance(item, list | tuple):
            return self.format_field(item, each)
        return brackets[0] + ", ".join(self._item(inner, brackets, each) for inner in item) + brackets[1]


def fill(template: str, fields: Mapping[str, Any]) -> str:
    return _Formatter().vformat(template, (), fields)


def field_names(template: str, where: str) -> Iterator[str]:
    """The fields that a template uses. Raises ConfigError for one that could run code or fill the memory."""
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ConfigError(f"{where}: {error}. Write a literal brace twice.") from None
    for _, name, spec, _ in parts:
        if name is not None:
            match = _FIELD.fullmatch(name)
            if match is None or re.search(r"\{|\d{4}", spec or ""):
                raise ConfigError(
                    f"{where}: write the field {{{name}}} as {{name}}, {{name:.3f}} or "
                    "{name[key]}, and a literal brace twice."
                )
            yield match[1]
