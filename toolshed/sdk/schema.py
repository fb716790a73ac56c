"""From a tool's signatures and docstrings to its `ToolSpec`."""

from __future__ import annotations

import copy
import inspect
import json
import re
import types
import typing
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Annotated, Any, Literal, get_args, get_origin

import docstring_parser

from toolshed.errors import ConfigError, unknown
from toolshed.sdk.base import BaseTool, method_options
from toolshed.sdk.batching import batched_steps
from toolshed.sdk.spec import BY_NAME, CLOSE_SESSION, OPEN_SESSION, SESSION, MethodSpec, Schema, ToolSpec
from toolshed.sdk.tool_args import checked_args
from toolshed.sdk.validation import parameter_types
from toolshed.sdk.wording import MethodWording

_BLOCK = re.compile(r"\[\[if:(text|image|vars)\]\](.*?)\[\[/if:\1\]\]", re.DOTALL)
_SECTION = re.compile(r"^(Args|Arguments|Parameters|Returns|Raises|Examples?):\s*$", re.MULTILINE)
_JSON_TYPES: dict[Any, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    tuple: "array",
    dict: "object",
}
_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_BASE_OPTIONS = tuple(inspect.signature(BaseTool).parameters)


@dataclass(frozen=True)
class _RewordedMethod(MethodSpec):
    """A method in a user's words. Holding the reply templates here puts them into cache keys."""

    wording: MethodWording = field(default_factory=MethodWording)

    def parameters(self, use_image_by_index: bool = False) -> Schema:
        schema, exact = super().parameters(use_image_by_index), self.wording.exact_parameters
        if exact is not None and set(exact.get("properties") or ()) == set(schema["properties"]):
            return copy.deepcopy(exact)
        if "image_index" in schema["properties"] and "image_index" in self.wording.parameters:
            schema["properties"]["image_index"]["description"] = self.wording.parameters["image_index"]
        return schema


def describe(tool: BaseTool) -> ToolSpec:
    """Describe every public method of a tool. Only decorated ones are listed for models."""
    steps = batched_steps(type(tool))
    names = [
        name
        for name, member in inspect.getmembers(type(tool), inspect.isroutine)
        if not name.startswith("_") and name not in steps and callable(member)
    ]
    methods = {name: _describe_method(tool, name) for name in names}
    has_sessions = any(method.in_session for method in methods.values())
    if has_sessions:  # only the runtime calls these two
        methods = {name: each for name, each in methods.items() if name not in (OPEN_SESSION, CLOSE_SESSION)}
    return ToolSpec(
        name=tool.get_name(),
        description=_docstring(tool, type(tool).__doc__).partition("\n")[0],
        methods=methods | _reworded(tool, methods),
        max_batch_size=max((step.max_size for step in steps.values()), default=1),
        exclusive=tool.exclusive,
        needs_episode=tool.needs_episode,
        closes_sessions=has_sessions and hasattr(tool, CLOSE_SESSION),
        keeps=max((step.keep(tool) for step in steps.values()), default=0),
    )


def describe_class(tool_class: type[BaseTool], args: Mapping[str, Any] | None = None) -> ToolSpec:
    """Describe a tool without running its constructor, and so without loading weights."""
    blank = tool_class.__new__(tool_class)
    options = {key: value for key, value in (args or {}).items() if key in _BASE_OPTIONS}
    BaseTool.__init__(blank, **checked_args(BaseTool, options))
    return describe(blank)


def _docstring(tool: BaseTool, text: str | None) -> str:
    enabled = {"text": True, "image": not tool.no_output_image, "vars": not tool.no_output_vars}
    text = inspect.cleandoc(text or "")
    while _BLOCK.search(text):  # blocks may nest
        text = _BLOCK.sub(lambda block: block[2] if enabled[block[1]] else "", text)
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"[ \t]+$", "", text, flags=re.MULTILINE)).strip()


def _argument_texts(doc: str) -> dict[str, str]:
    try:
        parsed = docstring_parser.parse("\n" + doc, docstring_parser.DocstringStyle.GOOGLE)
    except docstring_parser.ParseError:
        return {}
    return {entry.arg_name: (entry.description or "").partition("\n")[0] for entry in parsed.params}


