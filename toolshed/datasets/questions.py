"""From a row, in verl's layout or under everyday column names, to a question."""

from __future__ import annotations

import json
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolshed.errors import ConfigError, InputError, unknown
from toolshed.scoring import TASKS, detect_task
from toolshed.values.trusted import hash_bytes

from .pictures import Picture, find_picture
from .tables import Row, column_name

#: What each part of a question may be called. The first name that a row fills wins.
COLUMNS = {
    "question": ("prompt", "question", "problem", "query", "instruction"),
    "answer": ("reward_model", "ground_truth", "answer", "correct_answer", "truth", "gt", "label"),
    "image": ("images", "image", "image_path", "image_file", "image_base64", "image_url", "file_name",
              "filename", "img", "photo", "picture", "file", "path"),
    "choices": ("choices", "options"),
    "type": ("qa_type", "question_type", "type", "category", "sub_task"),
    "task": ("task",),
    "id": ("id", "question_id", "idx"),
    "system": ("system", "system_prompt"),
}  # fmt: skip
IMAGE_MARK = "<image>"
MAX_IMAGES = 32
MAX_QUESTION_CHARS = 100_000


@dataclass(frozen=True)
class Question:
    """One row of a benchmark. A policy is shown `system`, `text` and `pictures`, and nothing else."""

    id: str
    benchmark: str
    type: str  # `limit` samples evenly across these, and each gets a line in the results
    task: str  # the scorer
    text: str
    truth: str
    pictures: tuple[Picture, ...]
    system: str | None = None
    #: Letter to text, from the table's columns. Empty when the options stand only in the question's text.
    options: Mapping[str, str] = field(default_factory=dict, hash=False)
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)  # the row's `extra_info`

    def fingerprint(self) -> str:
        """Equal for two rows only if they ask the same thing of the same images."""
        asked = json.dumps([self.task, self.text, self.truth, self.system])
        return hash_bytes(asked.encode(), *(picture.fingerprint().encode() for picture in self.pictures))[:16]


class RowReader:
    """Reads the rows of one file.

    Args:
        benchmark: The name that its questions go by.
        roots: Where relative image paths may start.
        columns: The user's own names for the keys of `COLUMNS`.
        task: The scorer for every row, if it should not be detected.
    """

    def __init__(
        self, benchmark: str, roots: Sequence[Path], columns: Mapping[str, str | None], task: str | None
    ) -> None:
        for key in columns:
            if key not in COLUMNS:
                raise ConfigError(unknown("key of data.columns", key, COLUMNS))
        self._names = COLUMNS | {key: (column_name(name),) for key, name in columns.items() if name}
        self._benchmark, self._roots, self._task = benchmark, roots, task

    def is_header(self, names: Iterable[str]) -> bool:
        found = {name.partition(".")[0] for name in names}
        return all(found & set(self._names[key]) for key in ("question", "answer"))

    def read(self, row: Row, position: int) -> Question:
        """Raises InputError, whose message lacks only the place."""
        extra = _decoded(row.get("extra_info"))
        extra = extra if isinstance(extra, Mapping) else {}
        system, text, inline = _prompt(self._needed(row, "question"))
        truth = _truth(self._needed(row, "answer"))
        if choices := _choices(self._cell(row, "choices"), row):
            text, truth = _with_choices(text, truth, choices)

        cells = _listed(_decoded(self._cell(row, "image"))) or inline or [self._needed(row, "image")]
        if len(cells) > MAX_IMAGES or len(text) > MAX_QUESTION_CHARS:
            raise InputError(f"over the limit of {MAX_IMAGES} images and {MAX_QUESTION_CHARS:,} characters")
        depths = [*_listed(_decoded(row.get("depth"))), *[None] * len(cells)]
        pictures = tuple(find_picture(c, self._roots, d) for c, d in zip(cells, depths, strict=False))
        if text.count(IMAGE_MARK) != len(pictures):
            text = text.replace(IMAGE_MARK, "").strip()

        source = str(row.get("data_source") or "")
        named = str(self._cell(row, "task") or extra.get("task") or "").strip()
        kind = str(self._cell(row, "type") or extra.get("qa_type") or "").strip()
        hints = {"task": self._task or column_name(named), "qa_type": kind, "question": text}
        task = detect_task(truth, source, hints)
        kind = kind or (named if column_name(named) not in TASKS else "") or f"{source} {task}".strip()
        own_id = self._cell(row, "id")
        return Question(
            id=f"{self._benchmark}/{f'{position:05d}' if own_id is None else str(own_id).strip()[:200]}",
            benchmark=self._benchmark,
            type=kind[:200],
            task=task,
            text=text,
            truth=truth,
            pictures=pictures,
            system=system or str(self._cell(row, "system") or "") or None,
            options=dict(zip(string.ascii_uppercase, choices, strict=False)),
            extra={key: value for key, value in extra.items() if value is not None},
        )

    def _cell(self, row: Row, key: str) -> Any:
        names = [*self._names[key], *(["reward_model.ground_truth"] if key == "answer" else [])]
        return next((row[name] for name in names if row.get(name) not in (None, "", [])), None)

    def _needed(self, row: Row, key: str) -> Any:
        if (cell := self._cell(row, key)) is not None:
            return cell
        if any(name in row for name in self._names[key]):
            raise InputError(f"the {key} is missing")
        found = ", ".join(list(row)[:20])[:300]
        raise InputError(f"no {key} among the columns {found}; name it with data.columns.{key}=NAME")


