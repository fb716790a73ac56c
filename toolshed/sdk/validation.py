"""Check and convert a call's arguments against the method's own annotations."""

from __future__ import annotations

import contextlib
import inspect
import json
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, get_args, get_origin

import numpy as np
import pydantic
from PIL import Image

from toolshed.errors import BadCall
from toolshed.sdk.spec import SESSION

_CONFIG = pydantic.ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)


def parameter_types(function: Callable[..., Any]) -> dict[str, Any]:
    """Each parameter's type. One that is missing or cannot be resolved is `Any`."""
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    resolved = {}
    for name, parameter in inspect.signature(function).parameters.items():
        holder = types.SimpleNamespace(__annotations__={name: parameter.annotation})
        try:
            hint = typing.get_type_hints(holder, namespace, include_extras=True)[name]
        except (NameError, AttributeError, TypeError, SyntaxError):
            hint = Any
        resolved[name] = Any if hint is parameter.empty else hint
    return resolved


class Validator:
    """Turns named arguments into a checked call of one method."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._signature = inspect.signature(function)
        self._hints = parameter_types(function)
        self._adapters = {
            name: _adapter(Any if name == SESSION else self._hints[name])  # checking would copy a session
            for name, parameter in self._signature.parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }

    def bind(self, arguments: Mapping[str, Any]) -> inspect.BoundArguments:
        given = dict(arguments)
        args: list[Any] = []
        for name, parameter in self._signature.parameters.items():
            if name in given and name in self._adapters and given[name] is not parameter.default:
                given[name] = self._convert(name, given[name])
        for name, parameter in self._signature.parameters.items():
            if name not in given or parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
                break
            args += given.pop(name) if parameter.kind == parameter.VAR_POSITIONAL else [given.pop(name)]
        try:
            return self._signature.bind(*args, **given)
        except TypeError as error:
            raise BadCall(f"{error}. Valid arguments: {', '.join(self._adapters)}.") from None

    def _convert(self, name: str, value: Any) -> Any:
        adapter = self._adapters[name]
        try:
            return adapter.validate_python(value)
        except pydantic.ValidationError as error:
            problem = error.errors(include_url=False, include_input=False)[0]
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            return adapter.validate_python(_other_form(value, self._hints[name]))
        where = name + "".join(f"[{step}]" for step in problem["loc"] if isinstance(step, int))
        advice = " Pass a stored value as '$name'." if problem["type"] == "is_instance_of" else ""
        raise BadCall(f"{where}: {problem['msg']}; got {_shown(value)}.{advice}")


def _adapter(hint: Any) -> pydantic.TypeAdapter[Any]:
    try:
        return pydantic.TypeAdapter(hint, config=_CONFIG)
    except pydantic.PydanticUserError as error:
        # Models, dataclasses and typed dicts bring their own config.
        return pydantic.TypeAdapter(hint if error.code == "type-adapter-config-unused" else Any)


def _other_form(value: Any, hint: Any) -> Any:
    """The value as its sender probably meant it: JSON in a string, a list for an array, and so on."""
    hint = get_args(hint)[0] if get_origin(hint) is typing.Annotated else hint
    choices = get_args(hint) if get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    wanted = [get_origin(choice) or choice for choice in choices]
    if isinstance(value, str):
        value = json.loads(value)
    if isinstance(value, np.ndarray):
        return Image.fromarray(value) if Image.Image in wanted else value.tolist()
    if isinstance(value, list | tuple) and np.ndarray in wanted:
        array = np.asarray(value)
        return array if array.dtype.kind in "biuf" else value
    return value


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return "an image" if isinstance(value, Image.Image) else repr(value)[:80]
