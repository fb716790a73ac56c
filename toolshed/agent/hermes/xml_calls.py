"""Calls written as tags, as two families of models are trained to write them.

Qwen3.5 and Qwen3-Coder: `<function=NAME> <parameter=KEY>VALUE</parameter> </function>`.
GLM: `NAME <arg_key>KEY</arg_key> <arg_value>VALUE</arg_value>`.

A string has no quotes there, so only the function's schema can tell the text "5" from the number.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from toolshed.agent.hermes.json_calls import read_call
from toolshed.agent.messages import ToolCall
from toolshed.sdk.spec import Schema


class _Syntax(NamedTuple):
    name: re.Pattern[str]
    argument: re.Pattern[str]
    end: re.Pattern[str]


_QWEN = _Syntax(
    re.compile(r"\s*+<function=([^<>\n]{1,200})>"),
    # A value may hold tags, so its closing tag counts only where the call goes on. Models also omit it.
    re.compile(
        r"\s*+<parameter=([^<>\n]{1,200})>\n?(.*?)\n?"
        r"(?:</parameter>(?=\s*+(?:<parameter=|</function>|</tool_call>|\Z))"
        r"|(?=(?<=\n)<parameter=|</function>\s*+(?:</tool_call>|\Z)))",
        re.DOTALL,
    ),
    re.compile(r"\s*+(?:</function>|(?=</tool_call>|\Z))"),
)
_GLM = _Syntax(
    re.compile(r"\s*+([\w.-]{1,200})(?=\s*+(?:<arg_key>|</tool_call>))"),
    re.compile(
        r"\s*+<arg_key>([^<>]{1,200})</arg_key>\s*+<arg_value>(.*?)</arg_value>"
        r"(?=\s*+(?:<arg_key>|</?tool_call>|\Z))",
        re.DOTALL,
    ),
    re.compile(r"\s*+(?=</?tool_call>|\Z)"),
)
_WORDS = {"true": True, "false": False, "null": None, "none": None}  # Qwen's template writes Python's


def read_xml_call(
    text: str, position: int, functions: Mapping[str, Schema], lenient: Callable[[str], list[Any]]
) -> tuple[ToolCall, int] | None:
    """The call that starts at `position` and where it ends, or None if there is no whole one.

    Args:
        functions: The schema of each function's parameters.
        lenient: Reads a value that is not strict JSON, and gives an empty list if it cannot.
    """
    for syntax in (_QWEN, _GLM):
        if opening := syntax.name.match(text, position):
            break
    else:
        return None
    name, position = opening[1].strip(), opening.end()
    properties = functions.get(name, {}).get("properties") or {}
    arguments: dict[str, Any] = {}
    while found := syntax.argument.match(text, position):
        key, position = found[1].strip(), found.end()
        if key in arguments:
            return None
        arguments[key] = _typed(found[2], _types(properties.get(key)), lenient)
    end = syntax.end.match(text, position)
    return end and (read_call(name, arguments), end.end())


def _typed(text: str, types: set[str], lenient: Callable[[str], list[Any]]) -> Any:
    """A value as its parameter's type. Text that is none, such as `$mask`, stays for the tool to judge."""
    word = text.strip()
    if word.lower() in _WORDS:
        value = _WORDS[word.lower()]
        return value if "string" not in types or ("null" if value is None else "boolean") in types else text
    if types - {"null"} == {"string"}:
        return text
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(word, strict=False)
    values = lenient(word)
    return values[0] if len(values) == 1 else text if "string" in types else word


def _types(schema: Any) -> set[str]:
    if not isinstance(schema, Mapping):
        return set()
    given = schema.get("type") or ()
    types = {given} if isinstance(given, str) else set(given)
    if any(isinstance(choice, str) for choice in schema.get("enum", ())):
        types.add("string")
    return types.union(*map(_types, [*schema.get("anyOf", ()), *schema.get("oneOf", ())]))
