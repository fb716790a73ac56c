"""Two runs, question by question. Evaluations are paired and compared by the code of `toolshed compare`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toolshed.errors import InputError
from toolshed.records.report import Stat, Table, Tone
from toolshed.results.comparison import FLIP_TITLES, ComparedRun, compare_runs, differences_table
from toolshed.results.tables import interval
from toolshed.scoring.statistics import estimate_difference, estimate_metric
from toolshed.web.runs.figures import mean_score
from toolshed.web.runs.folders import RunFolders
from toolshed.web.runs.rows import Row

_REWARD_TITLES = {"gained": "Higher in B", "lost": "Lower in B"}
_TONES: dict[str, Tone] = {"gained": "good", "lost": "bad"}


class Pair(NamedTuple):
    """The samples of one question in each run."""

    a: list[Row]
    b: list[Row]
    change: str  # gained, lost or same


@dataclass
class Paired:
    pairs: list[Pair]
    titles: dict[Any, str]  # of the changes `gained` and `lost`
    stats: list[Stat] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def pair_runs(folders: RunFolders, a: str, b: str) -> Paired:
    """From what the two indexes have read."""
    first, second = folders.index(a), folders.index(b)
    if first.is_evaluation != second.is_evaluation:
        raise InputError("Only one of these runs is an evaluation. Choose two runs of the same kind.")
    with folders.lock:
        rows = _by_question(first.snapshot().rows), _by_question(second.snapshot().rows)
        if not first.is_evaluation:
            paired = _by_reward(*rows)
            paired.notes = [f"{run}: {note}" for run in (a, b) for note in folders.describe(run)["caveats"]]
            return paired
        runs = [
            ComparedRun(name, folders.index(name).tally, folders.run(name).summary() or {}) for name in (a, b)
        ]
        found = compare_runs(runs[0], runs[1])
    pairs = [
        Pair(rows[0][key], rows[1][other], found.flips.get(key, "same")) for key, other in found.pairs.items()
    ]
    paired = Paired(pairs, FLIP_TITLES)
    paired.notes = [f"Incomplete: {name} leaves samples out." for name in found.incomplete] + found.notes
    if found.only_a or found.only_b:
        paired.notes.append(
            f"Questions that are left out: {found.only_a:,} only in A and {found.only_b:,} only in B."
        )
    if pairs:
        whole = found.table[-1]
        tone: Tone = "good" if whole["low"] > 0 else "bad" if whole["high"] < 0 else ""
        paired.tables = [differences_table(found.table)]
        paired.stats = [
            Stat("Questions in both", f"{len(pairs):,}"),
            Stat("Score of A", f"{whole['a']:.2f}"),
            Stat("Score of B", f"{whole['b']:.2f}"),
            Stat("B - A", f"{whole['value']:+.2f}", tone),
            Stat("95% interval", interval(whole, "+")),
            *_changes(paired),
        ]
    return paired


def typical(rows: Sequence[Row]) -> Row:
    """The sample that stands for a question: the first of those nearest to its mean score."""
    mean = mean_score(rows) or 0.0
    return min(rows, key=lambda row: (row.score is None, abs((row.score or 0.0) - mean)))


def _by_question(rows: Sequence[Row]) -> dict[str, list[Row]]:
    found: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        found[row.question].append(row)
    return found


def _by_reward(first: dict[str, list[Row]], second: dict[str, list[Row]]) -> Paired:
    """Trainers' rollouts by their mean reward on each question, and other records by their ids."""
    paired, means = Paired([], _REWARD_TITLES), []
    for key in filter(second.__contains__, first):
        before, after, change = mean_score(first[key]), mean_score(second[key]), "same"
        if before is not None and after is not None:
            means.append((before, after))
            change = "same" if abs(after - before) < 1e-9 else "gained" if after > before else "lost"
        paired.pairs.append(Pair(first[key], second[key], change))
    paired.stats = [Stat("Questions in both" if means else "Records in both", f"{len(paired.pairs):,}")]
    if means:
        before, after = (sum(side) / len(means) for side in zip(*means, strict=True))
        differences = [b - a for a, b in means]
        estimator = estimate_difference if max(map(abs, differences)) <= 1 else estimate_metric
        estimate = estimator(differences, range(len(means)))
        paired.stats += [
            Stat("Mean reward of A", f"{before:.3f}"),
            Stat("Mean reward of B", f"{after:.3f}"),
            Stat("B - A", f"{after - before:+.3f}"),
            Stat("95% interval", estimate and f"{estimate.low:+.3f} to {estimate.high:+.3f}"),
            *_changes(paired),
        ]
    return paired


def _changes(paired: Paired) -> list[Stat]:
    counts = Counter(pair.change for pair in paired.pairs)
    return [
        Stat(title, f"{counts[change]:,}", _TONES[change] if counts[change] else "")
        for change, title in paired.titles.items()
    ]
