"""Find the numbers in text, in figures or in words, each with its unit. Nothing is evaluated."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from .units import Unit, unit_at

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
WORDS = {word: value for value, word in enumerate(_SMALL.split())}
WORDS |= {word: 10 * place for place, word in enumerate(_TENS.split(), 2)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9}

_ONES = "|".join(_SMALL.split()[1:10])
_BELOW_100 = rf"(?:(?:{_TENS.replace(' ', '|')})(?:[ -](?:{_ONES}))?|{'|'.join(_SMALL.split())})\b"
_SCALE = rf"(?:{'|'.join(_SCALES)})\b"
_NUMERAL = re.compile(
    r"(?<![a-z\d.^])(?P<sign>-|minus |negative )?(?:"
    r"(?:(?P<whole>\d{1,9}) )?(?P<over>\d{1,9})/(?P<under>[1-9]\d{0,8})(?![\d/]|\.\d)"
    r"|(?P<figures>\d{1,3}(?: \d{3}(?!\d)){1,4}(?:[.,]\d+)?|\d+(?:[.,]\d+)*|\.\d+)"
    r"(?:(?:e| ?[x×] ?10\^)(?P<power>[-+]?\d{1,2})(?!\d))?"
    rf"(?: (?P<scale>{_SCALE}))?"
    rf"|(?P<words>(?:{_BELOW_100}|a(?= {_SCALE}))(?: {_SCALE}(?:(?: and)? {_BELOW_100})?){{0,4}})"
    rf"(?P<decimals> point(?: (?:zero|{_ONES})\b){{1,6}})?"
    r"|(?P<half>half an?\b|half(?= met))"
    r")(?P<and_half> and a half)?"
)
_MAX_FIGURES = 60
_CENTIMETRES = re.compile(r"\d\d(?![.,]?\d| ?[cm]m)")  # as in 1m80
_NEXT_PART = re.compile(r",? ?(?:and )?")
_LATEX = [
    (r"(?<=\d)(?=\\[dt]?frac|[¼-¾⅐-⅞])", " "),
    (r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"\^\{?\\circ\}?|\\degree", "°"),
    (r"\\(?:times|cdot)", "×"),
    (r"\\(?:approx|sim)", "≈"),
    (r"\\pm|\+/-", "±"),
    (r"(?<=\d)\\,(?=\d{3})", ""),
    (r"\\[,;:! ]|\\quad|\\scalar", " "),
    (r"\\(?:boxed|text|textbf|mathbf|mathrm)\b|<\|\w{1,20}\|>|\\[()\[\]]|\\(?=%)|\*\*|[`${}]", ""),
]
_SIGNS = str.maketrans(
    {"−": "-", "⁄": "/", "’": "'", "′": "'", "″": '"', "”": '"', "“": '"', "º": "°", "²": "^2", "³": "^3"}
)


class Quantity(NamedTuple):
    value: Fraction
    unit: Unit | None = None

    def to(self, unit: Unit | None) -> Fraction:
        """Its value in another unit of its dimension, or as written if either has no unit."""
        return self.value * self.unit.size / unit.size if self.unit and unit else self.value


class Mention(NamedTuple):
    """A number in a text. `quantity` is None for figures that spell no number, such as 1,2,3."""

    quantity: Quantity | None
    start: int
    end: int
    in_words: bool


def prepared(text: str) -> str:
    """In lower case, without LaTeX or Markdown, and with one way to write each sign."""
    for pattern, replacement in _LATEX if not text.isascii() or re.search(r"[\\<*`${+]", text) else ():
        text = re.sub(pattern, replacement, text)
    text = unicodedata.normalize("NFKC", text.translate(_SIGNS)).translate(_SIGNS).lower()
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))


def mentions(text: str) -> list[Mention]:
    """The numbers in `prepared` text. The parts of "5 ft 3 in" or "1 m 50 cm" make one."""
    found: list[Mention] = []
    for mention in _single_mentions(text):
        if found and (joined := _joined(found[-1], mention, text)):
            found[-1] = joined
        else:
            found.append(mention)
    return found


def _single_mentions(text: str) -> Iterator[Mention]:
    position = 0
    while numeral := _NUMERAL.search(text, position):
        value, position = _value(numeral), numeral.end()
        unit = None
        quoted = (
            text[numeral.start() - 1 : numeral.start()] in ("'", '"')
            and text[: numeral.start() - 1][-1:] in " (:"
        )
        if (found := unit_at(text, position)) and not (quoted and text[position] in "'\""):
            unit, position = found
            if (
                value is not None
                and text[position - 1] == "m"
                and unit.size == 1
                and _CENTIMETRES.match(text, position)
            ):
                value, position = value + Fraction(int(text[position : position + 2]), 100), position + 2
            if value is not None and text.startswith(" and a half", position):
                value, position = value + Fraction(1, 2), position + len(" and a half")
        elif re.match("[a-wyz]", text[position : position + 1]):  # 3D, 2nd
            continue
        quantity = None if value is None else Quantity(value, unit)
        if unit or not numeral["half"]:
            yield Mention(quantity, numeral.start(), position, bool(numeral["words"]))


def _joined(first: Mention, second: Mention, text: str) -> Mention | None:
    large, small = first.quantity, second.quantity
    gap = text[first.end : second.start]
    if not (large and small and large.unit and _NEXT_PART.fullmatch(gap)) or large.value.denominator != 1:
        return None
    foot = Fraction("0.3048")
    if not small.unit and large.unit.size == foot and gap in ("", " "):  # 5'3 and "5 foot 3"
        small = Quantity(small.value, Unit("length", foot / 12))
    if not small.unit or small.unit.dimension != large.unit.dimension or small.unit.size >= large.unit.size:
        return None
    part = abs(small.to(large.unit))
    if part >= 1 or (large.unit.size / small.unit.size).denominator != 1:
        return None
    total = large.value - part if large.value < 0 else large.value + part
    return first._replace(quantity=Quantity(total, large.unit), end=second.end)


def _value(numeral: re.Match[str]) -> Fraction | None:
    value: Fraction | None
    if numeral["half"]:
        value = Fraction(1, 2)
    elif numeral["over"]:
        value = int(numeral["whole"] or 0) + Fraction(int(numeral["over"]), int(numeral["under"]))
    elif numeral["words"]:
        digits = "".join(str(WORDS[word]) for word in (numeral["decimals"] or "").split()[1:])
        value = Fraction(f"{_from_words(numeral['words'])}.{digits or 0}")
    elif (value := _from_figures(numeral["figures"])) is None:
        return None
    value *= Fraction(10) ** int(numeral["power"] or 0) * _SCALES.get(numeral["scale"], 1)
    value += Fraction(1, 2) if numeral["and_half"] else 0
    return -value if numeral["sign"] else value


def _from_figures(figures: str) -> Fraction | None:
    """A comma before exactly three digits separates thousands, as in English. Any other is decimal."""
    figures = figures.replace(" ", "")
    if len(figures) > _MAX_FIGURES:
        return None
    if re.fullmatch(r"\d*\.?\d+", figures):
        return Fraction(figures)
    if re.fullmatch(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", figures):
        return Fraction(figures.replace(",", ""))
    if re.fullmatch(r"\d+,\d+|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?", figures):
        return Fraction(figures.replace(".", "").replace(",", "."))
    return None


def _from_words(words: str) -> int:
    total = group = 0
    for word in re.split("[ -]", words):
        if word not in _SCALES:
            group += 1 if word == "a" else WORDS.get(word, 0)
        elif _SCALES[word] < 1000:
            group *= _SCALES[word]
        else:
            total, group = total + group * _SCALES[word], 0
    return total + group
