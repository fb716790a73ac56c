"""A row's answer cell as the text that scorers read."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from toolshed._util.files import plain
from toolshed.errors import InputError
from toolshed.images.files import read_bytes
from toolshed.scoring.coordinates import read_boxes, read_points

from .cells import decoded, is_filled, tidy
from .pictures import find_picture, looks_like_image

_READ_AS_IT_IS = ("iVBORw0KGgo", "data:image/", "/9j/")


def answer_in(cell: Any) -> Any:
    """The cell itself, or what verl's `reward_model` struct holds."""
    value = decoded(cell) if isinstance(cell, str) and cell.startswith("{") else cell
    if isinstance(value, dict) and "ground_truth" in value:
        cell = value["ground_truth"]
    if not is_filled(cell):
        raise InputError("the answer is missing")
    return cell


def as_text(answer: Any) -> str:
    return ("Yes" if answer else "No") if isinstance(answer, bool) else tidy(str(answer))


def for_own_scorer(answer: Any) -> str:
    """A user's scorer or a judge gets the answer as it is, with a list or a struct in JSON."""
    if isinstance(answer, list | Mapping):
        return json.dumps(plain(answer), ensure_ascii=False)
    return as_text(answer)


def is_mask(answer: Any) -> bool:
    """Whether it is an image that must be fetched or encoded before a scorer can read it."""
    return not (isinstance(answer, str) and answer.startswith(_READ_AS_IT_IS)) and looks_like_image(answer)


def mask_text(answer: Any, roots: Sequence[Path]) -> str:
    """A mask given as a path, bytes or an image struct, in base64."""
    try:
        mask = find_picture(answer, roots)
        mask.check_still()
    except InputError as error:
        raise InputError(
            f"the answer is taken for a mask, but {error}. If it is text, set data.task=text"
        ) from None
    text = base64.b64encode(read_bytes(mask.source)).decode()
    return text if text.startswith(_READ_AS_IT_IS) else f"data:image/*;base64,{text}"


def accepted_text(answer: Any, is_plural: bool) -> str:
    """The answer as text. A list of accepted answers becomes a JSON list, or its only distinct entry.

    Args:
        answer: The cell.
        is_plural: The column is called `answers`, so ["3", "4"] is two answers and not a point.
    """
    text = as_text(answer)
    entries = None if text.startswith(("[(", "[[")) else decoded(answer)  # points are the common case
    if not isinstance(entries, list) or not entries:
        return text
    entries = [entry.get("answer", entry) if isinstance(entry, Mapping) else entry for entry in entries]
    if any(isinstance(entry, list | Mapping) for entry in entries):
        return text
    if not is_plural and len(entries) > 1 and not all(isinstance(entry, str) for entry in entries):
        return text  # one point or one box
    if not is_plural and (read_points(text) or read_boxes(text)):
        return text
    distinct = list({as_text(one).casefold(): as_text(one) for one in entries if is_filled(one)}.values())
    if len(distinct) > 1 and all(re.fullmatch(r"\(?[A-Z]\)?", entry) for entry in distinct):
        raise InputError(
            f"the answer {text[:60]!r} has several letters, and no built-in scorer asks for several options; "
            "score it with data.task=module:function"
        )
    return json.dumps(distinct, ensure_ascii=False) if len(distinct) > 1 else "".join(distinct)
