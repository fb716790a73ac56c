"""The options of `toolshed questions`. docs/questions.md explains each."""

from __future__ import annotations

from typing import Literal

import pydantic

#: Why an answer is an estimate. A row lists those that apply to it under `extra_info.caveats`.
Caveat = Literal["estimated_depth", "guessed_focal_length", "published_camera", "input_warning", "assumed_up"]


class QuestionSettings(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    types: list[str] | None = None
    add_type: list[str] = []
    per_type: pydantic.PositiveInt = 2
    min_score: float = pydantic.Field(0.5, ge=0, le=1)
    depth_error: float | None = pydantic.Field(None, gt=0, lt=1)
    leave_out: list[Caveat] = []
    test_share: float = pydantic.Field(0.2, gt=0, lt=1)
    split_by: Literal["image", "folder"] = "image"
    seed: int = 0
