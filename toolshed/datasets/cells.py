"""What a table's cell holds: nothing, a list written as text, or a prompt with the places of its images."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from toolshed.errors import InputError

IMAGE_MARK, VIDEO_MARK = "<image>", "<video>"
MAX_IMAGES = 32

_NUMBERED_MARK = re.compile(r"<image[ _]?(\d{1,3})>", re.I)
_ITEM = re.compile(
    r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|-?\d{1,18}+(?:\.\d*+)?+(?![\w.-])|None\b|nan\b"""
)
#: A list as Python prints it, or as NumPy does, without commas.
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})\s*+,?\s*+)*+\]")


def is_filled(cell: Any) -> bool:
    """False for an empty cell, which may also be pandas' NaN or a struct of nulls."""
    if isinstance(cell, str):
        return cell != ""
    if isinstance(cell, dict):
        return any(value is not None for value in cell.values())
    return cell is not None and cell == cell and cell != []


def decoded(cell: Any) -> Any:
    """The list or object that a cell holds as text, in JSON or as Python prints a list. Nothing is run."""
    if not isinstance(cell, str) or not cell.startswith(("[", "{")):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return [_item(text) for text in _ITEM.findall(cell)] if _PRINTED_LIST.fullmatch(cell) else cell


def _item(text: str) -> Any:
    if text[0] not in "'\"":
        return None if text in ("None", "nan") else float(text) if "." in text else int(text)
    if "\\" not in text:
        return text[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError):  # such as a Windows path with single backslashes
        return text[1:-1]


def listed(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell] if is_filled(cell) else []


def tidy(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").replace("\xa0", " ").strip()


def read_prompt(cell: Any) -> tuple[str, str, list[Any]]:
    """The system text, the user's text and any images and videos that stand inside the messages."""
    messages = decoded(cell)
    if not isinstance(messages, list) or not all(isinstance(message, Mapping) for message in messages):
        if not isinstance(cell, str):
            raise InputError("the question must be text, or a list of {role, content}")
        return "", tidy(cell), []
    said: dict[str, list[str]] = {"system": [], "user": []}
    images = []
    for message in messages:
        role = str(message.get("role", "user")).lower()
        if role not in said:
            raise InputError(f"the prompt has a turn by {role[:20]!r}; keep only system and user turns")
        text = ""
        for part in listed(message.get("content")):
            if not isinstance(part, Mapping):
                text += str(part)
            elif str(part.get("type")).startswith("image"):
                text += IMAGE_MARK
                images.append(part)
            elif is_video_part(part):
                text += VIDEO_MARK
                images.append(part)
            elif str(part.get("type")).startswith(("audio", "input_audio")):
                raise InputError(f"a prompt may hold text, images and videos, not {str(part['type'])[:20]}")
            else:
                text += str(part.get("text") or "")
        said[role].append(text)
    if not (question := tidy("\n".join(said["user"]))):
        raise InputError("the prompt has no user turn with a `content`")
    return "\n".join(said["system"]), question, images


def is_video_part(part: Mapping[str, Any]) -> bool:
    return str(part.get("type")).startswith("video")


def marks_at(text: str, positions: Any) -> str:
    """ERQA's `visual_indices`: the nth image stands before the character at the nth position."""
    if not isinstance(positions, list) or not all(isinstance(at, int) and at >= 0 for at in positions):
        raise InputError("visual_indices must be a list of positions in the question, one for each image")
    if len(positions) > MAX_IMAGES:
        raise InputError(f"the row is over the limit of {MAX_IMAGES} images")
    if any(positions):  # otherwise the images come first, as they do without marks
        for at, number in sorted(((at, number) for number, at in enumerate(positions, 1)), reverse=True):
            text = f"{text[:at]}<image {number}>{text[at:]}"
    return text


def place_images(text: str, numbers: Sequence[int]) -> str:
    """The text with one `<image>` for each image, in order, or with none if they all come first.

    Args:
        text: It may have plain marks, or numbered ones such as `<image 2>`.
        numbers: What the table calls each image.
    """
    named = [int(number) for number in _NUMBERED_MARK.findall(text)]
    plain = text.count(IMAGE_MARK)
    if 0 in named and list(numbers) == list(range(1, len(numbers) + 1)):
        numbers = range(len(numbers))
    if plain > len(numbers) or not set(named) <= set(numbers):
        wanted = f"{plain} images" if plain > len(numbers) else f"<image {min(set(named) - set(numbers))}>"
        raise InputError(
            f"the question asks for {wanted}, but the row has {len(numbers)}; "
            "name every image's column with data.columns.image=[NAME,NAME]"
        )
    if not named:
        return text if plain == len(numbers) else text.replace(IMAGE_MARK, "").strip()
    if not plain and named == list(numbers):
        return _NUMBERED_MARK.sub(IMAGE_MARK, text)
    # An image can be shown only once, and tools know the images by their order.
    shown = "".join(f"Image {number}: {IMAGE_MARK}\n" for number in numbers)
    return shown + marks_as_words(text.replace(IMAGE_MARK, "")).strip()


def marks_as_words(text: str) -> str:
    return _NUMBERED_MARK.sub(r"image \1", text)
