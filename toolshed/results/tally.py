"""All that an evaluation's figures need of its records, taken one record at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from toolshed.records import Record
from toolshed.results.questions import QuestionScores, add_sample
from toolshed.results.scoring_warnings import ScoringWarnings, is_outdated

_COUNTS = ("rerun", "unreadable", "turn_limits", "cut_off", "refusals", "replayed_calls")


class Tally:
    """It can follow a run that is still being written.

    Attributes:
        counts: The numbers of samples that ended in each unusual way, for the summary's `health`.
        scoring: The scorers' settings and code, as the first scored record has them.
        is_outdated: Whether an earlier version of the scorers scored that record.
    """

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.counts = Counter(dict.fromkeys(_COUNTS, 0))
        self.warnings = ScoringWarnings()
        self.scoring: dict[str, Any] = {}
        self.is_outdated = False
        self._questions: dict[str, QuestionScores] = {}
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        counts = self.counts
        counts["rerun"] += record["attempts"] > 1
        if record["status"] != "ok":
            return
        if not self._questions:
            self.scoring, self.is_outdated = record["input"].get("scoring", {}), is_outdated(record)
        add_sample(self._questions, record)
        self.warnings.add(record)
        stop = record["stop_reason"]
        counts["unreadable"] += not record["scores"]["readable"]
        counts["turn_limits"] += stop == "max_turns"
        counts["refusals"] += stop == "refusal"
        counts["cut_off"] += stop not in ("answered", "max_turns", "refusal")
        counts["replayed_calls"] += sum(call["source"] == "replay" for call in record["calls"])

    def questions(self) -> dict[str, QuestionScores]:
        """The questions that have a result, in the order of their ids."""
        return dict(sorted(self._questions.items()))
