"""A conversation, in one form for every provider."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from PIL.Image import Image

from toolshed.tool_result import CallInfo, Outcome

Role = Literal["system", "user", "assistant", "tool"]
Finish = Literal["stop", "length", "refusal"]

IMAGE_MARK = "<image>"


@dataclass(frozen=True)
class Usage:
    """Token counts. Cached tokens are part of the input, and reasoning tokens part of the output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: count + getattr(other, name) for name, count in vars(self).items()})


@dataclass(frozen=True)
class ToolCall:
    """A call as the model wrote it. `arguments` stays text only where it is not a JSON object."""

    name: str
    arguments: dict[str, Any] | str = field(default_factory=dict)
    id: str = ""
    problem: str = ""  # why it cannot be run, in words for the model

    @property
    def arguments_text(self) -> str:
        if isinstance(self.arguments, str):
            return valid_text(self.arguments)
        return valid_text(json.dumps(self.arguments, ensure_ascii=False, default=str))


@dataclass(frozen=True)
class Native:
    """A turn as its API returned it. It goes back unchanged, since reasoning blocks are signed."""

    api: str
    content: Any


@dataclass
class Message:
    """One turn, or the reply to one call."""

    role: Role
    text: str = ""
    images: list[Image] = field(default_factory=list)
    started_at: float | None = None
    ended_at: float | None = None

    # Of an assistant's turn. Its text is without the calls.
    tool_calls: list[ToolCall] = field(default_factory=list)
    reasoning: str = ""
    finish: Finish = "stop"
    usage: Usage = Usage()
    native: Native | None = field(default=None, repr=False)

    # Of a tool's reply.
    call: ToolCall | None = None
    outcome: Outcome = "ok"
    variables: tuple[str, ...] = ()
    info: CallInfo | None = None

    # An assistant's turn as the model wrote it, before its calls were read or a stop string cut it.
    raw: str = field(default="", repr=False, compare=False)

    # Images as they were last encoded, so that later turns do not encode them again.
    encoded: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.text = valid_text(self.text)

    @property
    def is_error(self) -> bool:
        return self.outcome not in ("ok", "no_result")

    def parts(self) -> list[str | Image]:
        """Text and images in reading order.

        A user's images take the places of as many `<image>` marks, or else come first. A tool's come last.
        """
        pieces = self.text.split(IMAGE_MARK)
        parts: list[str | Image]
        if self.role == "tool":
            parts = [self.text, *self.images]
        elif len(pieces) == len(self.images) + 1:
            parts = [pieces[0]]
            for image, piece in zip(self.images, pieces[1:], strict=True):
                parts += [image, piece]
        else:
            parts = [*self.images, self.text]
        return [part for part in parts if not isinstance(part, str) or part]


def valid_text(text: str) -> str:
    """The text without lone surrogates, which JSON can spell but UTF-8 cannot."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()
