"""The question types that need no depth: left and right, above and below, counts and pointing."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence

from .candidates import POINT_FORM, Candidate, Cue, Wording, comparison, groups, shuffled
from .image import AnnotatedImage, AnnotatedObject
from .naming import is_before, may_be, plain_label, plural

_MOST_COUNTED = 8  # in a crowd, a detector misses some
_LEAST_POINTED_PX = 50

_LEFT = [
    Wording(
        "Which is further to the {word} in the picture?",
        "In the picture, is {first} to the {word} of {second}?",
        "left",
        "right",
    ),
    Wording(
        "As the camera sees them, which of these is on the {word}?",
        "As the camera sees it, is {first} {word} of {second}?",
        "left",
        "right",
    ),
]
_ABOVE = [
    Wording(
        "Which appears {word} the other in the picture?",
        "In the picture, does {first} appear {word} {second}?",
        "above",
        "below",
    ),
    Wording(
        "Which is nearer to the {word} edge of the picture?",
        "Is {first} nearer to the {word} edge of the picture than {second} is?",
        "top",
        "bottom",
    ),
]
_COUNT = ("How many {} are in the picture?", "Count the {} that you can see.", "How many {} can be seen?")
_POINT = ("Point to {}.", "Where is {}? Give one point on it.", "Mark a point on {}.")


def left_right(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    # "The leftmost cup" would give the answer away.
    unique = [one for one in image.named if one.name == f"the {plain_label(one.found['label'])}"]
    return _along(unique, rng, 0, _LEFT)


def above_below(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    return _along(image.named, rng, 1, _ABOVE)


def _along(
    objects: Sequence[AnnotatedObject], rng: random.Random, axis: int, wordings: Sequence[Wording]
) -> Iterator[Candidate]:
    for first, second in groups(rng, objects, 2):
        if is_before(first.found["box"], second.found["box"], axis):
            spans = [(one, *one.found["box"][axis::2]) for one in (first, second)]
            evidence = "; ".join(f"{one} spans {'xy'[axis]} {a:.2f} to {b:.2f}" for one, a, b in spans)
            yield comparison(rng, first, second, wordings, evidence=evidence)


def count(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    """Never with the answer 0: that a detector found none does not show that there is none."""
    objects = image.annotation["objects"]
    for label in shuffled(rng, sorted({plain_label(found["label"]) for found in objects})):
        counted = {index: found for index, found in enumerate(objects) if may_be(found, label)}
        if len(counted) <= _MOST_COUNTED and not any(map(image.doubt_about, counted)):
            yield Candidate(
                f"{rng.choice(_COUNT).format(plural(label))} Answer with a number.",
                str(len(counted)),
                "count",
                objects=[AnnotatedObject(i, label, found, image.depth_error) for i, found in counted.items()],
                cues=[Cue(label, str(len(counted)))],
            )


def pointing(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    for one in shuffled(rng, image.named):
        if (mask := image.mask(one.index)).sum() >= _LEAST_POINTED_PX:
            text = f"{rng.choice(_POINT).format(one)} {POINT_FORM}"
            yield Candidate(text, mask, "point_in_mask", objects=[one])
