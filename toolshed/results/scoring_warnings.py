"""What a reader of a run's scores must know about how they were scored."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from toolshed.grading import SCORERS_VERSION
from toolshed.scoring.text import accepted_answers, normalized

_LONG_TRUTH_WORDS = 5  # a model hardly ever repeats a longer truth word for word
_WORDS_SHOWN = 10
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2},\d{3}(?![.,]?\d)")
_DECIMAL_COMMA = re.compile(r"\d,(?:\d\d?|\d{4,})(?![.,]?\d)|\b0,\d")


def is_outdated(record: Mapping[str, Any]) -> bool:
    """Whether an earlier version of the scorers gave the record's scores."""
    return bool(record["input"].get("scoring", {}).get("version", 1) < SCORERS_VERSION)


class ScoringWarnings:
    """Counts, over a run's scored records, the signs that a score may not mean what it seems to."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._scorers_of_word: dict[str, set[str]] = defaultdict(set)
        self._point_unit = "fractions"

    @property
    def doubtful_units(self) -> int:
        return self._counts["points"] + self._counts["numbers"]

    def add(self, record: Mapping[str, Any]) -> None:
        asked = record["input"]
        self._counts["outdated" if is_outdated(record) else "current"] += 1
        self._point_unit = asked.get("scoring", {}).get("answer_points", self._point_unit)
        if record["output"].get("doubtful_unit"):
            self._counts["numbers" if asked["task"] == "number" else "points"] += 1
        if word := asked.get("task_word"):
            self._scorers_of_word[word].add(asked["task"])
        if asked["task"] in ("number", "count"):
            self._counts["thousands"] += bool(_THOUSANDS.search(asked["ground_truth"]))
            self._counts["decimal_commas"] += bool(_DECIMAL_COMMA.search(asked["ground_truth"]))
        if asked["task"] == "text" and not record["scores"]["passed"]:
            self._counts["long_truths"] += len(asked["ground_truth"].split()) > _LONG_TRUTH_WORDS
            given = f" {normalized(record['output']['answer'])} "
            truths = accepted_answers(asked["ground_truth"])
            self._counts["wordy"] += any(f" {normalized(truth)} " in given for truth in truths)

    def notes(self) -> Iterator[str]:
        counts = self._counts
        if counts["points"]:
            yield (
                f"Answers that are not in {self._point_unit} of the image: {counts['points']:,}. "
                "Their scores mean nothing. State the model's unit and score again: `toolshed score RUN "
                "data.answer_points=UNIT`, with fractions, pixels, percent or thousandths."
            )
        if counts["numbers"]:
            yield (
                f"Answers with a unit, where truth and question have none: {counts['numbers']:,}. "
                "They were compared as written. Give the truth a unit to have them converted."
            )
        if counts["thousands"] and counts["decimal_commas"]:
            yield (
                f"Truths such as 1,234 that were read as thousands: {counts['thousands']:,}. Others have "
                "decimal commas; if these do too, write them with a point."
            )
        if counts["long_truths"]:
            yield (
                f"Misses against a truth of more than {_LONG_TRUTH_WORDS} words: {counts['long_truths']:,}. "
                "`text` needs the same words; data.task=judge compares meanings."
            )
        if counts["wordy"]:
            yield (
                f"Misses whose answer holds the truth among other words: {counts['wordy']:,}. `text` needs "
                "the truth alone; ask for a short answer, or compare meanings with data.task=judge."
            )
        if words := sorted(self._scorers_of_word.items()):
            used = [
                f"{word[:60]!r} was scored by {' and '.join(sorted(tasks))}"
                for word, tasks in words[:_WORDS_SHOWN]
            ]
            more = f", and {len(words) - _WORDS_SHOWN:,} more" if len(words) > _WORDS_SHOWN else ""
            yield (
                f"The table's task names no scorer, so each truth decided: {', '.join(used)}{more}. "
                "data.scorers.NAME=module:function gives a task a scorer of your own."
            )
        if counts["outdated"] and counts["current"]:
            yield (
                f"Samples scored by an earlier version of Toolshed: {counts['outdated']:,}. "
                "`toolshed score RUN` scores all alike."
            )
