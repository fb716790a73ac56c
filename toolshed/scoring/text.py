"""The `text` scorer's normal form, and lists of accepted answers."""

from __future__ import annotations

import json
import re
import unicodedata

from .answers import ANSWER_CUE, without_markup
from .numerals import WORDS

_ARTICLES = ("a", "an", "the")
#: Punctuation that changes a meaning: a decimal point, a minus sign, and the signs of "50%" and "C#".
_MEANINGFUL = re.compile(r"(?<=\d)[.,:/](?=\d)|(?<!\w)-(?=\d)|[%#]")
_LEAD_IN = re.compile(r"(?:it is|its|they are|theyre) ")


def normalized(text: str) -> str:
    """Without case, markup, punctuation or articles, and with small numbers in figures."""
    if text.isalpha() and text.isascii():  # the quick way, since every truth of a table is checked
        return str(WORDS.get(text.lower(), text.lower()))
    text = without_markup(unicodedata.normalize("NFKC", text).replace("_", " ")).casefold()
    text = re.sub(r"['’]", "", text.replace("−", "-"))
    kept = {found.start() for found in _MEANINGFUL.finditer(text)}
    words = "".join(
        " " if unicodedata.category(char)[0] in "PC" and place not in kept else char
        for place, char in enumerate(text)
    ).split()
    # A last "a" is a label, as in "shelf A".
    words = [word for word in words[:-1] if word not in _ARTICLES] + words[-1:]
    return " ".join(str(WORDS.get(word, word)) for word in words)


def read_text(answer: str) -> str | None:
    """The normal form of an answer, without "the answer is" or "it is"."""
    if cues := list(ANSWER_CUE.finditer(answer)):
        answer = answer[cues[-1].end() :]
    text = normalized(answer)
    return (text[lead.end() :] if (lead := _LEAD_IN.match(text)) else text) or None


def accepted_answers(truth: str) -> list[str]:
    """The entries of a truth that is a list of texts, as JSON or as Python prints one; else the truth."""
    if re.match(r"""\[\s*["']""", truth):
        for spelled in (truth, truth.replace("'", '"')):
            try:
                entries = json.loads(spelled)
            except (ValueError, RecursionError):
                continue
            if all(isinstance(entry, str) for entry in entries):
                return [entry.strip() for entry in entries]
    return [truth]
