"""Filters, counts, groups and charts over a run's rows. Pure functions."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel

from toolshed.web.runs.rows import Row

_BINS = 10
_MAX_CHOICES = 100  # in a filter's menu: a model can invent any number of functions
_MAX_POINTS = 400
_FACETS = ("result", "benchmark", "type", "task")


class Filters(BaseModel):
    """With both `tool` and `outcome`, one call must have both."""

    search: str = ""
    result: str = ""
    benchmark: str = ""
    type: str = ""
    task: str = ""
    tool: str = ""
    outcome: str = ""
    min: float | None = None
    max: float | None = None
    step: int | None = None
    order: Literal["oldest", "newest", "lowest", "highest"] = "oldest"

    def apply(self, rows: Sequence[Row]) -> list[Row]:
        kept = list(rows)
        for word in self.search.lower().split()[:20]:
            kept = [row for row in kept if word in row.words]
        for facet in _FACETS:
            if wanted := getattr(self, facet):
                kept = [row for row in kept if getattr(row, facet) == wanted]
        if self.tool or self.outcome:
            fitting = set(filter(self._has_call, {row.calls for row in kept}))
            kept = [row for row in kept if row.calls in fitting]
        if self.min is not None or self.max is not None:
            low, high = (
                -math.inf if self.min is None else self.min,
                math.inf if self.max is None else self.max,
            )
            kept = [row for row in kept if row.score is not None and low <= row.score <= high]
        if self.step is not None:
            kept = [row for row in kept if row.step == self.step]
        return kept[::-1] if self.order == "newest" else sorted(kept, key=lambda row: self.rank(row.score))

    def rank(self, score: float | None) -> float:
        """What sorts by score, if the order is by score. Having none comes last."""
        sign = {"lowest": 1, "highest": -1}.get(self.order, 0)
        return 0 if not sign else math.inf if score is None else sign * score

    def _has_call(self, calls: frozenset[tuple[str, str]]) -> bool:
        return any(self.tool in ("", name) and self.outcome in ("", outcome) for name, outcome in calls)


def mean_score(rows: Sequence[Row]) -> float | None:
    scores = [row.score for row in rows if row.score is not None]
    return fmean(scores) if scores else None


def facets(rows: Sequence[Row]) -> dict[str, list[tuple[str, int]]]:
    """For each filter that has a menu, its values with their numbers of records."""
    tools: Counter[str] = Counter()
    outcomes: Counter[str] = Counter()
    for calls, number in Counter(row.calls for row in rows).items():
        tools.update(dict.fromkeys((name for name, _ in calls), number))
        outcomes.update(dict.fromkeys((outcome for _, outcome in calls), number))
    counts = {facet: Counter(filter(None, map(attrgetter(facet), rows))) for facet in _FACETS}
    counts |= {"tool": tools, "outcome": outcomes}
    return {facet: sorted(values.most_common(_MAX_CHOICES)) for facet, values in counts.items()}


def overview(rows: Sequence[Row]) -> dict[str, Any]:
    """The whole run's menus and charts."""
    return {
        "records": len(rows),
        "has_groups": any(len(group) > 1 for group in groups(rows).values()),
        "facets": facets(rows),
        "histogram": _histogram([row.score for row in rows if row.score is not None]),
        "curves": {
            "training": _curve([row for row in rows if not row.is_validation]),
            "validation": _curve([row for row in rows if row.is_validation]),
        },
    }


def groups(rows: Sequence[Row]) -> dict[str, list[Row]]:
    found: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.group is not None:
            found[row.group].append(row)
    return found


def _histogram(scores: Sequence[float]) -> list[dict[str, float]]:
    """Each bin has the least and the greatest score in it, so filtering by those gives exactly its count."""
    if not scores:
        return []
    low, high = min(0, min(scores)), max(1, max(scores))
    width = (high - low) / _BINS
    bins: list[list[float]] = [[] for _ in range(_BINS)]
    for score in scores:
        bins[min(_BINS - 1, int((score - low) / width + 1e-9))].append(score)
    return [
        {"from": low + number * width, "to": low + (number + 1) * width, "count": len(held)}
        | ({"min": min(held), "max": max(held)} if held else {})
        for number, held in enumerate(bins)
    ]


def _curve(rows: Sequence[Row]) -> list[tuple[int, float]]:
    """The mean score by step. A long run shows every n-th step."""
    steps: dict[int, list[float]] = defaultdict(list)
    for row in rows:
        if row.step is not None and row.score is not None:
            steps[row.step].append(row.score)
    return [(step, fmean(steps[step])) for step in sorted(steps)[:: len(steps) // _MAX_POINTS + 1]]