def _describe_method(tool: BaseTool, name: str) -> MethodSpec:
    function = getattr(tool, name)
    doc = _docstring(tool, inspect.getdoc(function))
    texts, hints = _argument_texts(doc), parameter_types(function)
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    options = method_options(function)
    in_session = any(p.name == SESSION for p in named) and hasattr(tool, OPEN_SESSION) and tool.uses_sessions
    side_effects = options is None or options.side_effects
    if in_session:  # a session is private to its episode, so changing it is no side effect
        side_effects = options is not None and options.states_side_effects and options.side_effects
    return MethodSpec(
        name=name,
        description=_SECTION.split(doc)[0].strip(),
        positional=tuple(p.name for p in named if p.kind != p.KEYWORD_ONLY),
        names=tuple(p.name for p in named),
        properties={
            p.name: _json_schema(hints[p.name]) | {"description": texts.get(p.name, "")} | _default(p)
            for p in named
            if not p.name.startswith("_")
        },
        required=tuple(
            p.name for p in named if p.default is p.empty and not (in_session and p.name == SESSION)
        ),
        floats=tuple(p.name for p in named if hints[p.name] is float),
        extra_args=next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None),
        extra_kwargs=any(p.kind == p.VAR_KEYWORD for p in parameters),
        listed=options is not None
        and name not in tool.exclude_methods
        and not (options.requires_image_output and tool.no_output_image)
        and not (options.requires_var_output and tool.no_output_vars),
        pure=options is not None and options.pure and not in_session,
        side_effects=side_effects,
        in_session=in_session,
        stores=options.stores if options else ("*",),
        image_by_name=BY_NAME in get_args(hints.get("image")),
    )


def _reworded(tool: BaseTool, methods: Mapping[str, MethodSpec]) -> dict[str, MethodSpec]:
    """The methods that the tool's wording file names. One file serves many tools."""
    offered = {name: options for name in methods if (options := method_options(getattr(tool, name)))}
    found: dict[str, MethodSpec] = {}
    for function, wording in tool.wording.items():
        owner, _, name = function.rpartition(".")
        if owner != tool.get_name():
            continue
        if name not in offered:
            raise ConfigError(f"wording of {owner}: {unknown('method', name, offered)}")
        ours = methods[name]
        wording.check(function, ours.properties, offered[name].facts)
        properties = {
            key: schema | {"description": wording.parameters.get(key, schema["description"])}
            for key, schema in ours.properties.items()
        }
        changes: dict[str, Any] = {
            "description": wording.description or ours.description,
            "properties": properties,
        }
        found[name] = _RewordedMethod(**vars(ours) | changes, wording=wording)
    if tool.wording and not found:
        warnings.warn(f"The wording file names no function of {tool.get_name()}.", stacklevel=3)
    return found


def _default(parameter: Parameter) -> Schema:
    if not isinstance(parameter.default, bool | int | float | str):
        return {}
    try:
        return {"default": json.loads(json.dumps(parameter.default, allow_nan=False))}
    except ValueError:
        return {}


def _json_schema(hint: Any) -> Schema:
    """A schema with one `type`, as trainers demand. Whatever travels as `$name` is a string."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        limits = [limit for extra in args[1:] for limit in getattr(extra, "metadata", [extra])]
        bounds = {
            key: getattr(limit, attribute)
            for limit in limits
            for attribute, key in _BOUNDS.items()
            if getattr(limit, attribute, None) is not None
        }
        return _json_schema(args[0]) | bounds
    if origin in (typing.Union, types.UnionType):
        choices = [arg for arg in args if arg is not type(None)]
        return _json_schema(float if choices in ([int, float], [float, int]) else choices[0])
    if origin is Literal:
        return _json_schema(type(args[0])) | {"enum": list(args)}
    kind = _JSON_TYPES.get(origin or hint, "string")
    if kind == "array":
        uniform = args and args[0] is not Any and all(arg in (args[0], ...) for arg in args)
        return {"type": kind, "items": _json_schema(args[0]) if uniform else {}}
    return {"type": kind}
