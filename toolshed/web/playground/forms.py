"""A form for each function, from its schema: what a click on the image fills, and what fits each field."""

from __future__ import annotations

import re
from typing import Any

from toolshed.runtime.client import ToolkitClient
from toolshed.sdk.spec import MethodSpec, Schema
from toolshed.web.playground.scene import numbers

_PAIRS = (("x", "y"), ("u", "v"))
_MOST_MARKS = 12


def forms(toolkit: ToolkitClient) -> list[dict[str, Any]]:
    return [
        {"name": name, "description": spec.description, "methods": [_form(name, each) for each in listed]}
        for name, spec in toolkit.specs.items()
        if (listed := spec.listed())
    ]


def _form(tool: str, method: MethodSpec) -> dict[str, Any]:
    parameters = method.parameters(use_image_by_index=True)
    return {
        "name": f"{tool}.{method.name}",
        "description": method.description,
        "side_effects": method.side_effects,
        "pick": pick(parameters["properties"]),
        "fields": [
            schema
            | {
                "name": name,
                "required": name in parameters["required"],
                "suggested": next(iter(re.findall(r"\$(\w+)", schema.get("description", ""))), name),
            }
            for name, schema in parameters["properties"].items()
        ],
    }


def pick(properties: dict[str, Schema]) -> dict[str, Any] | None:
    """The fields that take a place in the image, and whether that is a `point`, `points` or a `box`."""
    places = {name: schema for name, schema in properties.items() if _may_be_fractions(schema)}
    for pair in _PAIRS:
        if all(places.get(name, {}).get("type") == "number" for name in pair) and "z" not in properties:
            return {"kind": "point", "fields": pair}
    for name, schema in places.items():
        words = schema.get("description", "")
        if schema["type"] == "array" and ("in fractions of" in words or name in ("point", "points", "box")):
            nested = name == "points" or schema.get("items", {}).get("type") == "array"
            return {"kind": "points" if nested else "box" if "box" in name else "point", "fields": [name]}
    return None


def _may_be_fractions(schema: Schema) -> bool:
    return not re.search(r"\bin (pixels|metres|meters)\b", schema.get("description", ""))


def marks(name: str, value: Any) -> list[dict[str, Any]]:
    """The places in an image that a variable holds, as a detector or a pointer stores them."""
    found = []
    for item in value[:_MOST_MARKS] if isinstance(value, list) else ():
        is_box = isinstance(item, dict)
        place = numbers(item.get("box") if is_box else item)
        if (
            place is not None
            and place.shape == (4 if is_box else 2,)
            and 0 <= place.min() <= place.max() <= 1
        ):
            if is_box:
                found.append({"label": str(item.get("label", name)), "place": place.tolist()})
            elif name.endswith("_detections"):
                found.append({"label": name.removesuffix("_detections"), "place": place.tolist()})
    return found
