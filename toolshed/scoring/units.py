"""Units of measure, as answers and questions spell them."""

from __future__ import annotations

import math
import re
from fractions import Fraction
from typing import NamedTuple


class Unit(NamedTuple):
    dimension: str
    size: Fraction  # in metres, degrees, seconds and so on; exact, so 230 cm scores just as 2.3 m does


#: "in" is an inch in "3 in" and "3 in wide", but not in "3 in total".
_IN = r"in(?! (?!(?:tall|high|long|wide|deep|away|apart|or|to|and|from)\b)[a-z])"
#: Dimension, size and spellings. The spellings are patterns, and are matched against lower-case text.
_UNITS = [
    ("length", "0.001", "millimet(?:er|re)s?|mm|毫米"),
    ("length", "0.01", "centimet(?:er|re)s?|cms?|厘米"),
    ("length", "0.1", "decimet(?:er|re)s?|dm"),
    ("length", "1000", "kilomet(?:er|re)s?|km|千米|公里"),
    ("length", "1", "met(?:er|re)s?|m|米"),
    ("length", "0.0254", f"inch(?:es)?|{_IN}|\"|''"),
    ("length", "0.3048", "f(?:ee|oo)t|ft|'"),
    ("length", "0.9144", "yards?|yds?"),
    ("length", "1609.344", "miles?|mi"),
    ("area", "1", "sqm|平方米"),
    ("area", "0.09290304", "sqft"),
    ("volume", "0.001", "lit(?:er|re)s?|l"),
    ("volume", "0.000001", "millilit(?:er|re)s?|ml"),
    ("angle", "1", "degrees?|deg|°"),
    ("angle", str(math.degrees(1)), "radians?|rad"),
    ("time", "1", "seconds?|secs?|s"),
    ("time", "60", "minutes?|mins?"),
    ("time", "3600", "hours?|hrs?|h"),
    ("mass", "1", "kilograms?|kgs?"),
    ("mass", "0.001", "grams?|g"),
    ("mass", "0.45359237", "pounds?|lbs?"),
    ("speed", "1", "m/s"),
    ("speed", "5/18", "km/h|kph"),
    ("speed", "0.44704", "mph"),
    ("share", "0.01", "%|percent(?:age)?|per cent"),
    ("pixels", "1", "pixels?|px"),
]  # fmt: skip
_PARSED = {f"u{row}": Unit(dimension, Fraction(size)) for row, (dimension, size, _) in enumerate(_UNITS)}
_NAMES = "|".join(f"(?P<u{row}>{spellings})" for row, (_, _, spellings) in enumerate(_UNITS))
_UNIT = re.compile(
    rf"[ -]?(?:(?P<square>square|sq\.?)[ -]?|(?P<cubic>cubic|cu\.?)[ -]?)?(?:{_NAMES})"
    r"(?:(?P<squared>\^?2(?![\d\"]|'')| squared)|(?P<cubed>\^?3(?![\d\"]|'')| cubed))?(?![a-z]|/[a-z])"
)
_ASKS_IN = re.compile(
    r"\b(in(?: units? of| the unit of)?|how many|units?(?: is|:)|nearest|using) (?=[a-z°%])|[(\[]"
)


def unit_at(text: str, position: int) -> tuple[Unit, int] | None:
    """The unit that starts at this position of lower-case text, and where it ends."""
    if not (found := _UNIT.match(text, position)):
        return None
    group = next(group for group in _PARSED if found[group])
    unit = _PARSED[group]
    if found[group] == "'":  # 5'2 is feet and inches, not square feet
        return unit, found.end(group)
    if unit.dimension == "length" and (found["square"] or found["squared"]):
        unit = Unit("area", unit.size**2)
    elif unit.dimension == "length" and (found["cubic"] or found["cubed"]):
        unit = Unit("volume", unit.size**3)
    return unit, found.end()


def unit_asked_for(question: str) -> Unit | None:
    """The unit in which a question wants its answer: "in metres", "(cm)", "how many feet".

    Of several, the last counts, since instructions follow what is given. "To the nearest cm" and a unit in
    brackets count only where nothing else names one.
    """
    text = " ".join(question.lower().replace("²", "2").replace("³", "3").split())
    asked: list[Unit] = []
    hinted: list[Unit] = []
    for cue in _ASKS_IN.finditer(text):
        if not (found := unit_at(text, cue.end())):
            continue
        unit, end = found
        spelled = text[cue.end() : end].strip()
        if cue[1] is None:  # "(s)" is a plural and "(g)" an option
            hinted += [unit] if text[end : end + 1] in (")", "]") and spelled not in "sghl" else []
        elif spelled not in ("second", "foot", "yard") or cue[1] == "nearest":  # "in second image"
            (hinted if cue[1] == "nearest" else asked).append(unit)
    return next(reversed(asked or hinted), None)
