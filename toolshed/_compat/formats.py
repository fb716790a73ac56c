"""The helpers of the original's `toolshed.formats`."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping
from typing import Any

from PIL.Image import Image

from toolshed._compat.values import HistoryEntry
from toolshed._util.files import replacing
from toolshed._util.home import home
from toolshed.sdk.names import dotted
from toolshed.values.trusted import hash_bytes


def convert_tool_name(name: str) -> str:
    """`tool.method` for `tool__method`."""
    return dotted(name)


def convert_tool_schemas_to_simple_format(schemas: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each function's `name`, `description` and `parameters`, without OpenAI's wrapping."""
    functions = [schema.get("tool_schema", schema)["function"] for schema in schemas]
    return [{**function, "name": dotted(function["name"])} for function in functions]


def extract_all_image_paths_from_messages(messages: Iterable[Mapping[str, Any]]) -> list[str]:
    """The files of the images in a session's history, or in messages of verl's layout."""
    paths = []
    for entry in messages:
        if isinstance(entry, HistoryEntry):
            paths += [saved_in_home(image) for image in entry.message.images]
        elif isinstance(parts := entry.get("content"), list):
            paths += [part["image_path"] for part in parts if "image_path" in part]
    return paths


def extract_image_path_from_message(message: Mapping[str, Any]) -> str | None:
    """The file of a message's first image."""
    return next(iter(extract_all_image_paths_from_messages([message])), None)


def saved_in_home(image: Image) -> str:
    """A file for an image of a session, which holds its images in memory."""
    png = io.BytesIO()
    image.save(png, "PNG")
    path = home() / "images" / f"{hash_bytes(png.getvalue())}.png"
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as file:
        file.write(png.getvalue())
    return str(path)
