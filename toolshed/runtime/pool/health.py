"""Judging replicas by their behaviour, for the failures that no error's text gives away.

A broken replica fails fast, so it would take most of the queue. Three rules find it:

- A call that is safe to repeat is tried on another replica. If it succeeds there, the first has a strike.
- A replica whose last few calls failed rests, except for a trial call now and then. It is condemned once
  chance cannot explain its failures, given how the others have done on the same method meanwhile.
- A tool's only replica is condemned when a pure method that used to work fails on many inputs in a row.

This module knows nothing of Ray or of clocks.
"""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field

_MOST_STRIKES = 3
_FORGIVEN_PER_SUCCESS = 0.1  # of a strike, so that a rare hiccup never adds up
_REST_AFTER = 3  # failures in a row
_REST_FOR = 5  # results of other replicas
_LEAST_STREAK, _CHANCE = 5, 1e-6
_LONE_STREAK = 8  # distinct calls
#: A replaced replica's errors of this many seconds count as suspect.
SUSPECT_S = 600.0


@dataclass
class _Streak:
    """One replica's failures in a row on one method, with the pool's totals from before the first."""

    calls_before: int
    failures_before: int
    length: int = 0
    keys: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Health:
    """What is known of one replica."""

    condemned: str = ""  # why it must be replaced
    strikes: float = 0.0
    rests_until: int = 0  # in the pool's count of results
    streaks: dict[str, _Streak] = field(default_factory=dict)  # by method
    has_worked: set[str] = field(default_factory=set)  # methods
    #: When it gave callers each error that no other replica had confirmed.
    errors_at: deque[float] = field(default_factory=lambda: deque(maxlen=100_000))

    def suspect_errors(self, now: float) -> int:
        return sum(now - at < SUSPECT_S for at in self.errors_at)


class Judge:
    """Takes the results of one tool's replicas, and sets their `Health`."""

    def __init__(self) -> None:
        self._results = 0
        self._calls: Counter[str] = Counter()  # by method
        self._failures: Counter[str] = Counter()

    def rests(self, health: Health) -> bool:
        return health.rests_until > self._results

    def succeeded(self, health: Health, method: str) -> None:
        self._results += 1
        self._calls[method] += 1
        health.has_worked.add(method)
        if health.streaks or health.strikes:
            health.streaks.pop(method, None)
            health.rests_until = 0
            health.strikes = max(0.0, health.strikes - _FORGIVEN_PER_SUCCESS)

    def failed(self, health: Health, method: str, lone_key: str | None = None) -> None:
        """`lone_key` is the call's key, if no other replica can check it and a restart would lose nothing."""
        streak = health.streaks.setdefault(method, _Streak(self._calls[method], self._failures[method]))
        streak.length += 1
        self._results += 1
        self._calls[method] += 1
        self._failures[method] += 1
        if streak.length >= _REST_AFTER:
            health.rests_until = self._results + _REST_FOR
        calls = self._calls[method] - streak.calls_before - streak.length
        failures = self._failures[method] - streak.failures_before - streak.length
        if streak.length >= _LEAST_STREAK and _is_beyond_chance(streak.length, calls, failures):
            health.condemned = (
                f"{method} failed on it {streak.length} times in a row, and {failures} times in {calls} "
                "on the other replicas"
            )
        elif lone_key and method in health.has_worked:
            streak.keys.add(lone_key)
            if len(streak.keys) >= _LONE_STREAK:
                health.condemned = f"{method} used to work, and failed on {_LONE_STREAK} inputs in a row"

    def contradicted(self, health: Health) -> None:
        """A call that failed on this replica has succeeded on another."""
        health.strikes += 1
        if health.strikes >= _MOST_STRIKES:
            health.condemned = "calls that failed on it succeeded on other replicas"

    def confirmed(self, health: Health, method: str) -> None:
        """A call that failed on this replica has failed on the others too, so the call is to blame."""
        health.streaks.pop(method, None)
        health.rests_until = 0


def _is_beyond_chance(streak: int, calls: int, failures: int) -> bool:
    """Whether a replica like the others, with their `failures` in `calls`, would hardly fail so often.

    Their true rate is unknown, so each failure in the streak raises the estimate for the next (Laplace's
    rule of succession). Replicas that fail alike, or others that have had no calls, then prove nothing.
    """
    chance = 1.0
    for more in range(min(streak, 100)):
        chance *= (failures + more + 1) / (calls + more + 2)
    return chance < _CHANCE
