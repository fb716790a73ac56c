"""A question's options, and the places where an answer refers to one, by its letter or by its text."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .answers import without_markup
from .numerals import WORDS

_MARKERS = [
    re.compile(rf"(?<![^\s,;:])({form})") for form in (r"\([A-Z]\) ?", r"[A-Z][.)] ?(?=\S)", r"[A-Z]: ?")
]
_LETTER = re.compile(
    r"[(\[]([A-Za-z])[)\]]|(?<![\w’.-])(?<!\w')(?<!N/)([A-Z]|^[a-h](?=[.)] ))(?![\w’-]|[.']\w|/A\b(?<=N/A))"
)
#: After these, an "A" that starts a sentence is a letter, since no article stands before them.
_NEVER_AFTER_ARTICLE = re.compile(
    r" (?:is|was|has|appears|seems|looks|lies|or|and|but|as|because|since|which|that|the|it|in|on|at|with|for"
    r"|to|would|does|shows|fits|matches|corresponds)\b"
)
_NUMBER_WORDS = {str(value): word for word, value in WORDS.items()}
_VERDICT_END = r"(?! (?!(?:it|the|they|there|this|that|because|since|as|or|and)\b)\w)"  # not "no idea"
_MAX_OPTION_CHARS = 500


class Reference(NamedTuple):
    letter: str
    start: int
    end: int
    by_text: bool


def options_in(question: str) -> dict[str, str]:
    """The options that a question lists as "(A) left (B) right" or "A. left", inline or a line each."""
    for marker in _MARKERS if re.search("A[).:]", question) else ():
        run: list[re.Match[str]] = []
        best = run
        for found in marker.finditer(question):
            if _letter_of(found) == "A":
                run = [found]
            elif (
                run and 0 < ord(_letter_of(found)) - ord(_letter_of(run[-1])) <= 2
            ):  # a letter may be missing
                run.append(found)
                best = run
        if len(best) > 1:
            inline = "\n" not in question[best[-2].end() : best[-1].start()]
            last = re.split(r"\n|[.?] " if inline else "\n", question[best[-1].end() :], maxsplit=1)[0]
            texts = [question[one.end() : after.start()] for one, after in itertools.pairwise(best)]
            return {
                _letter_of(one): re.sub(r",? or$", "", text.strip()).strip(" ,;.?")
                for one, text in zip(best, [*texts, last], strict=True)
            }
    return {}


class OptionFinder:
    """Finds references in text without markup. Without options, it knows the letters A to H."""

    def __init__(self, options: Mapping[str, str]) -> None:
        self._letters = set(options or "ABCDEFGH")
        patterns = {letter: _pattern(text) for letter, text in options.items()}
        usable = [
            f"(?P<{letter}>{pattern})"
            for letter, pattern in sorted(patterns.items(), key=lambda item: -len(options[item[0]]))
            if pattern and re.fullmatch("[A-Z]", letter) and list(patterns.values()).count(pattern) == 1
        ]  # longest first, so that "front left" is not taken for "front"
        self._texts = re.compile(
            rf"(?<![\w-])(?<!\d[.,])(?:{'|'.join(usable) or '(?!)'})(?![\w-]|[.,]\d)", re.I
        )

    def find(self, sentence: str) -> list[Reference]:
        by_text = [Reference(str(one.lastgroup), *one.span(), True) for one in self._texts.finditer(sentence)]
        covered = {place for one in by_text for place in range(one.start, one.end)}
        by_letter = [one for one in self._by_letter(sentence) if one.start not in covered]
        return sorted(by_text + by_letter, key=lambda one: one.start)

    def _by_letter(self, sentence: str) -> Iterator[Reference]:
        for found in _LETTER.finditer(sentence):
            letter = (found[1] or found[2]).upper()
            before_a_word = found[2] and re.match(" [a-z]", sentence[found.end() : found.end() + 2])
            starts = not sentence[max(0, found.start() - 2) : found.start()].strip(" :.'-()")
            is_article = letter == "A" and starts and not _NEVER_AFTER_ARTICLE.match(sentence, found.end())
            if letter in self._letters and not (before_a_word and (is_article or letter == "I")):
                yield Reference(letter, *found.span(), False)


def _letter_of(marker: re.Match[str]) -> str:
    return marker[1].lstrip("(")[0]


def _pattern(option: str) -> str:
    """What an option's text may look like in an answer. A text that is one letter would be ambiguous."""
    words = without_markup(option).rstrip(".").split()
    if words[1:] and words[0] in ("the", "The", "a", "an", "An"):
        words = words[1:]
    text = " ".join(words)
    if not text or len(text) > _MAX_OPTION_CHARS or re.fullmatch("[A-Za-z]", text):
        return ""
    if text.lower() == "no":
        return f"no{_VERDICT_END}"
    if text in _NUMBER_WORDS:
        return f"{text}|{_NUMBER_WORDS[text]}"
    # A label keeps its case, or "point a finger" would be "Point A".
    parts = re.split("[ -]", text)
    return "[ -]".join(
        f"(?-i:{part})" if re.fullmatch("[A-Z]", part) else re.escape(part.lower()) for part in parts
    )
