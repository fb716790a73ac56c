"""The `number` and `count` scorers: which number an answer commits to, and how near it is."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from .answers import ANSWER_CUE, unboxed
from .context import Context
from .numerals import Mention, Quantity, mentions, prepared
from .units import Unit, unit_asked_for, unit_at

DEFAULT_TOLERANCE = 0.1
#: The ten relative errors of mean relative accuracy, 0.50 down to 0.05. They are computed as lmms-eval
#: computes them, since rounding decides the answers that lie on a boundary.
_MRA_LIMITS: list[float] = (1 - np.linspace(0.5, 0.95, 10)).tolist()
_STRICT_LIMITS = [step / 20 for step in range(1, 11)]
_MAX_MENTIONS = 200

_ROUGHLY = r"(?:about|around|roughly|approximately|approx\.?|ca\.|[~≈+])? ?"
_PLAIN_TRUTH = re.compile(r"(-?\d{1,20}(?:\.\d{1,20})?)( ?[a-z]+)?")
_BEFORE_TRUTH = re.compile(rf"[\[(]?{_ROUGHLY}")
_RANGE = re.compile(rf" ?(?:[-–—~/,]|\.\.+|[,(]? ?(?:to|or|(?:or )?(?:maybe|perhaps|possibly)))? ?{_ROUGHLY}")
_BOUND_BEFORE = re.compile(
    r"(?:\b(?:(?:more|less|fewer|greater|larger|smaller|longer|shorter|taller) than|at (?:least|most)|up to"
    rf"|over|under|above|below|not)|n't|[<>≤≥]=?) ?{_ROUGHLY}$"
)
_BOUND_AFTER = re.compile(r"\+(?! ?\d)| or (?:more|less|fewer)\b| ?[-+*×÷^] ?\d[\d.]*$")
_LABEL_BEFORE = re.compile(r"(?:\b(?:image|picture|frame|view|object|point|region|mask|step|figure) #?|#)$")
_PRONOUN_BEFORE = re.compile(r"\b(?:the|this|that|each|which|other|no|any|every|another) (?:\w+ )?$")
_COORDINATES = re.compile(
    r"[(\[] ?-?[\d.]{1,20}(?:, ?-?[\d.]{1,20}){1,3} ?[)\]](?=.)"
    r"|(?<=.)[(\[] ?-?[\d.]{1,20}(?:, -?[\d.]{1,20}){1,3} ?[)\]]"
)
#: A unit that stands apart from its number: in JSON, or in Q-Spatial's \scalar{150} \distance_unit{cm}.
_UNIT_FIELD = re.compile(
    r'(?P<first>\d)(?:"?,\s{0,20}"\w{0,20}units?": ?"|\}?,? {0,3}\\?distance_unit[ {]{1,2})'
    r'(?P<after>[^"}\n]{1,20})"?'
    r'|(?:"units?": ?"|_)(?P<before>[a-z]{1,20})"(?:,\s{0,20}"\w{1,30}")?'
    r': ?"?(?P<number>-?[\d.]{1,20})"?(?=\s*[,}])',
    re.I,
)
_MARGIN = re.compile(r" ?± ?[\d.,]*\d(?: ?%)?")
_SENTENCE_END = re.compile(r"\n|(?<=[.!?])(?<!approx\.)(?<!sq\.)(?<!ft\.) ")
_CONCLUSION = re.compile(r"\b(?:therefore|thus|hence|so|total|altogether)\b")
_RESULT_BEFORE = re.compile(rf"(?:[=≈]|\btotal of) ?{_ROUGHLY}$")
_NOTHING = re.compile(r"none\W*$|there (?:are|is) (?:no|none)\b(?! way| enough| \w*\W*(?:information|image))")


def read_true_quantity(text: str, alone: bool = False) -> Quantity | None:
    """The one number in a truth. `alone` allows nothing but its unit beside it."""
    if plain := _PLAIN_TRUTH.fullmatch(text):  # the quick way, since every truth of a table is checked
        named = unit_at(text, plain.end(1)) if plain[2] else None
        if not plain[2] or (named and named[1] == len(text)):
            return Quantity(Fraction(plain[1]), named[0] if named else None)
    text = prepared(text)
    found = mentions(text) if len(text) <= 200 else []
    if len(found) != 1 or not _BEFORE_TRUTH.fullmatch(text[: found[0].start]):
        return None
    rest = text[found[0].end :].strip(" .])")
    return None if (alone and rest) or _BOUND_AFTER.match(text, found[0].end) else found[0].quantity


def read_quantity(answer: str, unit: Unit | None = None) -> Quantity | None:
    """The number that an answer commits to. None for a range, a bound or a choice of values.

    Args:
        answer: With its box, if it has one.
        unit: The truth's. Of several numbers, those in a unit of its dimension count.
    """
    answer = _UNIT_FIELD.sub(_unit_after_number, unboxed(answer, keep_suffix=True))
    text = _MARGIN.sub("", _COORDINATES.sub(" ", prepared(answer)))
    if cues := list(ANSWER_CUE.finditer(text)):
        text = text[cues[-1].end() :].strip()
    if not (found := _candidates(text)):
        return Quantity(Fraction(0)) if _NOTHING.match(text) else None
    if len(found) > _MAX_MENTIONS:
        return None
    if (whole := _one_value(text, unit)) is not None:
        return whole
    first, *_, last = [*(sentences := _SENTENCE_END.split(text)), sentences[-1]]
    if len(sentences) > 1 and _CONCLUSION.search(last) and _candidates(last):
        return _one_value(last, unit)
    # A number that stands alone or is announced may be followed by its reasons, but not by a second guess.
    rest = text[len(first) :].strip()
    second_guess = re.match(r"(?:or|maybe|perhaps|no|wait|actually)\b", rest) or read_true_quantity(
        sentences[-1]
    )
    return _one_value(first, unit) if (cues or read_true_quantity(first)) and not second_guess else None


def score_number(answer: str, truths: Sequence[Quantity], context: Context, exact: bool) -> dict[str, float]:
    """The best scores over the accepted truths. `exact` gives the scores of `count`."""
    asked = unit_asked_for(context.question)
    scored = (_scores(answer, truth, asked, context.tolerance, exact) for truth in truths)
    return max(scored, key=lambda scores: (scores["reward"], scores["correct"], scores["readable"]))


def is_unconverted(answer: str, truth: Quantity, question: str) -> bool:
    """Whether the answer has a unit while neither the truth nor the question has one to convert it to."""
    given = None if truth.unit or unit_asked_for(question) else read_quantity(answer)
    return bool(given and given.unit)


def _scores(
    answer: str, truth: Quantity, asked: Unit | None, tolerance: float | None, exact: bool
) -> dict[str, float]:
    unit = truth.unit or asked
    given = read_quantity(answer, unit)
    error = float("inf")
    if given is not None:
        implied = asked if asked and unit and asked.dimension == unit.dimension else unit
        value = Quantity(given.value, given.unit or implied).to(unit)
        if not unit and given.unit and given.unit.dimension == "share" and abs(truth.value) <= 1:
            value *= given.unit.size  # 50% against 0.5
        elif (
            truth.unit
            and truth.unit.dimension == "share"
            and not (given.unit or asked)
            and 0 < value < 1 < truth.value
        ):
            value /= truth.unit.size  # 0.5 against 50%
        if truth.value:
            error = abs(float(value) - float(truth.value)) / abs(float(truth.value))
        elif not value:
            error = 0.0
    if exact:
        return {"reward": float(error == 0), "correct": error == 0, "readable": given is not None}
    if tolerance is None:
        is_count = (
            truth.value.denominator == 1 and not unit and not (given and (given.unit or given.value % 1))
        )
        tolerance = 0.0 if is_count else DEFAULT_TOLERANCE
    mra = sum(error <= limit for limit in _MRA_LIMITS) / len(_MRA_LIMITS)
    return {
        "reward": mra,
        "mra": mra,
        "mra_strict": sum(error < limit for limit in _STRICT_LIMITS) / len(_STRICT_LIMITS),
        "correct": error <= tolerance * (1 + 1e-9),
        "readable": given is not None,
    }


def _unit_after_number(field: re.Match[str]) -> str:
    if field["first"]:
        return f"{field['first']} {field['after']} "
    named = unit_at(field["before"].lower(), 0)
    return (
        f": {field['number']} {field['before']} " if named and named[1] == len(field["before"]) else field[0]
    )


def _candidates(text: str) -> list[Mention]:
    """Without the numbers that name something, as in "image 2" and "the red one"."""
    kept = []
    for mention in mentions(text):
        before = text[max(0, mention.start - 30) : mention.start]
        has_unit = mention.quantity and mention.quantity.unit
        is_label = _LABEL_BEFORE.search(before) and not has_unit
        is_pronoun = text[mention.start : mention.end] == "one" and _PRONOUN_BEFORE.search(before)
        numbers_a_list = before[-1:] in ("", "\n") and re.match(
            r"\d+[.)] \w", text[mention.start : mention.end + 3]
        )
        if not (is_label or is_pronoun or (numbers_a_list and re.search(r"(?m)^2[.)] ", text))):
            kept.append(mention)
    return kept


def _one_value(text: str, unit: Unit | None) -> Quantity | None:
    found = _candidates(text)
    if found and _RESULT_BEFORE.search(text[: found[-1].start]) and not re.search(r"\bor\b", text):
        found = found[-1:]  # the result of a sum
    for first, second in itertools.pairwise(found):
        gap = text[first.end : second.start]
        is_range = _RANGE.fullmatch(gap) or (gap == " and " and text[: first.start].endswith("between "))
        if is_range and not _agree(first.quantity, second.quantity):
            return None
    with_unit = [one for one in found if one.quantity and one.quantity.unit]
    bare = [one for one in found if one not in with_unit]
    if unit:
        fitting = [one for one in with_unit if one.quantity and _dimension(one.quantity) == unit.dimension]
        found = fitting or ([] if with_unit else bare)
    elif with_unit and all(one.in_words for one in bare):  # "the two chairs are 1.5 m apart"
        found = with_unit
    if not found or not all(_agree(found[0].quantity, one.quantity) for one in found):
        return None
    bounded = _BOUND_BEFORE.search(text[: found[0].start][-40:]) or _BOUND_AFTER.match(text, found[0].end)
    return None if bounded else found[0].quantity


def _agree(first: Quantity | None, second: Quantity | None) -> bool:
    """Whether the second repeats the first, perhaps rounded in another unit, as in "1.5 m (5 ft)"."""
    if first is None or second is None:
        return False
    if not (first.unit and second.unit) or first.unit == second.unit:
        return first.value == second.value
    near = abs(second.to(first.unit) - first.value) <= abs(first.value) / 10
    return near and _dimension(first) == _dimension(second)


def _dimension(quantity: Quantity) -> str | None:
    return quantity.unit.dimension if quantity.unit else None
