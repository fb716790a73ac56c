"""A real call of each tool, on made-up input."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from toolshed.runtime.client import ToolkitClient
from toolshed.sdk.spec import MethodSpec, ToolSpec

from .findings import Finding

_BY_TYPE = {"number": 0.5, "integer": 1, "string": "test", "boolean": False, "array": [], "object": {}}


def call_each(toolkit: ToolkitClient) -> Iterator[Finding]:
    for spec in toolkit.specs.values():
        yield _call_one(toolkit.with_priority("interactive"), spec)


def _call_one(toolkit: ToolkitClient, spec: ToolSpec) -> Finding:
    """Try methods on made-up input until one answers. None with side effects is called: it may be a robot."""
    for method in spec.listed():
        if method.side_effects and spec.name != "code_executor":
            continue
        started = time.monotonic()
        result = toolkit.call_tool(spec.name, method.name, **sample_arguments(method))
        if result.outcome in ("fault", "tool_error"):
            return Finding("FAIL", spec.name, f"{method.name}: {result.text}")
        if not result.is_error:
            return Finding("ok", spec.name, f"{method.name} answered in {time.monotonic() - started:.2f} s")
    result = toolkit.call_tool(spec.name, "get_stats")
    if result.is_error:
        return Finding("FAIL", spec.name, result.text)
    return Finding(
        "note", spec.name, "its worker answers, but no method without side effects takes made-up input"
    )


def sample_arguments(method: MethodSpec) -> dict[str, Any]:
    """A red block on a wall, with its mask and cloud. Its colour varies, so that no cache answers."""
    image = Image.new("RGB", (320, 240), (200, 200, 200))
    ImageDraw.Draw(image).rectangle((140, 100, 180, 140), fill=(200, *uuid.uuid4().bytes[:2]))
    mask = np.zeros((240, 320), bool)
    mask[100:140, 140:180] = True
    rows, columns = np.indices(mask.shape)
    depth = np.where(mask, 0.5 + rows / 4000, 0.6)
    cloud = np.stack([(columns - 160) * depth / 300, (rows - 120) * depth / 300, depth], -1).reshape(-1, 3)
    known = {"image": image, "mask": mask, "point_cloud": cloud, "data": depth, "focal_length_px": 300.0}
    known |= {"obj_name": "cup", "points": [[0.5, 0.5]], "box": [0.4, 0.4, 0.6, 0.6]}
    known |= {"code": "1 + 1", "expression": "1 + 1"}
    return {
        name: known.get(name, schema.get("enum", [_BY_TYPE[schema["type"]]])[0])
        for name, schema in method.properties.items()
        if name in method.required
    }
