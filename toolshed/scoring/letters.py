"""Read an option's letter or a yes/no from an answer, without knowing the options.

These rules are the `published` variant's, so a change here changes recorded scores. `choices` adds to them.
Every pattern runs in linear time, and every reader returns None for what it cannot settle.
"""

from __future__ import annotations

import re

from .answers import without_markup

_CUE = r"(?i:\b(?:answer|option|choice)(?: (?:is|would be|should be|must be) ?:?| ?[:=])(?: option)?) ?"
_END = r"(?![\w'’-])"
# A capital that is no English word here: neither the pronoun I nor the article A.
_NEVER_AFTER_ARTICLE = (
    "is|was|has|appears|seems|looks|lies|or|and|but|as|because|since|which|that|the|it|in|on|at|with|for|to"
)
_LETTER = rf"(?!I [a-z]|A (?!(?:{_NEVER_AFTER_ARTICLE})\b)[a-z])[A-Z]{_END}"
_BARE_LETTER = re.compile(r"[(\['‘ ]*([A-Za-z])[)\]'’.:! ]*")
_STATED_LETTER = re.compile(rf"{_CUE}[(\[']?({_LETTER}|[a-z](?=[)\].]|$))")
_LEADING_LETTER = re.compile(
    rf"[(\[]([A-Za-z])[)\]]|([A-Z]|[a-h](?=[.)] ))(?:[.):,]{_END}| ?[-–—] | \(| ?\n)"
)
_LISTED_LETTER = re.compile(r"\(([A-H])\)|(?<!\S)([A-H])[.):] \S")
_ANY_LETTER = re.compile(rf"(?<![\w'’/.-])(?=[A-H])({_LETTER})(?!/)")
_OR_LETTER = re.compile(
    r"[)\]'.]?,? ?(?i:or(?: maybe| possibly| perhaps)?|and|/|&|,)? ?[(\[]?(?<![A-Za-z])[A-H](?! [a-z])" + _END
)
_NEGATION = re.compile(r"(?i:\b(?:not|neither|except)|n['’]t)(?: be| say| option| point)? [(\[]?$")

# "no" counts only as a verdict, not as in "no idea" or "no gap".
_VERDICT = re.compile(
    r"\b(?:(yes)\b|no\b(?! (?!(?:it|the|they|there|this|that|because|since|as|or|and|yes)\b)\w))"
)
_STATED_VERDICT = re.compile(rf"{_CUE}[(\[']?(?=yes\b|no\b)")
_OR_VERDICT = re.compile(r"[.,]? ?(?:or|and|/)? ?(?:yes\b|no\b(?! \w))")
_BARE_VERDICTS = {"true": True, "false": False, "y": True, "n": False}


def read_letter(answer: str) -> str | None:
    """The one option letter that an answer commits to."""
    lines = without_markup(answer)
    text = lines.replace("\n", " ")
    if bare := _BARE_LETTER.fullmatch(text):
        return bare[1].upper()
    if stated := list(_STATED_LETTER.finditer(text)):
        return None if _OR_LETTER.match(text, stated[-1].end()) else stated[-1][1].upper()
    if leading := _LEADING_LETTER.match(lines):
        letter = (leading[1] or leading[2]).upper()
        listed = {first or second for first, second in _LISTED_LETTER.findall(text)}
        hedged = _OR_LETTER.match(text, leading.end(1 if leading[1] else 2))
        explained = leading[0].endswith((",", "\n"))  # what follows may speak of the other options
        if not hedged and (explained or listed <= {letter}):
            return letter
        return None if listed - {letter} else _only_letter(text)
    return _only_letter(text)


def read_yes_no(answer: str) -> bool | None:
    """True for yes and False for no."""
    text = without_markup(answer).lower()
    if (word := text.strip(" .!()[]'")) in _BARE_VERDICTS:
        return _BARE_VERDICTS[word]
    stated = list(_STATED_VERDICT.finditer(text))
    if stated and (verdict := _VERDICT.match(text, stated[-1].end())):
        return None if _OR_VERDICT.match(text, verdict.end()) else bool(verdict[1])
    found = list(_VERDICT.finditer(text))
    if len({verdict[0] for verdict in found}) != 1 or _negated(text, found[0].start()):
        return None
    return bool(found[0][1])


def _only_letter(text: str) -> str | None:
    found = list(_ANY_LETTER.finditer(text))
    if len({letter[1] for letter in found}) != 1 or _negated(text, found[0].start()):
        return None
    return found[0][1]


def _negated(text: str, position: int) -> bool:
    return bool(_NEGATION.search(text[max(0, position - 24) : position]))
