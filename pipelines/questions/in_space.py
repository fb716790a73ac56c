"""The question types that measure 3D boxes: lengths, and comparisons that are clear by a margin."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator

from .candidates import Candidate, Wording, comparison, groups, measurement, shuffled
from .image import AnnotatedImage, AnnotatedObject

_LEAST_SIZE = 0.04  # of its distance: a smaller length is lost in the depth's noise
_SIZE_MARGIN = 0.15  # on top of the depth's error, for the side of an object that is not seen

_DISTANCE = (
    "How far is the centre of {} from the centre of {}?",
    "What is the distance between {} and {}, from centre to centre?",
    "Measured between their centres, how far apart are {} and {}?",
)
_CAMERA_DISTANCE = (
    "How far is the centre of {} from the camera?",
    "What is the distance from the camera to the middle of {}?",
)
_SIZE = ("How long is the longest side of {}?", "What does {} measure along its longest side?")
_HEIGHT = ("How tall is {}?", "What is the height of {}, as it stands?", "How high is {} from foot to top?")
_NEARER = [
    Wording("Which is {word} the camera?", "Is {first} {word} the camera than {second}?", *words)
    for words in (("nearer to", "farther from"), ("closer to", "further from"))
]
_CLOSER_TO = [
    Wording(
        "Measured between centres in 3D, which is {word} {reference}?",
        "Measured between centres in 3D, is {first} {word} {reference} than {second} is?",
        *words,
    )
    for words in (("nearer to", "farther from"), ("closer to", "further from"))
]
_TALLER = [
    Wording(
        "As they stand, which is {word}?",
        "As they stand, is {first} {word} than {second}?",
        "taller",
        "shorter",
    ),
    Wording(
        "Which has the {word} height?",
        "Does {first} have a {word} height than {second}?",
        "greater",
        "smaller",
    ),
]
_LONGER = [
    Wording(
        "Going by their longest sides, which is {word}?",
        "Going by their longest sides, is {first} {word} than {second}?",
        *words,
    )
    for words in (("longer", "shorter"), ("larger", "smaller"))
]
_HIGHER = [
    Wording(
        "In the real world, which has its centre at a {word} level?",
        "In the real world, is the centre of {first} at a {word} level than that of {second}?",
        "higher",
        "lower",
    ),
    Wording(
        "Whose centre is {word} the ground?",
        "Is the centre of {first} {word} the ground than the centre of {second}?",
        "farther above",
        "nearer to",
    ),
]


def distance(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    for first, second in groups(rng, image.measured, 2):
        apart = _apart(first, second)
        if first.index < second.index and apart > 2 * (first.error + second.error):
            yield measurement(
                rng, rng.choice(_DISTANCE).format(first, second), apart, objects=[first, second]
            )


def camera_distance(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    for one in shuffled(rng, image.measured):
        yield measurement(rng, rng.choice(_CAMERA_DISTANCE).format(one), one.distance, objects=[one])


def size(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    for one in shuffled(rng, image.measured):
        if one.length > _LEAST_SIZE * one.distance:
            yield measurement(rng, rng.choice(_SIZE).format(one), one.length, objects=[one])


def height(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    for one in shuffled(rng, image.measured):
        if one.height and one.height > _LEAST_SIZE * one.distance:
            yield measurement(rng, rng.choice(_HEIGHT).format(one), one.height, objects=[one], uses_up=True)


def nearer(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    """The order must hold for the centres and for the nearest corners, since a reader may mean either."""
    for near, far in groups(rng, image.measured, 2):
        fronts = [min(map(math.hypot, *one.corners.T)) for one in (near, far)]
        if far.distance - near.distance > near.error + far.error and fronts[0] < fronts[1]:
            evidence = f"{near} is {near.distance:.3f} m away, and {far} {far.distance:.3f} m"
            yield comparison(rng, near, far, _NEARER, basis="depth", evidence=evidence)


def closer_to(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    for reference, near, far in groups(rng, image.measured, 3):
        short, long = _apart(reference, near), _apart(reference, far)
        if long - short > reference.error + near.error + far.error:
            evidence = f"{near} is {short:.3f} m from {reference}, and {far} {long:.3f} m"
            yield comparison(
                rng, near, far, _CLOSER_TO, reference=reference, basis="metric", evidence=evidence
            )


def taller(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    for tall, low in groups(rng, image.measured, 2):
        if tall.height and low.height and _is_clearly_more(tall, tall.height, low.height):
            evidence = f"{tall} is {tall.height:.3f} m tall, and {low} {low.height:.3f} m"
            yield comparison(rng, tall, low, _TALLER, basis="metric", uses_up=True, evidence=evidence)


def longer(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    for long, short in groups(rng, image.measured, 2):
        if _is_clearly_more(long, long.length, short.length):
            evidence = f"{long} is {long.length:.3f} m long, and {short} {short.length:.3f} m"
            yield comparison(rng, long, short, _LONGER, basis="metric", evidence=evidence)


def higher(image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
    if (up := image.up) is None:
        return
    for high, low in groups(rng, image.measured, 2):
        # The depth's error moves a point along its line of sight, of which only a part is vertical.
        slopes = [abs(float(one.centre @ up)) / one.distance for one in (high, low)]
        margin = sum(one.error * max(0.5, slope) for one, slope in zip((high, low), slopes, strict=True))
        if (rise := float((high.centre - low.centre) @ up)) > margin:
            evidence = f"the centre of {high} is {rise:.3f} m above that of {low}"
            yield comparison(rng, high, low, _HIGHER, basis="metric", uses_up=True, evidence=evidence)


def _apart(first: AnnotatedObject, second: AnnotatedObject) -> float:
    return math.dist(first.centre, second.centre)


def _is_clearly_more(larger: AnnotatedObject, more: float, less: float) -> bool:
    """A length scales with its object's depth, so each of the two may be off by the depth's error."""
    ratio = 1 + _SIZE_MARGIN + 2 * larger.depth_error
    return more > ratio * less and more - less > _LEAST_SIZE / 2 * larger.distance
