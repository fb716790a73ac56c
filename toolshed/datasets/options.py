"""The options of a multiple-choice question, and which of them a row's answer means."""

from __future__ import annotations

import functools
import itertools
import re
import string
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

from toolshed.errors import InputError

from .cells import decoded, is_filled, listed, tidy

Options = dict[str, str]
#: The ways in which a table may name the right option.
AnswerForm = Literal["letter", "text", "index", "index_from_1"]

_LETTERS = string.ascii_uppercase
_LABEL = re.compile(r"\(?([A-Z])[.)] +")
_INLINE_LABEL = re.compile(r"(?:^|[,;]?\s{1,9})\(?([A-Z])[.):] +")
_LETTER_ANSWER = re.compile(r"\(?([A-Za-z])(?:[.)](.*))?")
_SECOND_LETTER = re.compile(r"\s*(?:,|and|or|&|/)\s*\(?[A-Z][.)]?\s*")
_INDEX = re.compile(r"(\d{1,2})(?:\.0)?")
_BEFORE_OPTION = re.compile(r"\b([A-Z])[.):] ?")
_ROWS_SURVEYED = 1000
_HOW_TO_SETTLE = "set data.answer_as to letter, text, index (from 0) or index_from_1"


def read_options(cell: Any) -> Options:
    """Letter to text, from a list, a mapping or text. An empty option leaves a gap, so no letter moves."""
    choices, letters = decoded(cell), _LETTERS
    if isinstance(choices, Mapping):
        keys = [str(key).strip("(). ").upper() for key in choices]
        if all(len(key) == 1 and key in _LETTERS for key in keys) and len(set(keys)) == len(keys):
            letters = "".join(keys)
        choices = list(choices.values())
    elif isinstance(choices, str):
        choices = _split(choices)
    cells = listed(choices)
    if any(isinstance(one, dict | bytes) and is_filled(one) for one in cells):
        raise InputError("an option is not text; show its image with <image 2> and a column image_2")
    texts = [tidy(str(one)) if is_filled(one) and one != "nan" else "" for one in cells]
    own = "".join(label[1] for text in texts if (label := _LABEL.match(text)))
    if letters is _LETTERS and "A" in own and len(set(own)) == len(texts) and max(own) <= "H":
        letters = own  # such as ["A. left", "C. right"]
    options = {
        letter: _unlabelled(letter, text) for letter, text in zip(letters, texts, strict=False) if text
    }
    if len(options) == 1 or len(texts) > len(_LETTERS):
        raise InputError(
            "the choices must be 2 to 26 texts, in a JSON list, in columns or separated by |; "
            "if these are no choices, set data.columns.choices=[]"
        )
    return dict(sorted(options.items()))


def _split(text: str) -> list[str]:
    if text.startswith(("['", '["')):
        raise InputError("the list of choices has a quote or bracket out of place; write it in JSON")
    parts = re.split(r"[|\n]", text)
    if len(parts) == 1:  # such as "A. left B. right"
        before, *pieces = _INLINE_LABEL.split(text)
        if not before and _LETTERS.startswith("".join(pieces[::2])):
            return pieces[1::2]
    return parts


def _unlabelled(letter: str, text: str) -> str:
    return text[label.end() :] if (label := _LABEL.match(text)) and label[1] == letter else text


def with_options(question: str, options: Options) -> str:
    """The question with its lettered options, unless it lists them already."""
    labels = [(label[1], label.end()) for label in _BEFORE_OPTION.finditer(question)]
    shown = {
        letter: {label for label, end in labels if question.startswith(text, end)}
        for letter, text in options.items()
    }
    if all(letter in found for letter, found in shown.items()):
        return question
    if all(found & options.keys() for found in shown.values()):
        raise InputError(
            "the question lists the options under other letters than their columns have; "
            "to go by the question alone, set data.columns.choices=[]"
        )
    return question + "".join(f"\n({letter}) {text}" for letter, text in options.items())


class AnswerKey:
    """Turns the answers of one table into letters.

    "2" may be an option's text, or its place counted from 0 or from 1. One row seldom shows which, so the
    form is the one that fits all of the table's first rows.

    Args:
        form: The user's word on it, if any.
        rows: Gives the table's answers, each with its options. It is called only if a row is unclear.
    """

    def __init__(self, form: AnswerForm | None, rows: Callable[[], Iterable[tuple[str, Options]]]) -> None:
        self._form, self._rows = form, rows

    def letter(self, answer: str, options: Options, is_number: bool) -> str:
        """`is_number` says that the file stores the answer as a number, and the options as texts."""
        readings = dict(_readings(answer, options))
        forms: set[str]
        if self._form is not None:
            forms = readings.keys() & {self._form}
        elif len(set(readings.values())) == 1 and readings.keys() <= {"letter", "text"}:
            forms = set(readings)
        else:
            forms = self._fitting & readings.keys() if readings else set()
            if "text" in forms:  # a count among counts is no index, unless it is stored like one
                forms -= {"index_from_1"} if is_number else {"index", "index_from_1"}
            elif not self._has_worded_options:  # a mistyped count would pass for an index
                forms -= {"index", "index_from_1"}
            if not forms and not readings.keys() & self._fitting and "letter" not in readings:
                forms = {"text"} & readings.keys()
        letters = sorted({readings[form] for form in forms})
        if len(letters) == 1:
            return letters[0]
        if "text" in readings and self._form is None:
            meant = " or ".join(letters or sorted(set(readings.values())))
            raise InputError(f"the answer {answer[:60]!r} may mean option {meant}; {_HOW_TO_SETTLE}")
        advice = _HOW_TO_SETTLE if readings else "give its letter or its text"
        raise InputError(f"the answer {answer[:60]!r} is not one of the choices; {advice}")

    @functools.cached_property
    def _surveyed(self) -> list[tuple[str, Options]]:
        return list(itertools.islice(self._rows(), _ROWS_SURVEYED))

    @functools.cached_property
    def _fitting(self) -> set[str]:
        forms = [{form for form, _ in _readings(*row)} for row in self._surveyed]
        readable = [found for found in forms if found]  # a row that fits no form is refused by itself
        return set.intersection(*readable) if readable else set()

    @functools.cached_property
    def _has_worded_options(self) -> bool:
        return any(not any(map(_INDEX.fullmatch, options.values())) for _, options in self._surveyed)


def _readings(answer: str, options: Options) -> Iterator[tuple[str, str]]:
    """Each form in which the answer names an option, with that option's letter."""
    index = _INDEX.fullmatch(answer)
    spellings = {answer.casefold(), index[1] if index else None}
    by_text = [letter for letter, text in options.items() if text.casefold() in spellings]
    if len(by_text) == 1:
        yield "text", by_text[0]
    if (lettered := _LETTER_ANSWER.fullmatch(answer)) and lettered[1].upper() in options:
        letter, rest = lettered[1].upper(), (lettered[2] or "").strip().casefold()
        others = {text.casefold() for text in options.values()} - {options[letter].casefold()}
        contradicted = rest in others or _SECOND_LETTER.fullmatch(lettered[2] or "")
        if not contradicted and not (rest and len(by_text) == 1):  # "B. Smith" may be an option's text
            yield "letter", letter
    for form, first in (("index", 0), ("index_from_1", 1)):
        if index and 0 <= (place := int(index[1]) - first) < len(_LETTERS) and _LETTERS[place] in options:
            yield form, _LETTERS[place]
