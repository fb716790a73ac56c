"""What to trace, and where to."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import Any

import pydantic
import xxhash

from toolshed._util.settings import parse_settings
from toolshed.errors import ConfigError, require, unknown
from toolshed.tracing.weave_internals import check_weave_version

BACKENDS = ("weave", "wandb")


class TracingSettings(pydantic.BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """The keys of `conf/tracing`, which docs/tracing.md explains."""

    weave: bool = False
    wandb: bool = False
    project: str = pydantic.Field(default="toolshed", min_length=1)
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: list[str] = []
    offline: bool = False
    sample: float = pydantic.Field(default=1.0, ge=0, le=1)
    table_rows: int = pydantic.Field(default=100, ge=0)
    patience_s: float = pydantic.Field(default=5.0, gt=0)

    @classmethod
    def parse(cls, given: TracingSettings | Mapping[str, Any] | str | None) -> TracingSettings:
        """Check settings, or a name (`none`, `weave`, `wandb`, `both`), and that the clients are there."""
        if isinstance(given, str):
            if given not in (names := ("none", *BACKENDS, "both")):
                raise ConfigError(unknown("tracing", given, names))
            given = {backend: given in (backend, "both") for backend in BACKENDS}
        settings = given if isinstance(given, cls) else parse_settings(cls, given, "tracing")
        for backend in settings.backends:
            if importlib.util.find_spec(backend) is None:
                require(backend, "tracing")
        if settings.weave:
            check_weave_version()
        # W&B's client refuses these, but only in the sender, when the run is under way.
        if settings.wandb and (len(settings.project) > 128 or set(settings.project) & set("/\\#?%:")):
            raise ConfigError(
                "tracing.project may have 128 characters, and none of / \\ # ? % :. "
                "A team's name goes in tracing.entity."
            )
        if settings.wandb and not all(0 < len(tag) <= 64 for tag in settings.tags):
            raise ConfigError("Each of tracing.tags must have 1 to 64 characters.")
        return settings

    @property
    def backends(self) -> list[str]:
        return [backend for backend in BACKENDS if getattr(self, backend)]

    def samples(self, record_id: object) -> bool:
        """Whether a record is in the sample. The id decides, so every run of a sweep traces the same ones."""
        return xxhash.xxh3_64_intdigest(str(record_id).encode(errors="replace")) < self.sample * 2**64
