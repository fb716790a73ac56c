"""A pool's queue, and the choice of what an idle worker runs next. It knows nothing of Ray or of clocks."""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolshed.runtime.transport.messages import Arguments

#: Quick pure calls share an RPC until its work is half of what the first has waited, within these bounds.
_PACK_S = 0.02, 0.2
_MOST_PER_RPC = 128
#: How far down the queue a worker looks for calls that suit it.
_WINDOW = 512


@dataclass(eq=False, slots=True)
class Job:
    """One computation, and the calls that wait for it."""

    method: str
    key: str | None  # None for an impure call
    arguments: Arguments
    priority: int
    image: str | None  # what a worker can keep something for
    queued_at: float
    waiters: list[tuple[Any, int, float]] = field(default_factory=list)  # mailbox, call id, arrival
    near: bool = False  # its first caller shares this machine's memory
    attempts: int = 0
    failures: int = 0
    alone: bool = False  # it was in a batch that killed a worker


@dataclass(eq=False)
class Seat:
    """What the scheduler knows of one worker."""

    holds: OrderedDict[str, None] = field(default_factory=OrderedDict)
    preparing: set[str] = field(default_factory=set)  # the images that it works on for the first time
    running: list[Job] = field(default_factory=list)
    running_since: float = 0.0


class Scheduler:
    def __init__(self) -> None:
        self.queues: tuple[OrderedDict[Job, None], ...] = OrderedDict(), OrderedDict()  # by priority
        self.batch_limit = 1
        self.most_per_rpc = _MOST_PER_RPC
        self.keeps = 0
        self.one_at_a_time: set[str] = set()  # methods of which only one call may run, on any worker
        self._seconds: dict[tuple[str, bool], float] = {}  # by method, and whether its image was held

    def __len__(self) -> int:
        return len(self.queues[0]) + len(self.queues[1])

    def __iter__(self) -> Iterator[Job]:
        return itertools.chain(*self.queues)

    def add(self, job: Job, first: bool = False) -> None:
        self.queues[job.priority][job] = None
        if first:
            self.queues[job.priority].move_to_end(job, last=False)

    def remove(self, job: Job) -> bool:
        """Take a job off the queue, and say whether it was there."""
        return self.queues[job.priority].pop(job, False) is None

    def assign(self, seat: Seat, seats: Sequence[Seat], now: float) -> list[Job]:
        """Move the next batch from the queue to an idle seat. It never waits for a batch to fill."""
        for queue in self.queues:
            window = list(itertools.islice(queue, _WINDOW))
            if self.one_at_a_time & {job.method for other in seats for job in other.running[:1]}:
                window = [job for job in window if job.method not in self.one_at_a_time]
            if self.keeps and len(seats) > 1:
                window = self._suited(window, seat, seats, now)
            if window:
                seat.running, seat.running_since = self._fill(window, seat, len(seats), now), now
                for job in seat.running:
                    del queue[job]
                    self._hold(seat, job.image)
                return seat.running
        return []

    def finished(self, seat: Seat, seconds: float | None) -> None:
        """Free a seat, and learn how long its calls took."""
        jobs, cold = seat.running, len(seat.preparing)
        if seconds is not None and jobs:
            for job in jobs if cold == 0 else [job for job in jobs if job.image in seat.preparing]:
                kind = job.method, cold == 0 and job.image is not None
                each = seconds / (cold or len(jobs))
                before = self._seconds.get(kind, each)
                self._seconds[kind] = max(each, 0.8 * before + 0.2 * each)  # quick to rise, slow to fall
        seat.running, seat.preparing = [], set()

    def _hold(self, seat: Seat, image: str | None) -> None:
        if image is not None:
            if image not in seat.holds:
                seat.preparing.add(image)
            seat.holds[image] = None
            seat.holds.move_to_end(image)
            if len(seat.holds) > self.keeps:
                seat.holds.popitem(last=False)

    def _suited(self, window: list[Job], seat: Seat, seats: Sequence[Seat], now: float) -> list[Job]:
        """Leave a call to the worker that holds its image, unless waiting costs more than recomputing."""
        holders = {image: other for other in seats for image in other.holds}
        backlog: dict[Seat, float] = {}
        suited = []
        for job in window:
            holder = holders.get(job.image or "")
            if holder is not None and job.image not in seat.holds:
                if holder not in backlog:
                    backlog[holder] = max(0.0, self._busy_for(holder) - (now - holder.running_since))
                backlog[holder] += self._seconds.get((job.method, True), 0.0)
                # What the holder spends on this very image, another worker would have to spend too.
                ahead = backlog[holder] - self._cold(job) * (job.image in holder.preparing)
                waited = 0.0 if job.image in holder.preparing else now - job.queued_at
                if not holder.running or max(ahead, waited) <= self._cold(job, unknown=math.inf):
                    continue
            suited.append(job)
        return suited

    def _cold(self, job: Job, unknown: float = 0.0) -> float:
        return self._seconds.get((job.method, False), unknown)

    def _busy_for(self, seat: Seat) -> float:
        cold = {job.image: self._cold(job) for job in seat.running if job.image in seat.preparing}
        warm = [job for job in seat.running if job.image not in seat.preparing]
        return sum(cold.values()) + sum(self._seconds.get((job.method, True), 0.0) for job in warm)

    def _fill(self, window: list[Job], seat: Seat, workers: int, now: float) -> list[Job]:
        """The first job, and those that gain from running with it, up to a fair share of the queue."""
        first = window[0]
        if first.key is None or first.alone:
            return [first]
        candidates = [job for job in window if job.key is not None and not job.alone]
        if self.batch_limit > 1 or self.keeps:
            items = dict.fromkeys(job.image or job for job in candidates)
            count = min(self.batch_limit, math.ceil(len(items) / workers))
            chosen = set(itertools.islice(items, count))
            if workers > 1:  # left behind, a call on a held image would age until another worker encodes it
                chosen.update(seat.holds)
            return [job for job in candidates if (job.image or job) in chosen][: self.most_per_rpc]
        budget = min(max(_PACK_S[0], (now - first.queued_at) / 2), _PACK_S[1])
        batch, budget = [first], budget - self._cold(first, unknown=math.inf)
        for job in candidates[1 : min(self.most_per_rpc, math.ceil(len(candidates) / workers))]:
            budget -= self._cold(job, unknown=math.inf)
            if budget < 0:
                break
            batch.append(job)
        return batch

    def shrink(self, failed: int) -> None:
        """Memory ran out with this many calls in a batch: send at most half as many from now on."""
        self.most_per_rpc = max(1, min(self.most_per_rpc, failed // 2))
        self.batch_limit = max(1, self.batch_limit // 2)
