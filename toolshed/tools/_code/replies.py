"""What a model reads after its code has run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated

import pydantic
from PIL import Image

from toolshed.sandbox.kernel import Run
from toolshed.sandbox.protocol import MAX_ANSWER_CHARS, MAX_SHOWN_IMAGES, MAX_SHOWN_SIDE
from toolshed.tool_result import ToolResult

_VALUE_CHARS = 200
_VARIABLES_LISTED = 12


def _fits(image: Image.Image) -> Image.Image:
    if image.mode != "RGB" or not 1 <= min(image.size) <= max(image.size) <= MAX_SHOWN_SIDE:
        raise ValueError("it is not an image that `show` makes")
    return image


class Report(pydantic.BaseModel, strict=True, arbitrary_types_allowed=True):
    """What a cell showed, answered and changed. The code could have forged it, so it is checked."""

    shown: list[Annotated[Image.Image, pydantic.AfterValidator(_fits)]] = pydantic.Field(
        default=[], max_length=MAX_SHOWN_IMAGES
    )
    answer: str | None = pydantic.Field(default=None, max_length=MAX_ANSWER_CHARS)
    changed: dict[str, str] = {}
    deleted: list[str] = []

    def lines(self) -> list[str]:
        changed = [_cut(f"{name} = {description}") for name, description in self.changed.items()]
        listed = {"Variables": changed, "Deleted": [*map(_cut, self.deleted)]}
        return [f"{title}: {_some(entries)}" for title, entries in listed.items() if entries]


def reply(
    run: Run, stores_result: bool, report: Report | None = None, notes: Sequence[str] = ()
) -> ToolResult:
    """The value is `(result, stdout, stderr)`. Only a reply with a final answer begins with `<answer>`."""
    value, stdout, stderr = run.triple()
    report = report or Report()
    images, lines = list(report.shown), []
    if report.answer is not None and not run.error:
        lines.append(f"<answer>{_without_tags(report.answer)}</answer>")
    if isinstance(value, Image.Image):
        images.append(value)
        lines.append(f"Result: an image of {value.width}x{value.height}")
    elif value is not None:
        lines.append(f"Result: {_cut(str(value))}")
    lines += [f"{name}:\n{text.rstrip()}" for name, text in (("stdout", stdout), ("stderr", stderr)) if text]
    lines += [*notes, *report.lines()]
    if value is not None and stores_result:
        lines.append("Stored as $result.")
    nothing = "The code ran." if images else "The code ran, with no result and no output."
    text = "\n".join(lines) or nothing
    return ToolResult(
        (value, stdout, stderr),
        text=text.encode(errors="replace").decode(),  # lone surrogates would break a provider's request
        image=images,
        variables=None if value is None else {"result": value},
        is_error=bool(run.error),
    )


def _without_tags(answer: str) -> str:
    """Models also write `final_answer("<answer>B</answer>")`."""
    return re.sub(r"</?answer>", " ", answer, flags=re.IGNORECASE).strip()


def _cut(text: str) -> str:
    return text if len(text) <= _VALUE_CHARS else text[: _VALUE_CHARS - 3] + "..."


def _some(entries: list[str]) -> str:
    left_out = len(entries) - _VARIABLES_LISTED
    return "; ".join(entries[:_VARIABLES_LISTED]) + (f"; and {left_out} more" if left_out > 0 else "")