def _decoded(cell: Any) -> Any:
    """A list or an object that a CSV holds as JSON text."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            pass
    return cell


def _listed(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [] if cell in (None, "") else [cell]


def _prompt(cell: Any) -> tuple[str, str, list[Any]]:
    """The system text, the user's text and any images that stand inside the messages."""
    messages = _decoded(cell)
    if not isinstance(messages, list) or not all(isinstance(message, Mapping) for message in messages):
        if not isinstance(cell, str):
            raise InputError("the question must be text, or a list of {role, content}")
        return "", _tidy(cell), []
    said: dict[str, list[str]] = {"system": [], "user": []}
    images = []
    for message in messages:
        role = str(message.get("role", "user")).lower()
        if role not in said:
            raise InputError(f"the prompt has a turn by {role[:20]!r}; keep only system and user turns")
        text = ""
        for part in _listed(message.get("content")):
            if isinstance(part, Mapping) and str(part.get("type")).startswith("image"):
                text += IMAGE_MARK
                images.append(part)
            else:
                text += str(part.get("text") or "") if isinstance(part, Mapping) else str(part)
        said[role].append(text)
    if not (question := _tidy("\n".join(said["user"]))):
        raise InputError("the prompt has no user turn with a `content`")
    return "\n".join(said["system"]), question, images


def _tidy(text: str) -> str:
    return text.replace("\r\n", "\n").translate({0: None, 0x0D: "\n", 0xA0: " "}).strip()


def _truth(cell: Any) -> str:
    if isinstance(value := _decoded(cell), Mapping) and "ground_truth" in value:
        cell = value["ground_truth"]
    if isinstance(cell, bool):
        return "Yes" if cell else "No"
    return _tidy(str(cell))


def _choices(cell: Any, row: Row) -> list[str]:
    """From a list, text split by `|`, or the columns A, B, C and so on."""
    choices = _decoded(cell)
    if choices is None and row.get("a") not in (None, "") and row.get("b") not in (None, ""):
        choices = [row[letter] for letter in "abcdefgh" if row.get(letter) not in (None, "")]
    if isinstance(choices, Mapping):
        choices = list(choices.values())
    if isinstance(choices, str):
        quoted = re.findall(r"""(['"])(.*?)\1""", choices[:5000]) if choices.startswith("[") else []
        choices = [text for _, text in quoted] or re.split(r"[|\n]", choices)
    texts = [_tidy(str(choice)) for choice in _listed(choices)]
    if texts and not 2 <= len(texts) <= 26:
        raise InputError("the choices must be 2 to 26 texts, in a JSON list or separated by |")
    lettered = zip(string.ascii_uppercase, texts, strict=False)
    return [re.sub(rf"^\(?{letter}[.)] +", "", text) for letter, text in lettered]


def _with_choices(text: str, truth: str, choices: list[str]) -> tuple[str, str]:
    """The question with its lettered options, and the truth as a letter."""
    letters = string.ascii_uppercase[: len(choices)]
    options = list(zip(letters, choices, strict=True))
    if not all(re.search(rf"\b{letter}[.):] ?{re.escape(choice)}", text) for letter, choice in options):
        text += "".join(f"\n({letter}) {choice}" for letter, choice in options)
    by_letter = re.fullmatch(r"\(?([A-Za-z])(?:[.)].*)?", truth)
    by_text = [letter for letter, choice in options if choice.casefold() == truth.casefold()]
    if len(by_text) == 1 and not (by_letter and truth.upper() in letters):
        return text, by_text[0]
    if by_letter and by_letter[1].upper() in letters:
        return text, by_letter[1].upper()
    raise InputError(f"the answer {truth[:60]!r} is not one of the choices; give its letter or its text")
