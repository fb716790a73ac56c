"""The `data` group of `toolshed eval`. docs/data.md explains each key."""

from __future__ import annotations

import pydantic

from toolshed.images.video import MAX_FRAMES
from toolshed.scoring import ScoringSettings

from .options import AnswerForm


class DataSettings(ScoringSettings, coerce_numbers_to_str=True, frozen=True):
    name: str = "table"
    path: str | None = None
    benchmarks: tuple[str, ...] = ()
    repository: str | None = None
    revision: str | None = None
    scenes: pydantic.PositiveInt | None = None
    views: int | None = pydantic.Field(default=None, ge=4, le=16)
    limit: pydantic.PositiveInt | None = None
    ids: list[str] | None = None
    seed: pydantic.NonNegativeInt = 0
    image_root: str | None = None
    video_frames: int | None = pydantic.Field(default=None, ge=1, le=MAX_FRAMES)
    first_frame: bool | None = None
    answer_as: AnswerForm | None = None
    columns: dict[str, str | list[str] | None] = pydantic.Field(default_factory=dict)
