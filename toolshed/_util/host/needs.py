"""What a pipeline will use besides its tools, as it tells the preflight."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class GpuProgram:
    """A trainer that runs on cards."""

    python: str | None  # None is this one
    gpus: int  # on each node
    nodes: int = 1


@dataclass(frozen=True)
class Needs:
    """Each mapping's keys are the settings' own, such as `recipe.model`."""

    policies: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each as a `policy` node
    models: Mapping[str, str] = field(default_factory=dict)  # hub ids and folders
    trainers: Mapping[str, GpuProgram] = field(default_factory=dict)
