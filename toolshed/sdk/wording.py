"""A user's own descriptions and reply templates, for a model that was trained on other words than ours.

The file is a `tools.yaml`, as `toolshed-export-schemas` writes it, with an optional `replies` section.
"""

from __future__ import annotations

import os
import re
import string
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from toolshed._util.documents import read_document
from toolshed.errors import ConfigError, InputError, ToolFault, unknown
from toolshed.sdk.names import dotted

_OUTCOMES = ("ok", "no_result")
_SECTIONS = ("tools", "replies", "toolshed")  # the last holds a trainer's settings
_FIELD = re.compile(r"([A-Za-z]\w*)(\[\w+\])*")


@dataclass(frozen=True)
class MethodWording:
    """What replaces our words for one function. Whatever is missing stays ours."""

    description: str | None = None
    parameters: dict[str, str] = field(default_factory=dict)
    replies: dict[str, str] = field(default_factory=dict)  # by outcome

    def check(self, function: str, parameters: Collection[str], facts: Collection[str]) -> None:
        """Refuse names that the function does not have."""
        for name in self.parameters:
            if name not in parameters and not (name == "image_index" and "image" in parameters):
                raise ConfigError(f"wording of {function}: {unknown('parameter', name, parameters)}")
        fields = list(dict.fromkeys([*facts, *parameters, "text", "value"]))
        for template in self.replies.values():
            for name in _fields(function, template):
                if name not in fields:
                    raise ConfigError(f"wording of {function}: {unknown('template field', name, fields)}")

    def render(self, function: str, outcome: str, fields: Mapping[str, Any]) -> str:
        try:
            return self.replies[outcome].format_map(fields)
        except (LookupError, TypeError, ValueError) as error:  # the template is wrong, not the call
            raise ToolFault(
                f"The {outcome} template of {function} does not fit its result ({error!r}). Mend it in the "
                "wording file."
            ) from None


def read_wording(path: str | os.PathLike[str]) -> dict[str, MethodWording]:
    """The wording in a YAML or JSON file, by dotted function name."""
    try:
        return _parse(read_document(path, "wording file"))
    except InputError as error:
        raise ConfigError(str(error)) from None
    except ConfigError as error:
        raise ConfigError(f"The wording file {path} cannot be used: {error}") from None


def _parse(document: Any) -> dict[str, MethodWording]:
    sections = _expect(document, dict, "the file")
    for key in sections:
        if key not in _SECTIONS:
            raise ConfigError(unknown("section", key, _SECTIONS))
    found: dict[str, MethodWording] = {}
    for index, entry in enumerate(_expect(sections.get("tools") or [], list, "tools")):
        where = f"tools[{index}]"
        schema = _expect(entry, dict, where).get("tool_schema", entry)
        if not str(entry.get("class_name", "toolshed.")).startswith("toolshed."):
            continue  # another library's tool, in the same trainer's file
        function = _expect(
            _expect(schema, dict, where).get("function"), dict, f"{where}.tool_schema.function"
        )
        name = _dotted(function.get("name"), f"{where}'s name")
        parameters = _expect(function.get("parameters") or {}, dict, f"{name}'s parameters")
        texts = {
            str(key): _expect(value["description"], str, f"the description of {name}'s {key}")
            for key, value in _expect(
                parameters.get("properties") or {}, dict, f"{name}'s properties"
            ).items()
            if "description" in _expect(value, dict, f"{name}'s {key}")
        }
        description = function.get("description")
        found[name] = MethodWording(description and _expect(description, str, f"{name}'s description"), texts)
    for key, given in _expect(sections.get("replies") or {}, dict, "replies").items():
        name = _dotted(key, "a key of replies")
        by_outcome = isinstance(given, dict) and any(given.values())  # YAML reads a bare {x} as a mapping
        for outcome, template in (given if by_outcome else {"ok": given}).items():
            if outcome not in _OUTCOMES:
                raise ConfigError(f"replies.{name}: {unknown('outcome', outcome, _OUTCOMES)}")
            text = _expect(template, str, f"replies.{name}.{outcome} (quote it if it starts with a brace)")
            found.setdefault(name, MethodWording()).replies[outcome] = text
    return found


def _expect(value: Any, kind: type, where: str) -> Any:
    if not isinstance(value, kind):
        wanted = {"dict": "a mapping", "list": "a list", "str": "text"}[kind.__name__]
        raise ConfigError(f"{where} must be {wanted}, not {type(value).__name__}.")
    return value


def _dotted(name: Any, where: str) -> str:
    return dotted(_expect(name, str, where))


def _fields(function: str, template: str) -> Iterator[str]:
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ConfigError(f"wording of {function}: {error}. Write a literal brace twice.") from None
    for _, name, spec, _ in parts:
        if name is not None:
            match = _FIELD.fullmatch(name)
            if match is None or re.search(r"\{|\d{4}", spec or ""):
                raise ConfigError(
                    f"wording of {function}: write the field {{{name}}} as {{name}}, {{name:.3f}} or "
                    "{name[key]}, and a literal brace twice."
                )
            yield match[1]
