"""What a scorer is given besides a reply and its truth."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

PointUnit = Literal["fractions", "pixels", "percent", "thousandths"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    """What the built-in scorers may know of a question. Every field may be left out.

    Args:
        question: Its text, which may list the options or name the unit of a number.
        options: The text of each option, by letter. By default they are read from the question.
        answer_points: The unit of the coordinates in answers; by default fractions of the image.
        truth_points: The unit of the coordinates in the truth.
        image_size: The first image's width and height, for a truth in pixels.
        shown_size: Its size as it was sent to the model, for answers in pixels; by default `image_size`.
        tolerance: The relative error within which a number is a hit.
    """

    question: str = ""
    options: Mapping[str, str] | None = None
    answer_points: PointUnit | None = None
    truth_points: PointUnit | None = None
    image_size: Sequence[int] | None = None
    shown_size: Sequence[int] | None = None
    tolerance: float | None = None

    @classmethod
    def of(cls, asked: Mapping[str, Any]) -> Context:
        """From the `input` of a record, which has the settings that it was scored with under `scoring`."""
        asked = {**asked, **asked.get("scoring", {})}
        return cls(
            **{field.name: asked[field.name] for field in dataclasses.fields(cls) if field.name in asked}
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScorerInput:
    """What a user's own scorer is given.

    Args:
        answer: The final answer, without its tags. It is empty if the model gave none.
        response: The whole turn that holds the answer.
        truth: The row's ground truth, as text.
        question: The question, as the model was asked it.
        extra: The row's `extra_info`.
        calls: The tool calls as records have them, each with `name`, `arguments`, `outcome` and `text`.
        options: The text of each option by letter, if the question has options.
        sessions: For each tool whose session the episode used, what its `close_session` returned.
    """

    answer: str
    response: str
    truth: str
    question: str = ""
    extra: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    calls: Sequence[Mapping[str, Any]] = ()
    options: Mapping[str, str] = dataclasses.field(default_factory=dict)
    sessions: Mapping[str, Any] = dataclasses.field(default_factory=dict)
