"""The fixed chain: detect, then segment and measure each object. Depth and clouds stay with the workers."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import numpy as np

from toolshed.errors import ConfigError, ToolshedError, unknown
from toolshed.tool_result import ToolResult
from toolshed.tools._vision.replies import rounded

from . import rle
from .settings import PipelineSettings

if TYPE_CHECKING:
    from toolshed import Episode

_DETECTORS = ("detector", "roborefer", "vlm")


class Box3D(TypedDict):
    """Metres, in the camera's frame."""

    centre: list[float]
    distance: float  # from the camera to the centre
    extent: list[float]  # the longest side first
    rotation: list[list[float]]
    corners: list[list[float]]
    corners_2d: list[list[float]]  # fractions of the image
    edges: list[list[int]]
    degenerate: bool


class Found(TypedDict):
    """One object."""

    label: str
    score: float | None  # pointing models give none
    box: list[float] | None  # x0, y0, x1, y1 in fractions of the image
    point: NotRequired[list[float]]
    area: int | None  # of the mask, in pixels
    mask: rle.Rle | None
    box_3d: Box3D | None
    note: NotRequired[str]  # why a mask or a 3D box is missing


def choose_detector(settings: PipelineSettings, tools: Collection[str]) -> str:
    """The tool that finds objects. Raises `ConfigError` if the chain cannot run on these tools."""
    if settings.detector and settings.detector not in tools:
        raise ConfigError(f"pipeline.detector: {unknown('tool', settings.detector, tools)}")
    detector = settings.detector or next((name for name in _DETECTORS if name in tools), None)
    if detector is None or "sam2" not in tools:
        raise ConfigError(
            f"Annotation needs sam2 and one of {', '.join(_DETECTORS)}, but the tool set has "
            f"{', '.join(tools) or 'nothing'}. Try tools=cpu."
        )
    if detector in _DETECTORS[1:] and not settings.labels:
        raise ConfigError(f"{detector} points at what it is asked for. Give pipeline.labels=[cup,chair].")
    return detector


class Chain:
    """Made from the names of the functions that the toolkit has, such as `sam2.segment_from_box`."""

    def __init__(self, settings: PipelineSettings, functions: Collection[str]) -> None:
        self._settings = settings
        self._detector = choose_detector(settings, sorted({name.split(".")[0] for name in functions}))
        self._gives_boxes = f"{self._detector}.detect_boxes" in functions
        needed = ("depth_estimator.estimate_depth_with_pointcloud", "bounding_box.compute_bbox")
        self._measures = all(name in functions for name in needed)

    async def annotate(self, episode: Episode) -> tuple[list[Found], bool]:
        """The objects in the episode's image, the surest first, and whether it had depth to measure them."""
        objects = await self._detect(episode)
        has_depth = False
        if self._measures:
            depth = await _call(episode, "depth_estimator.estimate_depth_with_pointcloud", image_index=0)
            has_depth = depth.outcome == "ok"
        for found in objects:
            await _segment(episode, found)
            if has_depth and found["mask"]:
                await _measure(episode, found)
        return objects, has_depth

    async def _detect(self, episode: Episode) -> list[Found]:
        name = f"{self._detector}.{'detect_boxes' if self._gives_boxes else 'detect_all'}"
        asked = [{"obj_name": label} for label in self._settings.labels or ()] or [{}]
        results = await asyncio.gather(*(episode.acall(name, {"image_index": 0} | one) for one in asked))
        objects: list[Found] = []
        for question, result in zip(asked, results, strict=True):
            if result.outcome == "bad_call":
                raise ConfigError(f"Check pipeline.labels. {name} says: {result.text}")
            for seen in _checked(name, result).value or ():
                found = Found(label="", score=None, box=None, area=None, mask=None, box_3d=None)
                if self._gives_boxes:
                    found["label"], found["score"], found["box"] = seen["label"], seen["score"], seen["box"]
                else:
                    found["label"], found["point"] = question["obj_name"], list(seen)
                is_sure = found["score"] is None or found["score"] >= self._settings.min_score
                if is_sure and found not in objects:  # "cup" and "cups" find the same things
                    objects.append(found)
        objects.sort(key=lambda found: -(found["score"] or 0))
        return objects[: self._settings.max_objects]


async def _segment(episode: Episode, found: Found) -> None:
    if "point" in found:
        x, y = found["point"]
        result = await _call(episode, "sam2.segment_from_point", image_index=0, x=x, y=y)
    else:
        result = await _call(episode, "sam2.segment_from_box", image_index=0, box=found["box"])
    if result.outcome == "ok":
        await asyncio.to_thread(_keep_mask, result, found)
    else:
        found["note"] = result.text


def _keep_mask(result: ToolResult, found: Found) -> None:
    mask = result.value["mask"]
    found["mask"], found["area"] = rle.encode(mask), int(np.count_nonzero(mask))
    if found["box"] is None:
        columns, rows = np.flatnonzero(mask.any(axis=0)), np.flatnonzero(mask.any(axis=1))
        pixels = (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)
        found["box"] = rounded(np.divide(pixels, mask.shape[::-1] * 2), 4)


async def _measure(episode: Episode, found: Found) -> None:
    variables = {
        "point_cloud": "point_cloud",
        "mask": "segmentation_mask",
        "focal_length_px": "focal_length_px",
    }
    if missing := [name for name in variables.values() if name not in episode.variables]:
        raise ConfigError(f"Measuring needs the variable {missing[0]}. Turn no_output_vars off for its tool.")
    arguments = {parameter: f"${name}" for parameter, name in variables.items()}
    result = await _call(episode, "bounding_box.compute_bbox", **arguments)
    if result.outcome != "ok":  # the mask lies in a hole of the depth map
        found["note"] = result.text
        return
    box = result.value
    found["box_3d"] = Box3D(
        centre=rounded(box["centre"], 4),
        distance=rounded(np.linalg.norm(box["centre"]), 4),
        extent=rounded(box["extent"], 4),
        rotation=rounded(box["rotation"], 5),
        corners=rounded(box["obb_corners_3d"], 4),
        corners_2d=rounded(box["obb_corners_2d"], 4),
        edges=box["edges"],
        degenerate=box["degenerate"],
    )


async def _call(episode: Episode, name: str, **arguments: Any) -> ToolResult:
    return _checked(name, await episode.acall(name, arguments))


def _checked(name: str, result: ToolResult) -> ToolResult:
    if result.outcome == "tool_error":
        raise ToolshedError(f"{name} raised {result.text}")
    return result
