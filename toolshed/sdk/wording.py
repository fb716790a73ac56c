"""A user's own descriptions and reply templates, for a model that was trained on other words than ours.

The file is a `tools.yaml`, as `toolshed-export-schemas` writes it, with the optional sections `replies`,
`episode` and `prompt`. `toolshed learn-wording` writes one, and docs/wording.md describes it.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pydantic

from toolshed._util.documents import read_document
from toolshed._util.home import home
from toolshed._util.settings import parse_settings
from toolshed.errors import ConfigError, InputError, ToolFault, unknown
from toolshed.sdk.names import dotted
from toolshed.sdk.spec import Schema, ToolSpec
from toolshed.sdk.templates import field_names, fill

_OUTCOMES = ("ok", "no_result")
_SECTIONS = ("tools", "replies", "episode", "prompt", "toolshed")  # the last holds a trainer's settings
#: The name that stands for the wording of the paper's released checkpoint, in place of a file.
RELEASED = "spacetools"


class EpisodeWording(pydantic.BaseModel, frozen=True, extra="forbid", strict=True):
    """The `episode` section: what an episode itself shows, whichever tool is called."""

    #: Show the file's schemas in the file's order, with its types, and not only its descriptions.
    exact_schemas: bool = False
    #: The reply to a bad call or a tool's error, with `{text}` for our own words.
    error: str = "{text}"
    #: Whether a reply ends by naming the images that it added and the values that it replaced.
    notes: bool = True

    @pydantic.field_validator("error")
    @classmethod
    def _only_text(cls, template: str) -> str:
        if set(field_names(template, "episode.error")) - {"text"}:
            raise ValueError("its only field is {text}")
        return template


class PromptWording(pydantic.BaseModel, frozen=True, extra="forbid", strict=True):
    """The `prompt` section, with two fields of `toolshed.agent.PromptSpec`."""

    system_prompt: str | None = None
    tools_prompt: str | None = None


@dataclass(frozen=True)
class MethodWording:
    """What replaces our words for one function. Whatever is missing stays ours."""

    description: str | None = None
    parameters: dict[str, str] = field(default_factory=dict)
    replies: dict[str, str] = field(default_factory=dict)  # by `outcome` or `outcome.status`
    episode: EpisodeWording = field(default_factory=EpisodeWording)
    #: With `exact_schemas`, the schema of the arguments, and the function's place among the others.
    exact_parameters: Schema | None = None
    position: int | None = None

    def check(self, function: str, parameters: Collection[str], facts: Collection[str]) -> None:
        """Refuse names that the function does not have."""
        for name in self.parameters:
            if name not in parameters and not (name == "image_index" and "image" in parameters):
                raise ConfigError(f"wording of {function}: {unknown('parameter', name, parameters)}")
        fields = list(dict.fromkeys([*facts, *parameters, "text", "value"]))
        for template in self.replies.values():
            for name in field_names(template, f"wording of {function}"):
                if name not in fields:
                    raise ConfigError(f"wording of {function}: {unknown('template field', name, fields)}")

    def render(self, function: str, outcome: str, fields: Mapping[str, Any]) -> str:
        """The reply in the user's words, or our own `text` if there is no template for this outcome."""
        template = self.replies.get(f"{outcome}.{fields.get('status')}", self.replies.get(outcome))
        try:
            return str(fields["text"]) if template is None else fill(template, fields)
        except (LookupError, TypeError, ValueError) as error:  # the template is wrong, not the call
            raise ToolFault(
                f"The {outcome} template of {function} does not fit its result ({error!r}). Mend it in the "
                "wording file."
            ) from None


def episode_wording(specs: Iterable[ToolSpec]) -> EpisodeWording:
    """The `episode` section of these tools' wording files. Raises ConfigError if they disagree."""
    found = {wording.episode for wording in _wordings(specs).values()} - {EpisodeWording()}
    if len(found) > 1:
        raise ConfigError("The tools' wording files have different `episode` sections. Give them one file.")
    return found.pop() if found else EpisodeWording()


def in_trained_order(schemas: Iterable[Schema], specs: Iterable[ToolSpec]) -> list[Schema]:
    """Those that have a place in a wording file first, and then the others as they came."""
    places = {name: each.position for name, each in _wordings(specs).items() if each.position is not None}
    last = max(places.values(), default=0) + 1
    return sorted(schemas, key=lambda schema: places.get(schema["function"]["name"], last))


def _wordings(specs: Iterable[ToolSpec]) -> dict[str, MethodWording]:
    return {
        f"{spec.name}.{name}": wording
        for spec in specs
        for name, method in spec.methods.items()
        if (wording := getattr(method, "wording", None))
    }


def wording_path(name: str | os.PathLike[str]) -> Path:
    return home() / "wording" / f"{RELEASED}.yaml" if name == RELEASED else Path(name).expanduser()


def read_wording(path: str | os.PathLike[str]) -> dict[str, MethodWording]:
    """The wording in a YAML or JSON file, by dotted function name."""
    return _read(path)[0]


def read_prompt_wording(path: str | os.PathLike[str]) -> PromptWording:
    return _read(path)[1]


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, MethodWording], PromptWording]:
    if path == RELEASED and not wording_path(path).exists():
        raise ConfigError(f"That wording has not been learned yet. Run: toolshed learn-wording {RELEASED}")
    try:
        document = read_document(wording_path(path), "wording file")
        return _parse(document), parse_settings(PromptWording, document.get("prompt"), "prompt")
    except InputError as error:
        raise ConfigError(str(error)) from None
    except ConfigError as error:
        raise ConfigError(f"The wording file {path} cannot be used: {error}") from None


def _parse(document: Any) -> dict[str, MethodWording]:
    sections = _expect(document, dict, "the file")
    for key in sections:
        if key not in _SECTIONS:
            raise ConfigError(unknown("section", key, _SECTIONS))
    episode = parse_settings(EpisodeWording, sections.get("episode"), "episode")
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
        if episode.exact_schemas:
            found[name] = dataclasses.replace(found[name], exact_parameters=parameters, position=index)
    for key, given in _expect(sections.get("replies") or {}, dict, "replies").items():
        name = _dotted(key, "a key of replies")
        by_outcome = isinstance(given, dict) and any(given.values())  # YAML reads a bare {x} as a mapping
        for outcome, template in (given if by_outcome else {"ok": given}).items():
            if str(outcome).partition(".")[0] not in _OUTCOMES:
                raise ConfigError(f"replies.{name}: {unknown('outcome', outcome, _OUTCOMES)}")
            text = _expect(template, str, f"replies.{name}.{outcome} (quote it if it starts with a brace)")
            found.setdefault(name, MethodWording()).replies[outcome] = text
    return {name: dataclasses.replace(each, episode=episode) for name, each in found.items()}


def _expect(value: Any, kind: type, where: str) -> Any:
    if not isinstance(value, kind):
        wanted = {"dict": "a mapping", "list": "a list", "str": "text"}[kind.__name__]
        raise ConfigError(f"{where} must be {wanted}, not {type(value).__name__}.")
    return value


def _dotted(name: Any, where: str) -> str:
    return dotted(_expect(name, str, where))
