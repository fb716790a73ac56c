"""What a tool call gives back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import GenericAlias, MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, get_args

from toolshed.errors import unknown

if TYPE_CHECKING:
    from PIL.Image import Image

Outcome = Literal["ok", "no_result", "bad_call", "tool_error", "fault"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


@dataclass(frozen=True, slots=True)
class CallInfo:
    """How a pool served a call. A cached or merged call has no run time of its own."""

    queue_s: float = 0.0
    run_s: float = 0.0
    source: Literal["computed", "merged", "cache", "disk", "replay"] = "computed"
    attempts: int = 1
    worker: str = ""
    node: str = ""
    #: Of the exception that the tool raised, if it did. It is for people: a model is never shown it.
    traceback: str = ""
    #: The part of `run_s` that made results which the worker keeps, such as an image's encoding.
    kept_s: float = 0.0


class ToolResult:
    """A value for programs, with the text, images and variables that a model gets.

    Args:
        value: The result as data.
        text: What the model reads; `str(value)` by default.
        image: One image or several. The attribute is always a list.
        video: One video or several. The attribute is always a list.
        variables: Values that later calls of the episode can name as `$name`.
        is_error: Short for `outcome="tool_error"`.
        outcome: `no_result` for a valid "nothing found"; the default is `ok`.
        facts: The figures behind the text, for a user's reply template.
    """

    info = CallInfo()
    #: Set by a method with side effects that knows whether this very call had any.
    side_effects: bool | None = None
    facts: Mapping[str, Any] = MappingProxyType({})

    def __class_getitem__(cls, value_type: Any) -> GenericAlias:
        """Allow `-> ToolResult[float]`. The type is for the reader, and is not checked."""
        return GenericAlias(cls, value_type)

    def __init__(
        self,
        value: Any = None,
        *,
        text: str | None = None,
        image: Image | Sequence[Image] | None = None,
        video: Any = None,
        variables: Mapping[str, Any] | None = None,
        is_error: bool = False,
        outcome: Outcome | None = None,
        facts: Mapping[str, Any] | None = None,
    ) -> None:
        if outcome is not None and outcome not in OUTCOMES:
            raise ValueError(unknown("outcome", outcome, OUTCOMES))
        self.value = value
        self.text = str(value) if text is None else text
        self.image: list[Image] = _as_list(image)
        self.video: list[Any] = _as_list(video)
        self.variables: dict[str, Any] = dict(variables or {})
        self.outcome: Outcome = outcome or ("tool_error" if is_error else "ok")
        if facts:
            self.facts = facts

    @property
    def is_error(self) -> bool:
        return self.outcome not in ("ok", "no_result")

    @is_error.setter
    def is_error(self, failed: bool) -> None:
        if failed != self.is_error:
            self.outcome = "tool_error" if failed else "ok"

    def handle(self, name: str | None = None) -> Any:
        """The value, or one variable, in the form that is cheapest to pass to another tool."""
        return self.value if name is None else self.variables[name]

    def outputs(self) -> tuple[dict[str, Any], list[Any]]:
        """The variables and the images, each in the form that `handle` gives."""
        return self.variables, self.image

    def to_dict(self) -> dict[str, Any]:
        """`text`, plus whichever of `is_error`, `image`, `video` and `variables` are not empty."""
        optional = {
            "is_error": self.is_error,
            "image": self.image,
            "video": self.video,
            "variables": [{"name": name, "value": value} for name, value in self.variables.items()],
        }
        return {"text": self.text} | {key: value for key, value in optional.items() if value}

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"ToolResult(outcome={self.outcome!r}, text={self.text[:200]!r})"


def _as_list(items: Any) -> list[Any]:
    if items is None:
        return []
    return list(items) if isinstance(items, list | tuple) else [items]
