"""A pool's record of what its replicas and its queue did lately. `Watcher` collects it in batches.

The record is always kept, so a dashboard that opens late still shows what went wrong. It costs the pool two
small steps per batch of calls, and it grows with time and not with the rate of calls.
"""

from __future__ import annotations

import itertools
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from toolshed.runtime.pool.stats import PoolStats

#: Runs that start within this time of the first share a span.
GRAIN_S = 0.2
SAMPLE_S = 0.5
MOST_SPANS, MOST_SAMPLES = 8192, 600

State = Literal["starting", "available", "running", "dead"]
T = TypeVar("T")


@dataclass(slots=True)
class Span:
    """A time that a replica spent in one state. It has no `end` while that lasts."""

    slot: int
    state: State
    start: float
    node: str = ""
    detail: str = ""  # the method that ran, or the cause of death
    calls: int = 0
    idle_s: float = 0.0  # between the runs that share it
    end: float | None = None


class Sample(NamedTuple):
    """The queue's mean length since the last sample, and what the pool has answered in that time."""

    at: float
    seconds: float
    queued: float
    calls: int
    hits: int
    merged: int
    faults: int
    waited_s: float


class Cursor(NamedTuple):
    """How far a reader has got. A pool that has restarted has another `incarnation`."""

    incarnation: str = ""
    spans: int = 0
    samples: int = 0


@dataclass(frozen=True)
class Report:
    cursor: Cursor
    now: float  # on the pool's clock, as all its times are
    ended: list[Span]
    open: list[Span]  # these may still change, and come again
    samples: list[Sample]
    status: dict[str, Any]


class Log(Generic[T]):
    """The latest items of a sequence, for readers that each keep their own count."""

    def __init__(self, most: int) -> None:
        self._items: deque[T] = deque(maxlen=most)
        self.count = 0

    def add(self, item: T) -> None:
        self._items.append(item)
        self.count += 1

    def newest_first(self) -> Iterator[T]:
        return reversed(self._items)

    def since(self, count: int) -> list[T]:
        return list(itertools.islice(self.newest_first(), max(0, self.count - count)))[::-1]


class Feed:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._incarnation = uuid.uuid4().hex
        self._spans: Log[Span] = Log(MOST_SPANS)
        self._samples: Log[Sample] = Log(MOST_SAMPLES)
        self._open: dict[int, Span] = {}  # a run that has ended stays here, since the next may join it
        self._lengths: list[int] = []
        self._sampled_at = clock()
        self._totals = 0, 0, 0, 0, 0.0
        self._claimed: set[int] = set()

    def claim_slot(self) -> int:
        """A number for a replica and its replacements, which no other revision of the tool uses."""
        slot = next(number for number in itertools.count() if number not in self._claimed)
        self._claimed.add(slot)
        return slot

    def release_slot(self, slot: int) -> None:
        self._claimed.discard(slot)
        if slot in self._open:
            self.retire(slot)

    def enter(self, slot: int, state: State, detail: str = "", node: str = "") -> Span:
        now, before = self._clock(), self._open.get(slot)
        if before is not None:
            node = node or ("" if state == "starting" else before.node)
            self._close(before, now)
        span = self._open[slot] = Span(slot, state, now, node, detail)
        return span

    def retire(self, slot: int) -> None:
        """A replica is no longer needed."""
        self._close(self._open.pop(slot), self._clock())

    def run_began(self, slot: int, method: str, calls: int) -> None:
        now, span = self._clock(), self._open[slot]
        if span.end is not None and now - span.start < GRAIN_S:
            span.idle_s += now - span.end
            span.end = None
            if span.detail != method:
                span.detail = ""
        else:
            span = self.enter(slot, "running", method)
        span.calls += calls

    def run_ended(self, slot: int) -> None:
        self._open[slot].end = self._clock()

    def tick(self, queued: int, stats: PoolStats) -> None:
        """Look at the queue. The pool calls this several times for each sample."""
        now = self._clock()
        self._lengths.append(queued)
        if now - self._sampled_at < SAMPLE_S:
            return
        sources = stats.sources
        hits = sources["cache"] + sources["disk"]
        totals = sources.total(), hits, sources["merged"], stats.outcomes["fault"], stats.waited_s
        gains: list[Any] = [total - before for total, before in zip(totals, self._totals, strict=True)]
        self._samples.add(
            Sample(now, now - self._sampled_at, sum(self._lengths) / len(self._lengths), *gains)
        )
        self._lengths, self._sampled_at, self._totals = [], now, totals

    def read(self, cursor: Cursor, status: dict[str, Any]) -> Report:
        now = self._clock()
        for slot, span in self._open.items():
            if span.end is not None and now - span.start >= GRAIN_S:  # no run can join it any more
                self._spans.add(span)
                self._open[slot] = _idle_after(span)
        current = [replace(span) for span in self._open.values()]
        current += [_idle_after(span) for span in current if span.end is not None]
        cursor = cursor if cursor.incarnation == self._incarnation else Cursor()
        return Report(
            Cursor(self._incarnation, self._spans.count, self._samples.count),
            now,
            self._spans.since(cursor.spans),
            current,
            self._samples.since(cursor.samples),
            status,
        )

    def _close(self, span: Span, now: float) -> None:
        if span.end is not None:
            self._spans.add(span)
            span = _idle_after(span)
        span.end = now
        self._spans.add(span)


def _idle_after(run: Span) -> Span:
    assert run.end is not None
    return Span(run.slot, "available", run.end, run.node)
