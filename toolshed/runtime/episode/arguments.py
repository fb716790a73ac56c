"""Read and check the arguments that a model wrote, before any variable is looked up."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from toolshed.errors import BadCall, unknown
from toolshed.sdk.spec import MethodSpec

MAX_ARGUMENT_CHARS = 1_000_000


def parse_arguments(given: Any) -> dict[str, Any]:
    """A mapping, JSON text (also encoded twice, as some servers send it), or nothing."""
    for _ in range(2):
        if isinstance(given, str):
            if len(given) > MAX_ARGUMENT_CHARS:
                raise BadCall(f"The arguments are longer than {MAX_ARGUMENT_CHARS:,} characters. Send fewer.")
            try:
                given = json.loads(given, strict=False) if given.strip() else None
            except (ValueError, RecursionError) as error:
                raise BadCall(f"The arguments are not valid JSON ({error}). Send one JSON object.") from None
    if given is not None and not isinstance(given, Mapping):
        raise BadCall('The arguments must be one JSON object, such as {"name": "value"}.')
    return dict(given or {})


def takes_image_index(method: MethodSpec) -> bool:
    return "image" in method.properties and "image_index" not in method.properties


def check_names(method: MethodSpec, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments under the method's own names: `image_index` becomes `image`."""
    by_index = takes_image_index(method)

    def shown(name: str) -> str:
        return "image_index" if by_index and name == "image" and not method.image_by_name else name

    named: dict[str, Any] = {}
    for given, value in arguments.items():
        name = "image" if by_index and given == "image_index" else str(given)
        if name not in method.properties and (not method.extra_kwargs or name.startswith("_")):
            raise BadCall(unknown("argument", name, map(shown, method.properties)))
        if name in named:
            raise BadCall("Send image_index or image, not both.")
        named[name] = value
    if missing := [name for name in method.required if name not in named and name in method.properties]:
        valid = ", ".join(map(shown, method.properties))
        raise BadCall(f"Missing argument: {', '.join(map(shown, missing))}. Valid arguments: {valid}.")
    return named


def image_index(value: Any) -> int | None:
    """The index that an image argument holds, also as `"0"` or `0.0`. None if it is not a number."""
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 10:
        return int(value)
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        return int(value)
    return None
