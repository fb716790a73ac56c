"""The numbers and lists of numbers in a reply: finding them, reading them, and telling their format."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .facts import SLOT

# Not the digits of `sam2`, `3D` or `$corners_3d`, but both of those in `640x480`.
NUMBER = (
    r"(?:(?<!\w)(?<!\d\.)|(?<=\dx))"
    r"-?(?:\d{1,3}(?:,\d{3})+|\d{1,20})(?:\.\d{1,20})?(?:e[-+]\d{1,3})?(?!\d|[dD]\b)"
)
LIST = r"\[[(\[]?-?\d[-\d.,e ()\[\]]{0,20000}(?<=[\d)\]])\]"
_VALUE = re.compile(f"{LIST}|{NUMBER}")
_FIRST_TEXT_MARK = 0xE001
_FULL_PRECISION = 10  # decimals from which a number was not rounded at all


class Split(NamedTuple):
    """A reply with `SLOT` for each value and another mark for each text field, and those values as text."""

    outline: str
    values: list[str]


def text_mark(index: int) -> str:
    return chr(_FIRST_TEXT_MARK + index)


def split(text: str, fields: Mapping[str, str]) -> Split:
    for index, value in enumerate(fields.values()):
        text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", text_mark(index), text)
    return Split(_VALUE.sub(SLOT, text), _VALUE.findall(text))


def read(text: str) -> Any:
    """A number, or nested lists of numbers. None if the brackets do not fit together."""
    try:
        return np.array(ast.literal_eval(text if text[0] == "[" else text.replace(",", ""))).tolist()
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return None


def format_of(texts: Sequence[str]) -> str:
    """The template format that writes the values of one slot as these texts have them."""
    is_list = texts[0][0] == "["
    fractions = [found for text in texts for found in re.findall(r"\.(\d+)", text)]
    lengths = {len(fraction) for fraction in fractions}
    # Lists are mostly printed by `repr`, so only a trailing zero shows that one has fixed decimals.
    is_padded = any(len(fraction) > 1 and fraction[-1] == "0" for fraction in fractions)
    if not lengths or max(lengths) >= _FULL_PRECISION:
        each = ""
    elif len(lengths) == 1 and (is_padded or not is_list):
        each = f".{max(lengths)}f"
    else:
        each = f".{max(lengths)}r"
    if is_list:
        return f"({each})" if "(" in texts[0] else f"[{each}]"
    return f",{each}" if any("," in text for text in texts) and not each.endswith("r") else each
