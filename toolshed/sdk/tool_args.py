"""Check a tool's `args` against its constructor, so that a wrong setting is found at the start."""

from __future__ import annotations

import contextlib
import inspect
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pydantic

from toolshed.errors import ConfigError, unknown
from toolshed.sdk.base import BaseTool
from toolshed.sdk.validation import parameter_types

_CONFIG = pydantic.ConfigDict(coerce_numbers_to_str=True)


@dataclass(frozen=True)
class _Parameter:
    hint: Any
    default: Any


def checked_args(tool_class: type, args: Mapping[str, Any], where: str = "args") -> dict[str, Any]:
    """The arguments for a tool's constructor, with text such as "0.15" and "false" converted.

    A value is passed on unchanged if it fits its annotation already, if the annotation is missing or is a
    class that pydantic does not know, or if it is a Python object that no config file could hold.

    Args:
        tool_class: The tool. Its constructor is not run.
        args: The arguments as the user wrote them.
        where: What the keys stand under in messages, such as "tools.sam2.args".

    Raises:
        ConfigError: With a line for each key that is unknown or whose value cannot be converted.
    """
    parameters, complete = _constructor_parameters(tool_class)
    checked, problems = dict(args), []
    for key, value in args.items():
        if key not in parameters:
            if complete:
                problems.append(unknown(f"key in {where}", key, parameters))
        elif _is_plain(value):
            try:
                checked[key] = _converted(value, parameters[key])
            except pydantic.ValidationError as error:
                reasons = dict.fromkeys(wrong["msg"].removeprefix("Input ") for wrong in error.errors())
                problems.append(f"{where}.{key}={reprlib.repr(value)}: it {', or '.join(reasons)}.")
    if problems:
        raise ConfigError("\n".join(problems))
    return checked


def _constructor_parameters(tool_class: type) -> tuple[dict[str, _Parameter], bool]:
    """The named parameters, following `**kwargs` up the base classes, and whether no others are accepted."""
    parameters: dict[str, _Parameter] = {}
    complete, common = True, parameter_types(BaseTool.__init__)
    for base in (base for base in tool_class.__mro__ if "__init__" in vars(base)):
        constructor, rest = vars(base)["__init__"], None
        hints = parameter_types(constructor)
        for name, parameter in list(inspect.signature(constructor).parameters.items())[1:]:
            if parameter.kind == parameter.VAR_KEYWORD:
                rest = name
            elif parameter.kind != parameter.VAR_POSITIONAL:
                # Tools often repeat the options of every tool, such as no_output_image, without a type.
                hint = common.get(name, Any) if hints[name] is Any else hints[name]
                parameters.setdefault(name, _Parameter(hint, parameter.default))
        # A decorator may take keys of its own, and so may a constructor that reads its `**kwargs`.
        # Only the built-in tools' `**options` are known to go to the base class whole.
        hands_on = rest == "options" and base.__module__.startswith("toolshed.")
        complete &= not hasattr(constructor, "__wrapped__") and (rest is None or hands_on)
        if rest is None:
            break
    return parameters, complete


def _is_plain(value: Any) -> bool:
    """Whether YAML or JSON could have given this value."""
    if type(value) in (dict, list):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)


def _converted(value: Any, parameter: _Parameter) -> Any:
    if type(value) is type(parameter.default) and value == parameter.default:
        return value  # a default need not fit its annotation, as in `path: str = None`
    if value is None and parameter.hint is bool:
        return False
    try:
        # Inside a list, a model or a dataclass may stand beside a config that is not its own.
        adapter = pydantic.TypeAdapter(list[parameter.hint], config=_CONFIG)  # type: ignore[name-defined]
        with contextlib.suppress(pydantic.ValidationError):
            adapter.validate_python([value], strict=True)
            return value
        return adapter.validate_python([value])[0]
    except pydantic.PydanticUserError:  # a class such as torch.device, for which "cpu" may well do
        return value
    except pydantic.ValidationError as error:
        if any(wrong["type"] == "sequence_str" for wrong in error.errors()):
            adapter.validate_python([[value]])  # Python counts a string as a Sequence[str]; pydantic does not
            return value
        raise
