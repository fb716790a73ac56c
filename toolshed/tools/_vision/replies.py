"""The parts of replies that several tools share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from toolshed.geometry import Array, Camera, cloud_from_depth, valid_depth
from toolshed.geometry.cloud import MAX_DEPTH
from toolshed.sdk.base import BaseTool
from toolshed.tool_result import ToolResult
from toolshed.tools._vision.drawing import draw_depth

DEPTH_VARIABLES = ("depth_map", "focal_length_px")
CLOUD_VARIABLES = (*DEPTH_VARIABLES, "point_cloud")
DEPTH_FACTS = ("width", "height", "focal_length_px", "point_count", "min", "max", "mean")


def rounded(values: ArrayLike, digits: int = 3) -> Any:
    """Nested lists of short floats, without negative zeros."""
    return (np.round(np.asarray(values, dtype=np.float64), digits) + 0.0).tolist()


def stored(tool: BaseTool, variables: Mapping[str, Any]) -> str:
    """The closing sentence that names each variable with its type and size; empty if variables are off."""
    if tool.no_output_vars or not variables:
        return ""
    return " Stored " + ", ".join(f"${name} ({_kind(value)})" for name, value in variables.items()) + "."


def _kind(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{'boolean' if value.dtype == bool else 'numpy'} array, {'x'.join(map(str, value.shape))}"
    if isinstance(value, Image.Image):
        return f"image, {value.width}x{value.height}"
    return type(value).__name__


def depth_result(
    tool: BaseTool,
    depth: Array,
    camera: Camera,
    *,
    with_cloud: bool,
    focal_source: str = "calibration",
    estimated: bool = False,
    cloud: Array | None = None,
    draw: bool = True,
) -> ToolResult:
    """The reply of every tool that gives depth.

    The map keeps every finite positive depth, and has 0 for a hole. The cloud leaves out the holes and all
    from `MAX_DEPTH` on. A caller that has a `cloud` already gives it; else it is made from the depth.
    """
    with np.errstate(over="ignore"):
        metres = np.asarray(depth, dtype=np.float32)
    valid = valid_depth(metres)
    metres, readings = np.where(valid, metres, np.float32(0)), metres[valid]
    if not readings.size:
        return ToolResult(text="The depth map has no reading.", outcome="no_result")
    variables: dict[str, Any] = {"depth_map": metres, "focal_length_px": camera.fx}
    size = {"width": camera.width, "height": camera.height}
    origin = {
        "depth_source": "estimated" if estimated else "measured",
        "focal_source": focal_source,
        "camera": asdict(camera),
    }
    notes = ""
    if readings.size < metres.size:
        notes += f" {1 - readings.size / metres.size:.1%} of the pixels have no reading and hold 0."
    if with_cloud and (farthest := float(readings.max())) >= MAX_DEPTH:
        near = readings[readings < MAX_DEPTH]
        notes += (
            f" {(readings.size - near.size) / metres.size:.1%} of the pixels are {MAX_DEPTH:g} m or more "
            f"away, up to {farthest:.2f} m; they are in the depth map but not in the point cloud."
        )
        if not near.size:
            text = f"There is no point cloud.{notes}{stored(tool, variables)}"
            return ToolResult(variables | size | origin, text=text, variables=variables, outcome="no_result")
        readings = near  # a reply with a cloud describes the cloud's points
    low, high, mean = float(readings.min()), float(readings.max()), float(readings.mean(dtype=np.float64))
    count = readings.size if cloud is None else len(cloud)
    focal = f"focal length {camera.fx:.1f} px ({_FOCAL_SOURCES[focal_source]})"
    spread = f"min {low:.2f} m, max {high:.2f} m, mean {mean:.2f} m"
    summary = f"{count:,} points; {spread}; {focal}" if with_cloud else f"{focal}; {spread}"
    if with_cloud:
        variables["point_cloud"] = cloud_from_depth(metres, camera) if cloud is None else cloud
    facts = {"focal_length_px": camera.fx, "point_count": count, "min": low, "max": high, "mean": mean}
    return ToolResult(
        variables | size | origin,
        text=f"Depth of the {camera.width}x{camera.height} image: {summary}.{notes}{stored(tool, variables)}",
        image=draw_depth(metres) if draw and not tool.no_output_image else None,
        variables=variables,
        facts=facts | size,
    )


_FOCAL_SOURCES = {
    "calibration": "from the camera's calibration",
    "model": "estimated by the model",
    "exif": "from EXIF",
    "field_of_view": "from an assumed field of view",
}
