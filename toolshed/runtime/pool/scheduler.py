"""A pool's queue, and the choice of what an idle worker runs next. It knows nothing of Ray or of clocks."""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolshed.runtime.transport.messages import Call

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
    call: Call  # the first caller's, which goes to the worker
    priority: int
    image: str | None  # the hash of the image whose encoding a worker may keep
    queued_at: float
    waiters: dict[tuple[Any, int], float] = field(default_factory=dict)  # mailbox and call id: arrival
    attempts: int = 0
    failures: int = 0
    alone: bool = False  # it was in a batch that killed a worker, so it joins no other batch
    erred_on: tuple[Any, ...] = ()  # the replicas on which it gave a `tool_error`
    faulted_on: tuple[Any, ...] = ()


@dataclass(eq=False)
class WorkerState:
    """What the scheduler knows of one worker."""

    holds: OrderedDict[str, None] = field(default_factory=OrderedDict)  # the images it keeps, oldest first
    preparing: set[str] = field(default_factory=set)  # the images that it works on for the first time
    running: list[Job] = field(default_factory=list)
    running_since: float = 0.0


class Scheduler:
    def __init__(self) -> None:
        self.queues: tuple[OrderedDict[Job, None], ...] = OrderedDict(), OrderedDict()  # by priority
        self.batch_limit = 1
        self.most_per_rpc = _MOST_PER_RPC
        self.keeps = 0  # how many images' encodings a worker keeps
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

    def assign(self, worker: WorkerState, workers: Sequence[WorkerState], now: float) -> list[Job]:
        """Move the next batch from the queue to an idle worker. It never waits for a batch to fill."""
        for queue in filter(None, self.queues):
            window = list(itertools.islice(queue, _WINDOW))
            if self.one_at_a_time & {job.method for other in workers for job in other.running[:1]}:
                window = [job for job in window if job.method not in self.one_at_a_time]
            if self.keeps and len(workers) > 1:
                window = self._suited(window, worker, workers, now)
            if window:
                worker.running, worker.running_since = self._fill(window, worker, len(workers), now), now
                for job in worker.running:
                    del queue[job]
                    self._hold(worker, job.image)
                return worker.running
        return []

    def finished(self, worker: WorkerState, seconds: float | None) -> None:
        """Free a worker, and learn how long its calls took."""
        jobs, cold = worker.running, len(worker.preparing)
        if seconds is not None and jobs:
            for job in jobs if cold == 0 else [job for job in jobs if job.image in worker.preparing]:
                kind = job.method, cold == 0 and job.image is not None
                each = seconds / (cold or len(jobs))
                before = self._seconds.get(kind, each)
                self._seconds[kind] = max(each, 0.8 * before + 0.2 * each)  # quick to rise, slow to fall
        worker.running, worker.preparing = [], set()

    def _hold(self, worker: WorkerState, image: str | None) -> None:
        if image is not None:
            if image not in worker.holds:
                worker.preparing.add(image)
            worker.holds[image] = None
            worker.holds.move_to_end(image)
            if len(worker.holds) > self.keeps:
                worker.holds.popitem(last=False)

    def _suited(
        self, window: list[Job], worker: WorkerState, workers: Sequence[WorkerState], now: float
    ) -> list[Job]:
        """Leave a call to the worker that holds its image, unless waiting costs more than recomputing."""
        holders = {image: other for other in workers for image in other.holds}
        has_other_work = any(job.image in worker.holds or job.image not in holders for job in window)
        backlog: dict[WorkerState, float] = {}
        suited = []
        for job in window:
            holder = holders.get(job.image or "")
            if holder is not None and job.image not in worker.holds:
                if holder not in backlog:
                    backlog[holder] = max(0.0, self._busy_for(holder) - (now - holder.running_since))
                backlog[holder] += self._seconds.get((job.method, True), 0.0)
                # What the holder spends on this very image, another worker would have to spend too.
                ahead = backlog[holder] - self._cold(job) * (job.image in holder.preparing)
                waited = 0.0 if job.image in holder.preparing else now - job.queued_at
                cost = max(ahead, waited)
                if has_other_work:  # then recomputing only adds work, unless the holder is stuck
                    cost = now - holder.running_since - self._busy_for(holder)
                if not holder.running or cost <= self._cold(job, unknown=math.inf):
                    continue
            suited.append(job)
        return suited

    def _cold(self, job: Job, unknown: float = 0.0) -> float:
        return self._seconds.get((job.method, False), unknown)

    def _busy_for(self, worker: WorkerState) -> float:
        cold = {job.image: self._cold(job) for job in worker.running if job.image in worker.preparing}
        warm = [job for job in worker.running if job.image not in worker.preparing]
        return sum(cold.values()) + sum(self._seconds.get((job.method, True), 0.0) for job in warm)

    def _fill(self, window: list[Job], worker: WorkerState, num_workers: int, now: float) -> list[Job]:
        """The first job, and those that gain from running with it, up to a fair share of the queue."""
        first = window[0]
        if first.key is None or first.alone or len(window) == 1:
            return [first]
        candidates = [job for job in window if job.key is not None and not job.alone]
        if self.batch_limit > 1 or self.keeps:
            items = dict.fromkeys(job.image or job for job in candidates)
            count = min(self.batch_limit, math.ceil(len(items) / num_workers))
            chosen = set(itertools.islice(items, count))
            if (
                num_workers > 1
            ):  # take the calls on this worker's kept images too, or another would encode them
                chosen.update(worker.holds)
            return [job for job in candidates if (job.image or job) in chosen][: self.most_per_rpc]
        budget = min(max(_PACK_S[0], (now - first.queued_at) / 2), _PACK_S[1])
        batch, budget = [first], budget - self._cold(first, unknown=math.inf)
        for job in candidates[1 : min(self.most_per_rpc, math.ceil(len(candidates) / num_workers))]:
            budget -= self._cold(job, unknown=math.inf)
            if budget < 0:
                break
            batch.append(job)
        return batch

    def shrink(self, failed: int) -> None:
        """Memory ran out with this many calls in a batch: send at most half as many from now on."""
        self.most_per_rpc = max(1, min(self.most_per_rpc, failed // 2))
        self.batch_limit = max(1, self.batch_limit // 2)
