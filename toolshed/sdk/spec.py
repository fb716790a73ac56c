"""A tool described as plain data, so that callers need none of its dependencies."""

from __future__ import annotations

import copy
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toolshed.errors import BadCall, unknown

Schema = dict[str, Any]

OPEN_SESSION, CLOSE_SESSION = "open_session", "close_session"
SESSION = "_session"  # the hidden parameter that gets what `open_session` returned
BY_NAME = "by name"  # `image: Annotated[Image, BY_NAME]` sets `MethodSpec.image_by_name`
IMAGE_INDEX: Schema = {
    "type": "integer",
    "description": "Which image to use, counted from 0: the input images, then those that tools returned.",
}


@dataclass(frozen=True)
class MethodSpec:
    """One callable method."""

    name: str
    description: str
    positional: tuple[str, ...]  # the parameters that can be given by position
    names: tuple[str, ...]  # every named parameter, the hidden `_x` ones too
    properties: dict[str, Schema]  # JSON schemas of the parameters that a model sees
    required: tuple[str, ...]
    floats: tuple[str, ...] = ()  # the parameters annotated as plain `float`
    extra_args: str | None = None  # the name of `*args`
    extra_kwargs: bool = False
    listed: bool = False  # whether models are told of it
    pure: bool = False
    side_effects: bool = True
    stores: tuple[str, ...] = ("*",)  # patterns of the variables that it may store
    image_by_name: bool = False  # whether models are told to give `image` as `$name`, not by index
    in_session: bool = False  # whether it is given the episode's session

    def acts(self, in_episode: bool) -> bool:
        """Whether a call may change the outside world. With no episode, a session's state is not private."""
        return self.side_effects or (self.in_session and not in_episode)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Put a name to each argument, or raise `BadCall`."""
        named = dict(zip(self.positional, args, strict=False))
        if len(args) > len(self.positional):
            if self.extra_args is None:
                raise BadCall(f"{self.name} takes at most {len(self.positional)} arguments by position.")
            named[self.extra_args] = tuple(args[len(self.positional) :])
        for name, value in kwargs.items():
            if name in named:
                raise BadCall(f"{self.name} got {name!r} twice.")
            if name not in self.names and not self.extra_kwargs:
                raise BadCall(unknown("argument", name, self.properties))
            named[name] = value
        if missing := [name for name in self.required if name not in named]:
            raise BadCall(f"{self.name} needs {', '.join(missing)}.")
        return named

    def parameters(self, use_image_by_index: bool = False) -> Schema:
        """The JSON schema of the arguments. Index mode swaps `image` for a trailing `image_index`."""
        properties = copy.deepcopy(self.properties)
        required = [name for name in self.required if name in properties]
        if use_image_by_index and not self.image_by_name and properties.pop("image", None) is not None:
            properties["image_index"] = dict(IMAGE_INDEX)
            if "image" in required:
                required = [name for name in required if name != "image"] + ["image_index"]
        return {"type": "object", "properties": properties, "required": required}


@dataclass(frozen=True)
class ToolSpec:
    """A tool's name, methods (in alphabetical order) and what its pool needs to know to batch."""

    name: str
    description: str
    methods: dict[str, MethodSpec]
    max_batch_size: int = 1
    keeps: int = 0  # how many images' intermediate results a worker holds
    exclusive: bool = False
    needs_episode: bool = True  # for its methods that are `in_session`
    closes_sessions: bool = False  # whether it has sessions and `close_session`

    @property
    def has_sessions(self) -> bool:
        return any(method.in_session for method in self.methods.values())

    def listed(self) -> list[MethodSpec]:
        return [method for method in self.methods.values() if method.listed]

    def openai_schemas(self, use_image_by_index: bool = False) -> list[Schema]:
        return [
            {
                "type": "function",
                "function": {
                    "name": f"{self.name}.{method.name}",
                    "description": method.description,
                    "parameters": method.parameters(use_image_by_index),
                },
            }
            for method in self.listed()
        ]

    def documentation(self, for_code_execution: bool = True) -> str:
        """The listed methods as Markdown, as code calls them or as a model's tool calls name them."""
        prefix = f"toolkit.{self.name}" if for_code_execution else self.name
        lines = [f"## {self.name}", "", self.description]
        for method in self.listed():
            shown = [
                name if name in method.required else f"{name}={schema.get('default')!r}"
                for name, schema in method.properties.items()
            ]
            lines += ["", f"### `{prefix}.{method.name}({', '.join(shown)})`", "", method.description, ""]
            lines += [
                f"- `{name}` ({schema['type']}): {schema['description']}"
                for name, schema in method.properties.items()
            ]
        return "\n".join(lines).rstrip() + "\n"


def schema_hash(schemas: Iterable[Schema]) -> str:
    """A short hash of OpenAI schemas. Order counts, because it changes the prompt."""
    return hashlib.sha256(json.dumps(list(schemas), ensure_ascii=False).encode()).hexdigest()[:16]
