"""A tool's settings, checked before anything loads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from toolshed._util.settings import parse_settings
from toolshed._version import __version__
from toolshed.errors import ConfigError
from toolshed.tool_manifest import resolve_import_path

ROUTER_NAME = "toolshed_router"
NAMESPACE = "toolshed"
#: The version of the messages between clients, gateways and pools, and of the results in a disk cache.
PROTOCOL = 4
#: What a named server and its clients must agree on.
SERVER_VERSION = f"{__version__} (protocol {PROTOCOL})"


class _Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {key: item for key, item in given.items() if item is not None or key not in cls.model_fields}


class Resources(_Settings):
    """Ray's options for one worker."""

    num_cpus: NonNegativeFloat = 0
    num_gpus: NonNegativeFloat = 0
    memory: NonNegativeFloat = 0
    resources: dict[str, float] = Field(default_factory=dict)
    accelerator_type: str | None = None
    runtime_env: dict[str, Any] = Field(default_factory=dict)

    @pydantic.field_validator("num_gpus")
    @classmethod
    def _whole_above_one(cls, count: float) -> float:
        if count > 1 and count % 1:
            raise ValueError("Above 1 it must be a whole number.")
        return count

    def others(self) -> dict[str, float]:
        """Everything but CPUs and GPUs, by the names that Ray schedules it under."""
        wanted = {"memory": self.memory, **self.resources}
        if self.accelerator_type:
            wanted[f"accelerator_type:{self.accelerator_type}"] = 0.001
        return {name: amount for name, amount in wanted.items() if amount}


class EnvRecipe(_Settings):
    """What `toolshed env create` installs: pip's arguments, then shell commands run in the environment."""

    requirements: list[str] = Field(default_factory=list)
    commands: list[str] = Field(default_factory=list)


class SessionConfig(_Settings):
    """The limits on a tool's sessions. The first two hold for each replica."""

    max_open: PositiveInt = 512
    memory_gb: PositiveFloat = 16
    wait: PositiveFloat = 300.0
    lease: PositiveFloat = 30.0


class ToolConfig(_Settings):
    """One entry of a tool set. docs/runtime.md explains each key."""

    import_path: str | None = None
    args: dict[str, Any] = Field(default_factory=dict)

    num_actors: PositiveInt = 1
    max_actors: PositiveInt | None = None
    scale_up_after: PositiveFloat = 2.0
    scale_down_after: PositiveFloat = 120.0
    resources: Resources = Resources()
    gpu_memory_gb: NonNegativeFloat = 0

    timeout: PositiveFloat = 30.0
    start_timeout: PositiveFloat = 1800.0
    max_retries: NonNegativeInt = 2
    max_queue: PositiveInt = 1024
    max_batch_size: PositiveInt | None = None
    sessions: SessionConfig = SessionConfig()

    merge: bool = True
    affinity: bool = True
    cache_mb: NonNegativeFloat = 512
    cache_dir: str | None = None
    cache_dir_gb: PositiveFloat = 50

    conda_env: str | None = None
    python: str | None = None
    requirements: list[str] | None = None
    env_recipe: EnvRecipe | None = None
    env_vars: dict[str, str | int | float] = Field(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> ToolConfig:
        if self.most_actors < self.num_actors:
            raise ValueError(f"max_actors ({self.max_actors}) is below num_actors ({self.num_actors}).")
        if sum(choice is not None for choice in (self.conda_env, self.python, self.requirements)) > 1:
            raise ValueError("Set only one of conda_env, python and requirements.")
        return self

    @property
    def most_actors(self) -> int:
        return self.max_actors or self.num_actors


def parse_tool_configs(raw: Mapping[str, Any]) -> dict[str, ToolConfig]:
    """Check a tool set, and fill in each tool's `import_path`. No tool is imported."""
    if not isinstance(raw, Mapping):
        raise ConfigError(f"A tool set maps tool names to their settings; got {type(raw).__name__}.")
    configs = {}
    for name, given in raw.items():
        config = parse_settings(ToolConfig, given, str(name))
        path = resolve_import_path(name, config.import_path)
        configs[name] = config.model_copy(update={"import_path": path})
    return configs
