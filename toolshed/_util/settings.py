"""From a user's mapping to a pydantic model, with each wrong key explained."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args

import pydantic

from toolshed.errors import ConfigError, unknown

M = TypeVar("M", bound=pydantic.BaseModel)


def parse_settings(kind: type[M], given: Any, where: str) -> M:
    """The settings, or a `ConfigError` with a line for each wrong key.

    Args:
        kind: A model with `extra="forbid"`.
        given: A mapping, plain or OmegaConf's, or None for the defaults. Hydra's `_target_` is ignored.
        where: What the keys stand under, such as "data", or "" for the top level.
    """
    given = {} if given is None else _plain(given)
    if isinstance(given, dict):
        given.pop("_target_", None)
    try:
        return kind.model_validate(given)
    except pydantic.ValidationError as error:
        raise ConfigError("\n".join(_explain(kind, where, wrong) for wrong in error.errors())) from None


def _explain(kind: type[pydantic.BaseModel], where: str, wrong: Mapping[str, Any]) -> str:
    *parents, last = path = [*filter(None, [where]), *map(str, wrong["loc"])]
    if wrong["type"] == "extra_forbidden":
        for name in parents[bool(where) :]:
            kind = (name in kind.model_fields and _model_in(kind.model_fields[name].annotation)) or kind
        return f"{'.'.join(parents) or 'The config'}: {unknown('key', last, kind.model_fields)}"
    if wrong["type"] == "missing":
        return f"{'.'.join(path)} is not set."
    reason = wrong["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    shown = "" if isinstance(wrong["input"], dict) else f"={reprlib.repr(wrong['input'])}"
    return f"{'.'.join(path)}{shown}: {reason}."


def _model_in(annotation: Any) -> type[pydantic.BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _plain(value: Any) -> Any:
    """A copy, with OmegaConf's containers as dicts and lists."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | tuple):
        return [_plain(item) for item in value]
    return value
