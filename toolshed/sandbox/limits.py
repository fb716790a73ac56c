"""What code may use."""

from __future__ import annotations

import dataclasses
from typing import Any, Self

from toolshed.errors import ConfigError, unknown

MB = 2**20
_LEAST_MEMORY_MB = 384  # the interpreter and NumPy alone map about 150 MB


@dataclasses.dataclass(frozen=True)
class Limits:
    """The limits of one call. `memory_mb` and `tmp_mb` hold for as long as the namespace lives."""

    timeout: float = 10.0  # seconds, not counting those spent in tools
    memory_mb: int = 2048  # address space
    tmp_mb: int = 64
    max_output: int = 64 * 1024  # bytes of stdout and stderr together
    max_tool_calls: int = 100
    max_tasks: int = 16  # threads and processes together
    child_processes: bool = False  # each would get `memory_mb` of its own

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        defaults = dataclasses.asdict(cls())
        for name, value in given.items():
            if name not in defaults:
                raise ConfigError(unknown("sandbox limit", name, defaults))
            kind = type(defaults[name])
            if kind is bool:
                if not isinstance(value, bool):
                    raise ConfigError(f"{name} must be true or false; got {value!r}.")
            elif type(value) not in (kind, int) or not 0 < value < 2**31:
                raise ConfigError(f"{name} must be a positive {kind.__name__}; got {value!r}.")
        limits = cls(**given)
        if limits.memory_mb < _LEAST_MEMORY_MB:
            raise ConfigError(f"memory_mb must be at least {_LEAST_MEMORY_MB}, to leave room for NumPy.")
        return limits
