"""The keys under `pipeline` and `data`. Their defaults are explained in `conf/`."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from toolshed.images import DEPTH_UNITS, MAX_PIXELS
from toolshed.images.video import MAX_FRAMES


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class PipelineSettings(_Settings):
    labels: list[str] | None = None
    min_score: float = Field(default=0.0, ge=0, le=1)
    max_objects: int = Field(default=50, ge=1)
    working_pixels: int = Field(default=4_000_000, ge=10_000)
    detector: str | None = None
    in_process: bool | None = None
    concurrency: int = 8
    retries: int = 2
    repeat_side_effects: bool = False
    agent: dict[str, Any] = {}  # checked by the agent

    @field_validator("labels", mode="before")
    @classmethod
    def _tidy(cls, labels: Any) -> Any:
        listed = labels.split(",") if isinstance(labels, str) else labels
        if not isinstance(listed, list) or not all(isinstance(label, str) for label in listed):
            return listed
        return list(dict.fromkeys(label.strip() for label in listed if label.strip())) or None


class CameraSettings(_Settings):
    fx: float | None = Field(default=None, gt=0)
    fy: float | None = Field(default=None, gt=0)
    cx: float | None = None
    cy: float | None = None
    width: int | None = Field(default=None, gt=0)
    height: int | None = Field(default=None, gt=0)


class DataSettings(_Settings):
    path: str | None = None
    example: Literal["stereo_motorcycle"] | None = None
    limit: int | None = Field(default=None, ge=1)
    ids: list[str] | None = None
    max_pixels: int = Field(default=MAX_PIXELS, ge=1)
    video_frames: int | None = Field(default=None, ge=1, le=MAX_FRAMES)
    layout: Literal["plain"] | None = None
    depth_dir: str | None = None
    depth_unit: str | None = None
    camera: CameraSettings = CameraSettings()

    @field_validator("depth_unit")
    @classmethod
    def _known_unit(cls, unit: str | None) -> str | None:
        try:
            if unit is None or unit.lower() in DEPTH_UNITS or 0 < float(unit) < float("inf"):
                return unit
        except ValueError:
            pass
        raise ValueError(f"give {', '.join(DEPTH_UNITS)}, or the metres in one stored unit")

    @model_validator(mode="after")
    def _plain_has_no_depth(self) -> Self:
        if self.layout and self.depth_dir:
            raise ValueError("layout=plain reads no depth maps, so leave out it or depth_dir")
        return self
