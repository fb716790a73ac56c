"""The `toolshed:` section of `tools.yaml`, which docs/trainers.md explains."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

import pydantic

from toolshed.agent import PromptSpec
from toolshed.errors import ConfigError
from toolshed.scoring import VARIANTS, ScoringSettings
from toolshed.tracing import TracingSettings


class Settings(PromptSpec, ScoringSettings, frozen=True, extra="forbid"):
    tool_calls: Literal["hermes"] = "hermes"  # a trainer has the model's text, and no API
    out: Path | None = None
    tracing: TracingSettings = TracingSettings()
    retries: int = pydantic.Field(2, ge=0)
    max_fault_rate: float = pydantic.Field(0.1, ge=0, le=1)
    fault_window: int = pydantic.Field(100, ge=1)
    variant: str = "corrected"

    @pydantic.field_validator("tracing", mode="before")
    @classmethod
    def _tracing(cls, given: Any) -> TracingSettings:
        return TracingSettings.parse(given)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Settings:
        if self.variant not in VARIANTS:
            raise ConfigError(f"variant must be one of {', '.join(VARIANTS)}, not {self.variant!r}")
        if self.tracing.backends and self.out is None:
            raise ConfigError("tracing sends a run folder, so set `out` too")
        return self
