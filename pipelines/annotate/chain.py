"""The fixed chain: detect, then segment and measure each object. Depth and clouds stay with the workers."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Collection
from typing import TYPE_CHECKING, Any

import toolshed
from toolshed.errors import ConfigError, ToolFault, ToolshedError, unknown
from toolshed.tool_result import ToolResult

from ..runner import call_entry
from .duplicates import merge_duplicates
from .objects import Annotation, Detection, ImageAnnotations, View, add_box, add_mask, blank_annotation
from .settings import PipelineSettings

if TYPE_CHECKING:
    from PIL.Image import Image

    from toolshed import Episode

    from ..runner import Attempt

_DETECTORS = ("detector", "roborefer", "vlm")
_DEPTH, _BOX = "depth_estimator.estimate_depth_with_pointcloud", "bounding_box.compute_bbox"
_NO_PICTURES = {"_draw": False}  # the overlay shows all that the tools' own pictures would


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
        self._settings, self._functions = settings, functions
        self._detector = choose_detector(settings, sorted({name.split(".")[0] for name in functions}))
        self._gives_boxes = f"{self._detector}.detect_boxes" in functions

    async def annotate(self, image: Image, attempt: Attempt) -> ImageAnnotations:
        """Find, segment and measure the objects in an image, and put the calls in the attempt's record."""
        episode = attempt.episode(images=[image], context=_NO_PICTURES)
        try:
            return await self._annotate(image, episode)
        finally:
            calls = sorted(episode.calls, key=lambda call: call.started_at)
            attempt.record["calls"] = [call_entry(call) | {"images": []} for call in calls]
            episode.close()  # or its point cloud would stay while the overlay is drawn

    async def _annotate(self, image: Image, episode: Episode) -> ImageAnnotations:
        detections, view = await _all(self._detect(episode), self._view(episode))
        objects = [blank_annotation(detection) for detection in detections[: self._settings.max_objects]]
        names = ("point_cloud", "focal_length_px") if view else ()
        depth = {name: _variable(episode, name) for name in names}
        context = _NO_PICTURES | {"_up": view.up if view else None}
        for found in objects:
            # An episode keeps all that its calls return. With one for each object, memory holds one mask.
            with toolshed.Episode(episode.toolkit, [image], variables=depth, context=context) as inner:
                try:
                    await _segment(inner, found)
                    if view and found["mask"]:
                        await _measure(inner, found)
                finally:
                    episode.calls += inner.calls
                    episode.had_side_effects |= inner.had_side_effects
        distinct = await asyncio.to_thread(merge_duplicates, objects)
        return ImageAnnotations(distinct, view, left_out=len(detections) - len(objects))

    async def _detect(self, episode: Episode) -> list[Detection]:
        """The most confident first."""
        name = f"{self._detector}.{'detect_boxes' if self._gives_boxes else 'detect_all'}"
        asked = [{"obj_name": label} for label in self._settings.labels or ()] or [{}]
        results = await _all(*(_call(episode, name, image_index=0, **question) for question in asked))
        detections: list[Detection] = []
        for question, result in zip(asked, results, strict=True):
            if result.outcome == "bad_call":
                raise ConfigError(f"Check pipeline.labels. {name} says: {result.text}")
            for seen in result.value or ():
                if self._gives_boxes:
                    found = Detection(label=seen["label"], score=seen["score"], box=seen["box"])
                else:
                    found = Detection(label=question["obj_name"], score=None, box=None, point=list(seen))
                is_sure = found["score"] is None or found["score"] >= self._settings.min_score
                if is_sure and found not in detections:  # "cup" and "cups" find the same things
                    detections.append(found)
        return sorted(detections, key=lambda found: -(found["score"] or 0))

    async def _view(self, episode: Episode) -> View | None:
        """Store the image's point cloud in the episode and describe it. None means that it has no depth."""
        if _DEPTH not in self._functions or _BOX not in self._functions:
            return None
        depth = await _call(episode, _DEPTH, image_index=0)
        if depth.outcome != "ok":
            return None
        if "bounding_box.describe_view" not in self._functions:  # a user's own tool of that name
            return View()
        assert episode.toolkit is not None
        cloud = _variable(episode, "point_cloud")
        result = await episode.toolkit.acall_tool("bounding_box", "describe_view", cloud, depth.handle())
        if result.outcome == "fault":
            raise ToolFault(result.text)
        if result.outcome == "bad_call":  # each object's note will say what is wrong with the cloud
            return View()
        return View.from_value(_checked("bounding_box.describe_view", result).value)


async def _segment(episode: Episode, found: Annotation) -> None:
    if "point" in found:
        x, y = found["point"]
        result = await _call(episode, "sam2.segment_from_point", image_index=0, x=x, y=y)
    else:
        result = await _call(episode, "sam2.segment_from_box", image_index=0, box=found["box"])
    if result.outcome == "ok":
        await asyncio.to_thread(lambda: add_mask(found, result.value["mask"]))
    else:
        found["note"] = result.text


async def _measure(episode: Episode, found: Annotation) -> None:
    _variable(episode, "segmentation_mask")
    result = await _call(
        episode,
        _BOX,
        point_cloud="$point_cloud",
        mask="$segmentation_mask",
        focal_length_px="$focal_length_px",
    )
    if result.outcome == "ok":
        add_box(found, result.value)
    else:
        found["note"] = result.text
        if result.text.startswith("No point of point_cloud lies in"):
            found["depth_coverage"] = 0.0


def _variable(episode: Episode, name: str) -> Any:
    """The handle of a variable that measuring needs."""
    if name not in episode.variables:
        raise ConfigError(f"Measuring needs the variable {name}. Turn no_output_vars off for its tool.")
    return episode.variables.handle(name)


async def _all(*steps: Awaitable[Any]) -> list[Any]:
    """Run steps at once. If one raises, the others are cancelled."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _call(episode: Episode, name: str, **arguments: Any) -> ToolResult:
    return _checked(name, await episode.acall(name, arguments))


def _checked(name: str, result: ToolResult) -> ToolResult:
    if result.outcome == "tool_error":
        raise ToolshedError(f"{name} raised {result.text}")
    return result
