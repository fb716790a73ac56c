"""From one annotated image to its questions: the types' candidates, checked, balanced and lettered."""

from __future__ import annotations

import itertools
import pkgutil
import random
import string
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from toolshed._util.tracebacks import traceback_text
from toolshed.errors import ConfigError, InputError, unknown
from toolshed.records.annotations import image_caveats
from toolshed.scoring import TASKS, read_truth
from toolshed.scoring.regions import encode_mask

from . import in_picture, in_space, room
from .balance import Balance
from .candidates import Candidate, QuestionType
from .image import AnnotatedImage
from .settings import QuestionSettings

TYPES: dict[str, QuestionType] = {
    function.__name__: function
    for function in (
        *(in_space.distance, in_space.camera_distance, in_space.size, in_space.height),
        *(in_space.nearer, in_space.closer_to, in_space.taller, in_space.longer, in_space.higher),
        *(in_picture.left_right, in_picture.above_below, in_picture.count, in_picture.pointing),
        *(room.free_space, room.fit),
    )
}
#: A type may offer candidates without end, so no more than these are looked at for one image.
MAX_CANDIDATES = 200


@dataclass(frozen=True)
class Asked:
    """A question as it goes into the table."""

    id: str
    type: str
    text: str
    truth: str
    caveats: list[str]
    candidate: Candidate


class Asker:
    """Asks about the images of one table.

    Attributes:
        dropped: How many candidates were not asked, by the reason.
    """

    def __init__(self, settings: QuestionSettings) -> None:
        self._settings, self._balance = settings, Balance()
        self.types = _load_types([*(settings.types or TYPES), *settings.add_type])
        self.dropped: Counter[str] = Counter()

    def ask(self, image: AnnotatedImage) -> Iterator[Asked]:
        for kind in self.types:
            yield from itertools.islice(self._of_type(kind, image), self._settings.per_type)

    def _of_type(self, kind: str, image: AnnotatedImage) -> Iterator[Asked]:
        rng = random.Random(f"{self._settings.seed} {kind} {image.file!a}")
        asked_about: set[object] = set()
        for candidate in self._candidates(kind, image, rng):
            subject = candidate.text, tuple(one.index for one in candidate.objects)
            caveats = _caveats(image, candidate)
            if subject in asked_about:
                continue
            if unwanted := [caveat for caveat in caveats if caveat in self._settings.leave_out]:
                self.dropped[f"--leave-out {unwanted[0]}"] += 1
            elif not self._balance.admit(kind, candidate):
                self.dropped["to keep the answers balanced"] += 1
            else:
                asked_about.add(subject)
                text, truth = self._worded(kind, candidate, rng)
                yield Asked(f"{image.file}/{kind}-{len(asked_about)}", kind, text, truth, caveats, candidate)

    def _candidates(self, kind: str, image: AnnotatedImage, rng: random.Random) -> Iterator[Candidate]:
        try:
            for candidate in itertools.islice(self.types[kind](image, rng) or (), MAX_CANDIDATES):
                _check(candidate)
                yield candidate
        except InputError as error:
            raise InputError(f"The question type {kind}, on {image.file}: {error}") from None
        except Exception as error:
            if kind in TYPES:
                raise
            trace = traceback_text(error)
            raise ConfigError(f"The question type {kind} raised on {image.file}:\n{trace}") from error

    def _worded(self, kind: str, candidate: Candidate, rng: random.Random) -> tuple[str, str]:
        """The question with its options, and its truth as a scorer reads it."""
        if isinstance(candidate.answer, np.ndarray):
            return candidate.text, encode_mask(candidate.answer.astype(bool))
        if candidate.task != "choice":
            return candidate.text, str(candidate.answer)
        options = rng.sample(list(candidate.wrong), len(candidate.wrong))
        place = self._balance.place_of_answer(kind, len(options) + 1, rng)
        options.insert(place, candidate.answer)
        lines = [f"({string.ascii_uppercase[at]}) {option}" for at, option in enumerate(options)]
        return "\n".join([candidate.text, *lines, "Answer with the letter."]), string.ascii_uppercase[place]


def _load_types(names: list[str]) -> dict[str, QuestionType]:
    types: dict[str, QuestionType] = {}
    for name in dict.fromkeys(names):
        if ":" not in name:
            if name not in TYPES:
                raise ConfigError(f"{unknown('question type', name, TYPES)} Your own is module:function.")
            types[name] = TYPES[name]
            continue
        kind = name.rpartition(":")[2]
        if kind in TYPES or kind in types:
            raise ConfigError(f"There is a question type called {kind} already. Rename the function {name}.")
        try:
            types[kind] = pkgutil.resolve_name(name)
        except Exception as error:  # importing runs the user's module
            raise ConfigError(
                f"Cannot import the question type {name}: {type(error).__name__}: {error}. "
                "Its module must be installed, in the working folder, or on PYTHONPATH."
            ) from error
    return types


def _check(candidate: object) -> None:
    """Refuse what evaluation would refuse, or would score wrongly."""
    if not isinstance(candidate, Candidate):
        raise InputError(f"it gave a {type(candidate).__name__}, where a Candidate belongs.")
    if candidate.task not in TASKS:
        raise InputError(unknown("task", candidate.task, TASKS))
    if isinstance(answer := candidate.answer, np.ndarray):
        if candidate.task != "point_in_mask" or answer.ndim != 2 or not answer.any():
            raise InputError("a mask needs task='point_in_mask', two dimensions and a pixel that is set.")
    elif candidate.task == "choice" or candidate.wrong:
        options = [answer, *candidate.wrong]
        is_listed = candidate.task == "choice" and not isinstance(candidate.wrong, str)
        if not is_listed or not 2 <= len(set(options)) == len(options) <= len(string.ascii_uppercase):
            raise InputError(
                "a choice needs task='choice' and, in `wrong`, a list of 1 to 25 other options that all "
                "differ. For another kind of answer, give its `task` and no `wrong`."
            )
    else:
        read_truth(candidate.task, answer)


def _caveats(image: AnnotatedImage, candidate: Candidate) -> list[str]:
    caveats = [] if candidate.basis == "picture" else image_caveats(image.annotation)
    if candidate.basis == "depth":  # the order of depths does not depend on the camera
        caveats = [name for name in caveats if name not in ("guessed_focal_length", "published_camera")]
    return caveats + ["assumed_up"] * (candidate.uses_up and image.annotation["up_source"] == "assumed_level")
