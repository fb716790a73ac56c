"""A question that a type offers, and helpers that word the two commonest kinds."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from toolshed.geometry import Array

from .image import AnnotatedImage, AnnotatedObject

T = TypeVar("T")

#: What an answer rests on, and so which caveats apply: the 2D labels, the order of depths, or 3D lengths.
Basis = Literal["picture", "depth", "metric"]

POINT_FORM = "Answer with [(x, y)], in fractions of the image's width and height."
_MOST_COMBINED = 12  # objects; their triples number 1,320


class Cue(NamedTuple):
    """Something in a question's words that must not give its answer away, and how this one came out."""

    subject: str
    outcome: str


@dataclass(frozen=True)
class Candidate:
    """One question. It may still be dropped, to keep the answers balanced.

    Attributes:
        text: The question, without its options.
        answer: The right answer; for a choice, the right option's text. A mask is a bool array.
        task: The scorer, such as `yes_no`, `number` or `point_in_mask`.
        wrong: The other options of a choice. The options are put in order and lettered for you.
        objects: Those that it is about. The report draws them.
        basis: What the answer rests on, which decides its caveats.
        uses_up: Whether the answer depends on which way is up.
        evidence: The figures behind the answer, in words.
        cues: Each subject's outcomes are kept about equally common within the type.
    """

    text: str
    answer: str | Array
    task: str = "choice"
    wrong: Sequence[str] = ()
    objects: Sequence[AnnotatedObject] = ()
    basis: Basis = "picture"
    uses_up: bool = False
    evidence: str = ""
    cues: Sequence[Cue] = ()


#: A question type gives an image's candidates, lazily and in a random order. Only the first few are used.
QuestionType = Callable[[AnnotatedImage, random.Random], Iterable[Candidate]]


class Wording(NamedTuple):
    """One way to compare two objects, with a word for each direction, as `taller` and `shorter`."""

    which: str  # with {word}; the two objects are its options
    whether: str  # with {first}, {word} and {second}; it is answered Yes or No
    more: str
    less: str


def comparison(
    rng: random.Random,
    more: AnnotatedObject,
    less: AnnotatedObject,
    wordings: Sequence[Wording],
    *,
    reference: AnnotatedObject | None = None,
    **fields: Any,
) -> Candidate:
    """A choice or a yes-or-no question, in either direction, given that `more` has more of something.

    `reference` fills `{reference}` in the wordings. `fields` are those of `Candidate`.
    """
    wording = rng.choice(wordings)
    word, right, wrong = rng.choice([(wording.more, more, less), (wording.less, less, more)])
    fields["objects"] = [more, less, *filter(None, [reference])]
    fields["cues"] = [Cue(more.found["label"], "more"), Cue(less.found["label"], "less")]
    if rng.random() < 0.5:
        text = wording.which.format(word=word, reference=reference)
        return Candidate(text, right.name, wrong=[wrong.name], **fields)
    first, second, answer = rng.choice([(right, wrong, "Yes"), (wrong, right, "No")])
    text = wording.whether.format(first=first, word=word, second=second, reference=reference)
    return Candidate(f"{text} Answer Yes or No.", answer, "yes_no", **fields)


def measurement(rng: random.Random, text: str, metres: float, **fields: Any) -> Candidate:
    """A question whose answer is a length, in a unit that it names. `fields` are those of `Candidate`."""
    unit, symbol, scale = rng.choice([("metres", "m", 1), ("centimetres", "cm", 100)])
    answer = f"{float(f'{metres * scale:.3g}'):g} {symbol}"
    fields.setdefault("evidence", f"{metres:.3f} m")
    return Candidate(f"{text} Answer in {unit}.", answer, "number", basis="metric", **fields)


def shuffled(rng: random.Random, items: Iterable[T]) -> list[T]:
    return rng.sample(listed := list(items), len(listed))


def groups(rng: random.Random, objects: Sequence[T], size: int) -> Iterator[tuple[T, ...]]:
    """Ordered pairs or triples of the objects, in a random order."""
    yield from shuffled(rng, itertools.permutations(shuffled(rng, objects)[:_MOST_COMBINED], size))
