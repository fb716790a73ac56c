"""How far an episode may go."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from toolshed.errors import ConfigError, unknown


@dataclass(frozen=True)
class Limits:
    """The limits of one episode; the defaults are the paper's. The provider limits a turn's tokens."""

    max_turns: int = 8
    max_calls_per_turn: int = 8
    #: A longer reply from a tool loses its middle.
    max_reply_chars: int | None = 2048
    #: Input and output tokens, summed over the turns, after which no further turn starts.
    max_total_tokens: int | None = None
    #: The model gets a larger image scaled down.
    max_image_pixels: int | None = 2_000_000
    #: The episode stops when the images that the model would get add up to more.
    max_total_pixels: int | None = 64_000_000
    #: Whether the last turn's calls run, although the model will not read their replies.
    run_last_calls: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            lifted = value is None and name not in ("max_turns", "max_calls_per_turn")
            if name.startswith("max_") and not lifted and (type(value) is not int or value < 1):
                raise ConfigError(f"{name} must be a whole number from 1, not {value!r}.")

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Limits:
        """Limits from a config node. An unknown key is a `ConfigError` that lists the valid ones."""
        valid = [field.name for field in dataclasses.fields(cls)]
        for key in settings:
            if key not in valid:
                raise ConfigError(unknown("limit", key, valid))
        return cls(**settings)
