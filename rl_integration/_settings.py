"""The `toolshed:` section of `tools.yaml`, which docs/trainers.md explains."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic

from toolshed.agent import Limits, hermes
from toolshed.errors import ConfigError
from toolshed.scoring import VARIANTS
from toolshed.tracing import TracingSettings


class Settings(pydantic.BaseModel, frozen=True, extra="forbid"):
    out: Path | None = None
    tracing: TracingSettings = TracingSettings()
    retries: int = pydantic.Field(2, ge=0)
    max_fault_rate: float = pydantic.Field(0.1, ge=0, le=1)
    fault_window: int = pydantic.Field(100, ge=1)
    limits: Limits = Limits()
    system_prompt: str | None = None
    tools_prompt: str = hermes.TOOLS_PROMPT
    hide_tool_images: bool = False
    variant: str = "corrected"

    @pydantic.field_validator("tracing", mode="before")
    @classmethod
    def _tracing(cls, given: Any) -> TracingSettings:
        return TracingSettings.parse(given)

    @pydantic.field_validator("limits", mode="before")
    @classmethod
    def _limits(cls, given: Any) -> Any:
        return Limits.parse(given) if isinstance(given, Mapping) else given

    @pydantic.model_validator(mode="after")
    def _check(self) -> Settings:
        hermes.checked_template(self.tools_prompt)
        if self.variant not in VARIANTS:
            raise ConfigError(f"variant must be one of {', '.join(VARIANTS)}, not {self.variant!r}")
        if self.tracing.backends and self.out is None:
            raise ConfigError("tracing sends a run folder, so set `out` too")
        return self
