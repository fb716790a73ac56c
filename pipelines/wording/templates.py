"""From many replies of one function to the template that writes them."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from toolshed.sdk.templates import fill

from . import slots
from .conversations import Reply
from .facts import RELATIONS, SLOT, Fact, facts_of, template_key, text_fields

MAX_SLOTS = 24
_SIDES = {"width", "height"}
_SAMPLE = 300  # replies from which one template is worked out
_MAX_STEPS = 20_000  # of the search for one template
_AGREEING = 0.9  # the share of replies that a rule must hold for
_MIN_TO_FIX = 3  # replies that must have the same number before it counts as part of the sentence


class Field(NamedTuple):
    name: str
    format: str = ""
    fact: Fact | None = None  # None for what the call's arguments give


@dataclass(frozen=True)
class Template:
    pieces: tuple[str | Field, ...]

    def __str__(self) -> str:
        return "".join(
            f"{{{piece.name}:{piece.format}}}".replace(":}", "}")
            if isinstance(piece, Field)
            else piece.replace("{", "{{").replace("}", "}}")
            for piece in self.pieces
        )

    def facts_in(self, reply: Reply) -> dict[str, Any] | None:
        """The fields with which our tool would have given this reply. None if it has other words."""
        texts = text_fields(reply.function.rpartition(".")[2], reply.arguments)
        numeric = [piece for piece in self.pieces if isinstance(piece, Field) and piece.name not in texts]
        pattern = "".join(
            f"({slots.LIST}|{slots.NUMBER})"
            if piece in numeric
            else re.escape(piece if isinstance(piece, str) else texts[piece.name])
            for piece in self.pieces
        )
        if not (match := re.fullmatch(pattern, reply.text)):
            return None
        fields: dict[str, Any] = {**_numeric_arguments(reply), **texts}
        for field, text in zip(numeric, match.groups(), strict=True):
            if field.fact and _fits(field.fact, value := slots.read(text)):
                fields.setdefault(field.name, _as_the_tool_has_it(field.fact, value))
        return fields if all(field.name in fields for field in numeric) else None

    def reproduces(self, reply: Reply) -> bool:
        fields = self.facts_in(reply)
        return fields is not None and fill(str(self), fields) == reply.text


def learn_templates(replies: Sequence[Reply], parameters: Collection[str]) -> dict[str, Template]:
    """For one function, the template of each outcome: that of its commonest sentence that can be filled."""
    method = replies[0].function.rpartition(".")[2]
    groups: dict[tuple[str, str], list[tuple[Reply, list[str]]]] = defaultdict(list)
    for reply in replies:
        outline, values = slots.split(reply.text, text_fields(method, reply.arguments))
        key = template_key(method, outline, any(value[0] == "[" for value in values))
        if key and outline.count(SLOT) == len(values) <= MAX_SLOTS:
            groups[key, outline].append((reply, values))
    found: dict[str, Template] = {}
    for (key, outline), rows in sorted(groups.items(), key=lambda item: -len(item[1])):
        # A rare sentence must not stand in for a common one that cannot be filled.
        if key not in found and 2 * len(rows) >= max(len(v) for (k, _), v in groups.items() if k == key):
            rows = rows[:: 1 + len(rows) // _SAMPLE]
            if (fields := _Search(outline, rows, facts_of(method, key), parameters).best()) is not None:
                found[key] = _template(outline, fields, list(text_fields(method, rows[0][0].arguments)))
    return found


class _Search:
    """Give each slot of a sentence a field, so that all relations hold and the words around fit best."""

    def __init__(
        self,
        outline: str,
        rows: Sequence[tuple[Reply, list[str]]],
        facts: Sequence[Fact],
        parameters: Collection[str],
    ) -> None:
        self._facts, self._steps = facts, 0
        self._arguments = [
            {name: value for name, value in _numeric_arguments(reply).items() if name in parameters}
            for reply, _ in rows
        ]
        self._texts = [list(column) for column in zip(*(values for _, values in rows), strict=True)]
        self._values = [[slots.read(text) for text in column] for column in self._texts]
        places = [match.start() for match in re.finditer(SLOT, outline)]
        self._around = [(outline[max(0, at - 32) : at].lower(), outline[at + 1 :].lower()) for at in places]
        self._choices = [self._choices_for(slot) for slot in range(len(places))]

    def best(self) -> list[Field | str] | None:
        """For each slot a field, or the text that it always has. None if some slot can have neither."""
        best = max(self._complete([]), key=self._score, default=None)
        return best if self._steps < _MAX_STEPS else None

    def _choices_for(self, slot: int) -> list[Field | str]:
        texts, values = self._texts[slot], self._values[slot]
        spec = slots.format_of(texts)
        as_given = "" if spec.endswith("r") else spec  # an argument that looks rounded was written so
        for name, form in itertools.product(
            self._arguments[0] if texts[0][0] != "[" else (), (as_given, spec)
        ):
            written = [fill(f"{{x:{form}}}", {"x": given.get(name, np.nan)}) for given in self._arguments]
            if _mostly(map(str.__eq__, written, texts)):
                return [Field(name, form)]
        facts = [fact for fact in self._facts if _mostly(_fits(fact, value) for value in values)]
        facts = [fact for fact in facts if not fact.needs_words or fact.is_named_by(*self._around[slot])]
        exact = [fact for fact in facts if all(_as_the_tool_has_it(fact, v) == v for v in values if v)]
        fixed = texts[:1] if len(set(texts)) == 1 and len(texts) >= _MIN_TO_FIX else []
        if self._is_second_of_pair(slot) and set(texts) == {"3"}:  # a cloud is N x 3
            return ["3"]
        is_first = self._is_second_of_pair(slot + 1) and set(self._texts[slot + 1]) != {"3"}
        if is_first or self._is_second_of_pair(slot):
            return [Field(fact.name, spec, fact) for fact in facts if fact.name in _SIDES]
        return [*(Field(fact.name, spec, fact) for fact in exact or facts), *fixed]

    def _is_second_of_pair(self, slot: int) -> bool:
        return slot < len(self._around) and bool(re.search(f"{SLOT} ?[x×] ?$", self._around[slot][0]))

    def _complete(self, chosen: list[Field | str]) -> Iterator[list[Field | str]]:
        self._steps += 1
        if len(chosen) == len(self._choices):
            yield chosen
        elif self._steps < _MAX_STEPS:
            for choice in self._choices[len(chosen)]:
                if isinstance(choice, str) or self._is_consistent([*chosen, choice], choice.name):
                    yield from self._complete([*chosen, choice])

    def _columns(self, chosen: Sequence[Field | str]) -> dict[str, list[Any]]:
        pairs = reversed(list(zip(chosen, self._values, strict=False)))
        return {choice.name: values for choice, values in pairs if isinstance(choice, Field) and choice.fact}

    def _is_consistent(self, chosen: list[Field | str], newest: str) -> bool:
        columns, latest = self._columns(chosen), self._values[len(chosen) - 1]
        if newest in columns and not _mostly(a == b for a, b in zip(columns[newest], latest, strict=True)):
            return False
        return all(
            _mostly(None not in row and holds(*row) for row in zip(*(columns[n] for n in names), strict=True))
            for names, holds in RELATIONS
            if newest in names and columns.keys() >= set(names)
        )

    def _score(self, chosen: list[Field | str]) -> float:
        columns = self._columns(chosen)
        # A number that is given twice is one fact and not two, though a picture may be square.
        distinct = {str(values) for name, values in columns.items() if name not in _SIDES}
        distinct -= {str(columns[name]) for name in _SIDES & columns.keys()}
        score = len(columns) - 5.0 * (len(columns.keys() - _SIDES) - len(distinct))
        facts = [
            (choice.fact, *words)
            for choice, words in zip(chosen, self._around, strict=True)
            if isinstance(choice, Field) and choice.fact
        ]
        for fact, before, after in facts:
            score += 0.5 + 3 * fact.is_named_by(before, after)
        order = [self._facts.index(fact) for fact, _, _ in facts]
        score += 0.1 * sum(a < b for a, b in itertools.pairwise(order))
        if columns.keys() >= _SIDES:  # most pictures are wider than they are high
            score += 1.5 * (sum(columns["width"]) > sum(columns["height"]))
        return score


def _template(outline: str, fields: Sequence[Field | str], text_names: Sequence[str]) -> Template:
    marks = {slots.text_mark(index): Field(name) for index, name in enumerate(text_names)}
    left = iter(fields)
    pieces = re.split(f"([{SLOT}{''.join(marks)}])", outline)
    return Template(tuple(next(left) if piece == SLOT else marks.get(piece, piece) for piece in pieces))


def _numeric_arguments(reply: Reply) -> dict[str, float]:
    return {name: float(value) for name, value in reply.arguments.items() if type(value) in (int, float)}


def _fits(fact: Fact, value: Any) -> bool:
    if value is None or len(shape := np.shape(value)) != len(fact.shape):
        return False
    if fact.shape:
        return all(wanted in (None, length) for wanted, length in zip(fact.shape, shape, strict=True))
    return isinstance(value, int) == fact.whole and fact.low <= value <= fact.high


def _as_the_tool_has_it(fact: Fact, value: Any) -> Any:
    return value if fact.decimals is None else (np.round(value, fact.decimals) + 0.0).tolist()


def _mostly(truths: Any) -> bool:
    return bool(np.mean(list(truths)) >= _AGREEING)
