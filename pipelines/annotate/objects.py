"""What the chain finds in an image. docs/annotate.md explains each key."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from toolshed.geometry import Array, Camera
from toolshed.records.annotations import touches_frame
from toolshed.tools._vision.replies import rounded

from . import rle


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


class Detection(TypedDict):
    label: str
    score: float | None  # pointing models give none
    box: list[float] | None  # x0, y0, x1, y1 in fractions of the image
    point: NotRequired[list[float]]


class Annotation(Detection):
    """One object."""

    area: int | None  # of the mask, in pixels
    mask: rle.Rle | None
    truncated: bool | None  # whether it reaches the image's edge
    depth_coverage: float | None  # the share of its mask that has depth
    box_3d: Box3D | None
    height: float | None  # in metres, along the image's `up`
    unseen_foot: float | None  # how much of that lies below its lowest point in view
    merged: list[Detection]  # other detections of the same object
    note: NotRequired[str]  # why a mask or a 3D box is missing


@dataclass(frozen=True)
class View:
    """What is known of an image that has depth, apart from its objects."""

    camera: Camera | None = None
    depth_source: str | None = None
    focal_source: str | None = None
    up: list[float] | None = None
    up_source: str | None = None

    @classmethod
    def from_value(cls, value: Mapping[str, Any]) -> View:
        """From the value of `bounding_box.describe_view`."""
        return cls(**{**value, "camera": value["camera"] and Camera(**value["camera"])})


@dataclass(frozen=True)
class ImageAnnotations:
    objects: list[Annotation]  # the most confident first
    view: View | None  # None if there was no depth to measure with
    left_out: int  # detections past `pipeline.max_objects`


def blank_annotation(detection: Detection) -> Annotation:
    blank: dict[str, Any] = {
        "area": None,
        "mask": None,
        "truncated": touches_frame(detection["box"]) if detection["box"] else None,
        "depth_coverage": None,
        "box_3d": None,
        "height": None,
        "unseen_foot": None,
        "merged": [],
    }
    return cast(Annotation, {**detection, **blank})


def add_mask(found: Annotation, mask: Array) -> None:
    found["mask"], found["area"] = rle.encode(mask), int(np.count_nonzero(mask))
    around = rounded(np.divide(rle.bounds(mask), mask.shape[::-1] * 2), 4)
    found["box"] = found["box"] or around
    found["truncated"] = found["truncated"] or touches_frame(around)


def add_box(found: Annotation, box: Mapping[str, Any]) -> None:
    """Take in the value of `bounding_box.compute_bbox`."""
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
    for key in ("height", "unseen_foot"):
        if key in box:
            found[key] = rounded(box[key], 4)
    if "mask_points" in box and found["area"]:
        found["depth_coverage"] = rounded(min(1, box["mask_points"] / found["area"]), 4)
