"""A tool's counts over all the lives of its pool. A pool that restarts counts from 0 again."""

from __future__ import annotations

from collections import Counter, deque

from toolshed.runtime.watcher import History

#: `recent` covers at least this many calls, if there have been as many.
RECENT_CALLS = 20


class Totals:
    """It learns only from `update`, so the lives of a pool that ended before the first one are missing."""

    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.restarts = self.retries = 0
        self._incarnation = ""
        self._replicas = 0
        self._earlier_outcomes: Counter[str] = Counter()
        self._earlier_restarts = self._earlier_retries = 0
        self._readings: deque[Counter[str]] = deque([Counter()], RECENT_CALLS + 1)  # of `outcomes`

    def update(self, history: History) -> None:
        if not (status := history.status):
            return
        if history.cursor.incarnation != self._incarnation:
            self._incarnation = history.cursor.incarnation
            self._earlier_outcomes, self._earlier_retries = self.outcomes, self.retries
            self._earlier_restarts = self.restarts + self._replicas  # they ended with their pool
        self._replicas = status["total_actors"]
        self.outcomes = self._earlier_outcomes + Counter(status["outcomes"])
        self.restarts = self._earlier_restarts + status["restarts"]
        self.retries = self._earlier_retries + status["retries"]
        if self.outcomes != self._readings[-1]:
            self._readings.append(self.outcomes)

    def recent(self) -> Counter[str]:
        """The outcomes of the latest calls."""
        gains = (self.outcomes - reading for reading in reversed(self._readings))
        return next(
            (gain for gain in gains if gain.total() >= RECENT_CALLS), self.outcomes - self._readings[0]
        )
