"""What code may use. The sandbox's own processes get a plain copy, so that they need not import pydantic."""

from __future__ import annotations

from typing import Annotated

import pydantic
from pydantic import Field

_Count = Annotated[int, Field(gt=0, lt=2**31)]


class SandboxLimits(pydantic.BaseModel, extra="forbid", frozen=True, strict=True):
    """The limits of one call. `memory_mb` and `tmp_mb` hold for as long as the namespace lives."""

    timeout: float = Field(default=10.0, gt=0, lt=2**31)  # seconds, not counting those spent in tools
    memory_mb: _Count = Field(default=2048, ge=384)  # address space; Python and NumPy take about 150 MB
    tmp_mb: _Count = 64
    max_output: _Count = 64 * 1024  # bytes of stdout and stderr together
    max_tool_calls: _Count = 100
    max_tasks: _Count = 16  # threads and processes together
    child_processes: bool = False  # each would get `memory_mb` of its own
