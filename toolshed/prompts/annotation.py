"""What an annotating agent is told, unless the user says otherwise."""

from typing import Any

from toolshed.prompts.coordinate_conventions import COORDINATE_CONVENTIONS_PROMPT

ANNOTATION_SYSTEM_PROMPT = f"""\
You annotate one image for a data set. Where a tool can measure something, measure it instead of \
estimating it, and compare what it returns with the image. Never make up a value: leave out what you \
cannot establish, if the schema lets you. Finish by calling save_data with the whole annotation.

{COORDINATE_CONVENTIONS_PROMPT}"""

DEFAULT_INSTRUCTION = "List the main objects in the image, and say where each one is."

_FRACTION = {"type": "number", "minimum": 0, "maximum": 1}
_OBJECT = {
    "type": "object",
    "properties": {
        "label": {"type": "string"},
        "point": {
            "description": "(x, y) of a point on the object",
            "type": "array",
            "items": _FRACTION,
            "minItems": 2,
            "maxItems": 2,
        },
        "distance_m": {"description": "Depth from the camera, if a tool measured it", "type": "number"},
    },
    "required": ["label", "point"],
    "additionalProperties": False,
}
DEFAULT_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"objects": {"type": "array", "items": _OBJECT}},
    "required": ["objects"],
    "additionalProperties": False,
}

ANNOTATION_REQUEST = """\
{instruction}

Call save_data within {turns} turns. Its `data` must fit this JSON Schema:
{schema}"""
