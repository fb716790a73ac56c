"""The differences between two evaluations, on the questions that both answered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from toolshed.records.report import Table
from toolshed.results.lines import ResultLine, lines_of
from toolshed.results.questions import QuestionScores, scoring_differences
from toolshed.results.summary import scaled
from toolshed.results.tables import interval
from toolshed.results.tally import Tally
from toolshed.scoring import estimate_difference, estimate_mean

Flip = Literal["gained", "lost"]
FLIP_TITLES: dict[Flip, str] = {"gained": "Right in B only", "lost": "Right in A only"}


@dataclass(frozen=True)
class ComparedRun:
    name: str
    tally: Tally
    summary: Mapping[str, Any]  # empty until the run has ended


@dataclass(frozen=True)
class Comparison:
    """B against A.

    Attributes:
        pairs: For the id of each shared question in A, its id in B.
        flips: By their id in A, the questions that only one run got right, in most of its samples.
        table: B minus A for each line of the results table.
        incomplete: The names of the runs that leave samples out.
        notes: Differences that may come from something other than the models.
    """

    pairs: dict[str, str]
    flips: dict[str, Flip]
    only_a: int
    only_b: int
    table: list[dict[str, Any]]
    incomplete: list[str]
    notes: list[str]


def compare_runs(a: ComparedRun, b: ComparedRun, variant: str = "corrected") -> Comparison:
    first, second = a.tally.questions(), b.tally.questions()
    pairs = pair_questions(first, second)
    shared = {key: first[key] for key in pairs}
    matching = {key: second[other] for key, other in pairs.items()}
    flips: dict[str, Flip] = {}
    for key in pairs:
        before, after = (run[key].mean("passed", variant) > 0.5 for run in (shared, matching))
        if before != after:
            flips[key] = "gained" if after else "lost"
    notes = list(_notes(a, b)) if pairs else []
    if count := sum(shared[key].task != matching[key].task for key in pairs):
        notes.append(f"Questions that had another scorer in B than in A: {count:,}.")
    return Comparison(
        pairs=pairs,
        flips=flips,
        only_a=len(first) - len(pairs),
        only_b=len(second) - len(pairs),
        table=[_entry(line, shared, matching, variant) for line in lines_of(shared)],
        incomplete=[run.name for run in (a, b) if not run.summary.get("complete")],
        notes=notes,
    )


def differences_table(entries: list[dict[str, Any]]) -> Table:
    """`Comparison.table` as the terminal and the web app show it."""
    rows = [
        [one["name"], f"{one['n']:,}", f"{one['a']:.2f}", f"{one['b']:.2f}", f"{one['value']:+.2f}",
         interval(one, "+"), "*" if one["low"] > 0 or one["high"] < 0 else ""]
        for one in entries
    ]  # fmt: skip
    note = "Paired by question and clustered by image. * The interval leaves out 0."
    return Table("Differences", ["", "n", "A", "B", "B - A", "95% interval", ""], rows, note)


def pair_questions(
    first: Mapping[str, QuestionScores], second: Mapping[str, QuestionScores]
) -> dict[str, str]:
    """By what is asked, so that a reordered table still pairs, and an edited question does not."""
    pairs: dict[str, str] = {}
    # The closest match goes first, since a table may ask one question twice.
    for same in (("id", "fingerprint"), ("fingerprint",), ("id", "content"), ("content",)):
        taken, waiting = set(pairs.values()), defaultdict(list)
        for key, one in reversed(list(second.items())):
            if key not in taken:
                waiting[_marks(key, one, same)].append(key)
        for key, one in first.items():
            if key not in pairs and (found := waiting.get(_marks(key, one, same))):
                pairs[key] = found.pop()
    return dict(sorted(pairs.items()))


def _marks(key: str, question: QuestionScores, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(key if name == "id" else getattr(question, name) for name in names)


def _entry(
    line: ResultLine, a: Mapping[str, QuestionScores], b: Mapping[str, QuestionScores], variant: str
) -> dict[str, Any]:
    images = [a[key].image for key in line.ids]
    before, after = ([run[key].mean(line.metric, variant) for key in line.ids] for run in (a, b))
    differences = [second - first for first, second in zip(before, after, strict=True)]
    return {
        "name": line.name,
        "a": scaled(estimate_mean(before, images, line.weights), line.scale)["value"],
        "b": scaled(estimate_mean(after, images, line.weights), line.scale)["value"],
        **scaled(estimate_difference(differences, images, line.weights), line.scale),
    }


def _notes(a: ComparedRun, b: ComparedRun) -> Iterator[str]:
    if a.tally.is_outdated != b.tally.is_outdated:
        older = a if a.tally.is_outdated else b
        yield f"An earlier version of Toolshed scored {older.name}. Run `toolshed score` on it first."
    elif changed := scoring_differences(a.tally.scoring, b.tally.scoring):
        yield f"The two runs were not scored alike; these differ: {', '.join(changed)}."
    for run in (a, b):
        yield from (f"{run.name}: {caveat}" for caveat in run.summary.get("caveats", ()))
        if count := run.summary.get("health", {}).get("doubtful_units"):
            yield f"Answers in a doubtful unit in {run.name}: {count:,}. See the notes in its report."
