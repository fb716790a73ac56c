"""Keeping a table's answers even as it is written, so that a question's words do not give its answer away."""

from __future__ import annotations

import random
from collections import Counter

import cachetools

from .candidates import Candidate, Cue

#: An outcome may lead the next commonest by this many, and by this share of that one's count.
_LEAD, _LEAD_SHARE = 2, 0.05
_REMEMBERED = 50_000  # subjects
_CLOSED_TASKS = ("yes_no", "count", "text")


class Balance:
    """The counts of one table. It decides at once, so nothing waits in memory."""

    def __init__(self) -> None:
        self._counts: cachetools.LRUCache[tuple[str, str], Counter[str]] = cachetools.LRUCache(_REMEMBERED)
        self._places: dict[tuple[str, int], list[int]] = {}

    def admit(self, kind: str, candidate: Candidate) -> bool:
        """Count a question in, unless its answer, or the outcome of one of its cues, is already ahead.

        So if a fridge is always the taller of two things, only a few such questions are asked.
        """
        cues = list(candidate.cues)
        if candidate.task in _CLOSED_TASKS:
            cues.append(Cue("", str(candidate.answer)))
        counts = [self._counts.setdefault((kind, subject), Counter()) for subject, _ in cues]
        for seen, (_, outcome) in zip(counts, cues, strict=True):
            rival = max((number for other, number in seen.items() if other != outcome), default=0)
            if seen[outcome] >= rival * (1 + _LEAD_SHARE) + _LEAD:
                return False
        for seen, (_, outcome) in zip(counts, cues, strict=True):
            seen[outcome] += 1
        return True

    def place_of_answer(self, kind: str, options: int, rng: random.Random) -> int:
        """Where the right option stands. Every place comes up once before any comes up again."""
        if not self._places.get((kind, options)):
            self._places[kind, options] = rng.sample(range(options), options)
        return self._places[kind, options].pop()
