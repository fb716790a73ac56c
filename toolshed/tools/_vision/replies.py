"""The parts of replies that several tools share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from toolshed.geometry import Array, Camera, cloud_from_depth, valid_depth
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
    cloud: Array | None = None,
) -> ToolResult:
    """The reply of every tool that gives depth. Holes are 0 in the map and absent from the cloud.

    A caller that has a `cloud` already gives it; else it is made from the depth.
    """
    valid = valid_depth(depth)
    readings = depth[valid]
    if not readings.size:
        return ToolResult(text="The depth map has no reading between 0 and 100 m.", outcome="no_result")
    metres = np.where(valid, depth, 0).astype(np.float32, copy=False)
    variables: dict[str, Any] = {"depth_map": metres, "focal_length_px": camera.fx}
    size = {"width": camera.width, "height": camera.height}
    low, high, mean = float(readings.min()), float(readings.max()), float(readings.mean(dtype=np.float64))
    count = readings.size if cloud is None else len(cloud)
    text = f"Depth of the {camera.width}x{camera.height} image: "
    focal = f"focal length {camera.fx:.1f} px ({_FOCAL_SOURCES[focal_source]})"
    spread = f"min {low:.2f} m, max {high:.2f} m, mean {mean:.2f} m"
    if with_cloud:
        variables["point_cloud"] = cloud_from_depth(metres, camera) if cloud is None else cloud
        text += f"{count:,} points; {spread}; {focal}."
    else:
        text += f"{focal}; {spread}."
    if readings.size < depth.size:
        text += f" {1 - readings.size / depth.size:.1%} of the pixels have no reading and hold 0."
    facts = {
        "focal_length_px": camera.fx,
        "point_count": count,
        "min": low,
        "max": high,
        "mean": mean,
    }
    return ToolResult(
        variables | size | {"focal_source": focal_source},
        text=text + stored(tool, variables),
        image=None if tool.no_output_image else draw_depth(metres),
        variables=variables,
        facts=facts | size,
    )


_FOCAL_SOURCES = {
    "calibration": "from the camera's calibration",
    "model": "estimated by the model",
    "exif": "from EXIF",
    "field_of_view": "from an assumed field of view",
}
