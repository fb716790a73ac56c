"""The questions that a policy sometimes gets right. A GRPO group of equal rewards teaches nothing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from toolshed.datasets import Dataset, Question
from toolshed.errors import ConfigError, InputError
from toolshed.records import RunFolder


class ByPassRate:
    """The questions whose share of right answers in an evaluation is from `low` to `high`, both included.

    A question is known by its fingerprint, so its id and its place may differ from those in the run.
    """

    def __init__(self, questions: Dataset, run: RunFolder, low: float, high: float) -> None:
        if not 0 <= low <= high <= 1:
            raise ConfigError(f"--pass-rate {low:g} {high:g}: give two shares from 0 to 1, the lower first.")
        self._questions, self._kept = questions, set[str]()
        self._counts: Counter[str] = Counter()
        verdicts = _verdicts(run)
        for key, fingerprint in questions.fingerprints.items():
            seen = verdicts.get(fingerprint)
            rate = seen[True] / seen.total() if seen else None
            if rate is None:
                self._counts["that the run has no result for"] += 1
            elif low <= rate <= high:
                self._kept.add(key)
            else:
                self._counts[f"with a pass rate {f'under {low:g}' if rate < low else f'over {high:g}'}"] += 1
        if not verdicts.keys() & questions.fingerprints.values():
            raise InputError(
                f"{run.path} has a result for none of these questions. Give the table that it ran on, with "
                "the same --task, --column and --data."
            )
        if not self._kept:
            once = max(seen.total() for seen in verdicts.values()) == 1
            advice = (
                "It asked each question once: evaluate with pipeline.repeats=8."
                if once
                else "Widen the range."
            )
            raise InputError(f"{self.describe()}\nNo question of {run.path} is in the range. {advice}")

    def __iter__(self) -> Iterator[Question]:
        return (question for question in self._questions if question.id in self._kept)

    def describe(self) -> str:
        left_out = [f"  {count:,} left out {why}" for why, count in self._counts.most_common()]
        return "\n".join([f"Kept {len(self._kept):,} of {len(self._questions):,} questions.", *left_out])


def _verdicts(run: RunFolder) -> dict[str, Counter[bool]]:
    """By fingerprint, how many samples were right and how many wrong. A fault is neither."""
    if (pipeline := run.info().get("pipeline")) != "eval":
        raise InputError(
            f"{run.path} is a run of {pipeline}. Give --run the folder of a `toolshed eval` run."
        )
    verdicts: dict[str, Counter[bool]] = defaultdict(Counter)
    for record in run.records():
        if record["status"] == "ok":
            verdicts[record["input"]["fingerprint"]][bool(record["scores"]["passed"])] += 1
    return verdicts
