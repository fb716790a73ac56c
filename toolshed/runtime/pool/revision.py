"""One revision of a tool in its pool: its queue, cache, replicas and sessions, and the way of each call."""

from __future__ import annotations

import asyncio
import dataclasses
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from toolshed._util.event_loop import spawn
from toolshed.runtime.config import ToolConfig
from toolshed.runtime.pool.events import Feed
from toolshed.runtime.pool.health import Judge
from toolshed.runtime.pool.mailbox import Mailbox
from toolshed.runtime.pool.recovery import Recovery, Run
from toolshed.runtime.pool.replicas import Replica, Replicas
from toolshed.runtime.pool.result_cache import ResultCache
from toolshed.runtime.pool.scheduler import Job, Scheduler
from toolshed.runtime.pool.sessions import Sessions
from toolshed.runtime.pool.stats import PoolStats
from toolshed.runtime.pool.worker import CACHEABLE, ToolSource
from toolshed.runtime.transport.messages import (
    Answer,
    Broken,
    Call,
    Fault,
    Loaded,
    Reply,
    RunResponse,
    Source,
)
from toolshed.sdk.spec import CLOSE_SESSION, OPEN_SESSION


@dataclasses.dataclass(frozen=True)
class PoolPlan:
    """What a pool is to run."""

    source: ToolSource
    config: ToolConfig
    slots: list[dict[str, Any]]  # Ray's options for each replica that it may have


class Revision:
    """A tool as loaded from one state of its code, weights and arguments.

    `first` describes a worker that every other must match. `made_room` is called when the queue has shrunk.
    """

    def __init__(
        self,
        plan: PoolPlan,
        first: Loaded | None,
        stats: PoolStats,
        feed: Feed,
        made_room: Callable[[], None],
    ) -> None:
        self.plan, self.source, self.config = plan, plan.source, plan.config
        self.stats, self._feed, self._made_room = stats, feed, made_room
        self.replicas = Replicas(
            plan.source, plan.config, plan.slots, feed, self._replicas_changed, self._replica_lost
        )
        self.replicas.first = first
        self.queue = Scheduler()
        self.cache = ResultCache(plan.config.cache_mb * 2**20)
        self.sessions = Sessions(plan.source.name, plan.config.sessions, self.finish)
        self.judge = Judge()
        self.loaded: Loaded | None = None
        self.id = ""  # once it has loaded
        self.is_retiring = False
        self.is_closed = False  # to all calls, also those of its own episodes
        self._closes_at = math.inf
        self._recovery = Recovery(self)
        self._changed = asyncio.Event()
        self._in_flight: dict[str, Job] = {}
        self._serving_since = self.last_call_at = time.monotonic()
        self._take_first()

    @property
    def queued(self) -> int:
        pinned = sum(len(replica.pinned) for replica in self.replicas.ready)
        return len(self.queue) + pinned + self.sessions.queued + len(self._recovery.unchecked)

    @property
    def busy(self) -> int:
        return sum(bool(replica.running) for replica in self.replicas.ready)

    async def await_loading(self, every_replica: bool) -> Loaded | Broken:
        """Wait for the tool to load. With `every_replica`, wait for all and give up on the first failure."""
        replicas = self.replicas
        replicas.top_up()
        while len(replicas.ready) < self.config.num_actors if every_replica else self.loaded is None:
            if replicas.load_error if every_replica else replicas.is_down:
                return Broken(replicas.load_error)
            self._changed.clear()
            await self._changed.wait()
        assert self.loaded is not None
        return self.loaded

    def reconfigure(self, config: ToolConfig, slots: list[dict[str, Any]]) -> None:
        """Take settings that need no new worker, and another number of replicas."""
        if config.cache_mb != self.config.cache_mb:
            self.cache = ResultCache(config.cache_mb * 2**20)
        self.plan, self.config = PoolPlan(self.source, config, slots), config
        self.sessions.config = config.sessions
        self.replicas.reconfigure(config, slots)
        self._configure_queue()

    def retire(self, drain_s: float) -> None:
        """From now on it serves only the episodes that began with it, for `drain_s` seconds at most."""
        self.is_retiring, self.last_call_at = True, time.monotonic()
        self._closes_at = self.last_call_at + drain_s

    def admit(self, mailbox: Mailbox, call: Call, now: float) -> None:
        """Answer a call from the cache, merge it with an equal one, or queue it."""
        self.last_call_at = now
        if call.key and (answer := self.cache.get(call.key, call.lost_ref)):
            status, body, blobs = answer.status, answer.body, answer.blobs
            self.reply(mailbox, Reply(call.id, status, body, blobs, source="cache", revision=self.id))
            return
        job = self._in_flight.get(call.key)
        if call.episode:
            job = Job(call.method, None, call, call.priority, None, now)
        elif job is None:
            # A client is told of the room in the newest revision alone, and would resend without a pause.
            if len(self.queue.queues[call.priority]) >= self.config.max_queue and not self.is_retiring:
                mailbox.post(Reply(call.id, "refused"))
                return
            image = call.image if self.config.affinity else None
            job = Job(call.method, call.key or None, call, call.priority, image, now)
            self.queue.add(job)
            if call.key and self.config.merge:
                self._in_flight[call.key] = job
        elif call.priority < job.priority and self.queue.remove(job):
            job.priority = call.priority
            self.queue.add(job)
        job.waiters[mailbox, call.id] = now
        mailbox.jobs[call.id] = job
        if call.episode:
            self.sessions.submit(job)

    def withdraw(self, job: Job) -> None:
        """Nobody waits for this job any more."""
        if self.queue.remove(job):
            self._in_flight.pop(job.key or "", None)

    def dispatch(self) -> None:
        """Give work to each idle replica."""
        self.sessions.place(self.replicas.ready)
        for replica in self.replicas.ready:
            if replica.running:
                continue
            if replica.health.condemned:
                self.replicas.replace(replica, replica.health.condemned)
            elif jobs := self._next_pinned(replica) or self._next_queued(replica):
                running = replica.transport.run([job.call for job in jobs])
                self._feed.run_began(replica.slot, jobs[0].method, len(jobs))
                spawn(self._await_run(replica, jobs, running, time.monotonic()))
                self._made_room()

    def maintain(self, now: float, elapsed: float) -> None:
        self.is_closed |= now > self._closes_at
        self._expire(now)
        self._recovery.maintain()
        self.sessions.maintain(now, math.inf if self.is_closed else elapsed)
        for replica in self.replicas.ready:
            self.sessions.limit_memory(replica, now)
        waits = [now - job.queued_at for job in self.queue]
        waits += [now - replica.pinned[0].queued_at for replica in self.replicas.ready if replica.pinned]
        self.replicas.maintain(now, max([self.sessions.longest_wait(now), *waits]))
        self.dispatch()

    def fail(self, job: Job, cause: str, acted: bool, run: Run | None = None) -> None:
        self.finish(
            job, Answer("fault", Fault(f"{self.source.name}.{job.method} failed: {cause}", acted)), run
        )

    def finish(self, job: Job, answer: Answer, run: Run | None = None) -> None:
        self._in_flight.pop(job.key or "", None)
        result = answer.status, answer.body, answer.blobs
        worker, node = (run.replica.name, run.replica.node) if run else ("", "")
        started, run_s, kept_s = (
            (run.started, run.seconds, run.kept_s) if run else (time.monotonic(), 0.0, 0.0)
        )
        source: Source = "disk" if answer.from_disk else "computed"
        is_a_call = not (job.call.episode and job.method in (OPEN_SESSION, CLOSE_SESSION))
        for (mailbox, call_id), arrived in job.waiters.items():
            queue_s = max(0.0, started - arrived)
            reply = Reply(
                call_id, *result, queue_s, run_s, source, job.attempts, worker, node, self.id, kept_s
            )
            self.reply(mailbox, reply, is_a_call)
            run_s, kept_s, source = 0.0, 0.0, "merged"

    def reply(self, mailbox: Mailbox, reply: Reply, counts: bool = True) -> None:
        if counts and reply.status != "lost":
            self.stats.outcomes[reply.status] += 1
            self.stats.sources[reply.source] += 1
            self.stats.waits.append(reply.queue_s)
            self.stats.waited_s += reply.queue_s
        mailbox.post(reply)

    def _take_first(self) -> None:
        if self.loaded is None and self.replicas.first is not None:
            self.loaded, self.id = self.replicas.first, self.replicas.first.revision
            self._configure_queue()

    def _configure_queue(self) -> None:
        if self.loaded is not None:
            spec = self.loaded.spec
            self.queue.batch_limit = self.config.max_batch_size or spec.max_batch_size
            self.queue.keeps = spec.keeps if self.config.affinity else 0
            if spec.exclusive:
                self.queue.one_at_a_time = {name for name, each in spec.methods.items() if each.acts(False)}

    def _replicas_changed(self) -> None:
        self._take_first()
        self._changed.set()
        self.dispatch()

    def _replica_lost(self, replica: Replica, cause: str) -> None:
        self.stats.restarts += 1
        self.stats.suspect_errors += replica.health.suspect_errors(time.monotonic())
        self._serving_since = time.monotonic()
        self.sessions.replica_lost(replica, cause)
        while replica.pinned:
            if not (job := replica.pinned.pop()).call.episode:
                self.queue.add(job, first=True)

    def _next_pinned(self, replica: Replica) -> list[Job]:
        """The next call that only this replica can run. A session's lets an older, common one go first."""
        pinned = replica.pinned
        while pinned and not pinned[0].waiters and pinned[0].method != CLOSE_SESSION:
            self._in_flight.pop(pinned.popleft().key or "", None)  # it was cancelled
        if not pinned:
            return []
        job, other = pinned[0], next(iter(self.queue), None)
        is_later = other is not None and (other.priority, other.queued_at) < (job.priority, job.queued_at)
        if is_later and job.call.episode and (jobs := self._next_queued(replica)):
            return jobs
        exclusive = self.queue.one_at_a_time
        running = (each.method for other in self.replicas.ready for each in other.running)
        if job.method in exclusive and self._acts(job) and not exclusive.isdisjoint(running):
            return []
        replica.running, replica.running_since = [pinned.popleft()], time.monotonic()
        return replica.running

    def _acts(self, job: Job) -> bool:
        return self.loaded is not None and self.loaded.spec.methods[job.method].acts(bool(job.call.episode))

    def _next_queued(self, replica: Replica) -> list[Job]:
        if not len(self.queue):
            return []
        ready = self.replicas.ready
        if self._stands_back(replica) and not all(map(self._stands_back, ready)):
            replica.holds.clear()  # or calls on its images would wait for it
            return []
        return self.queue.assign(replica, ready, time.monotonic())

    def _stands_back(self, replica: Replica) -> bool:
        return replica.is_leaving or self.judge.rests(replica.health)

    async def _await_run(
        self, replica: Replica, jobs: list[Job], running: Awaitable[RunResponse | Broken], started: float
    ) -> None:
        limit = self.config.timeout
        try:
            async with asyncio.timeout(limit * min(len(jobs), self.queue.batch_limit)):
                ran = await running
        except TimeoutError:
            ran = Broken(f"it ran past the time-out of {limit:g} s and was stopped")
        replica.idle_since = self.last_call_at = time.monotonic()
        for job in jobs:
            job.attempts += 1
        if isinstance(ran, Broken):
            self.queue.finished(replica, None)
            self.replicas.replace(replica, ran.cause)
            self._recovery.after_breakdown(jobs, ran, Run(replica, started))
        else:
            self._feed.run_ended(replica.slot)
            self.queue.finished(replica, ran.seconds)
            if ran.usage:
                self.replicas.measured(replica, ran.usage)
            if ran.answers[-1].status in CACHEABLE:  # after a failure, the replica is judged first
                self.dispatch()  # before the replies, so that the worker does not wait for them
            self._deliver(jobs, ran.answers, Run(replica, started, ran.seconds, ran.kept_s))
        self.dispatch()

    def _deliver(self, jobs: list[Job], answers: list[Answer], run: Run) -> None:
        self.stats.busy_s += run.seconds
        self.stats.batches.append(len(jobs))
        for job, answer in zip(jobs, answers, strict=True):
            if job.call.episode:
                self.sessions.answered(run.replica, job, answer)
            if answer.status == "fault":
                self._recovery.after_fault(job, answer, run)
                continue
            self.stats.runs.append(run.seconds)
            if answer.status == "tool_error":
                self._recovery.after_error(job, answer, run)
                continue
            if answer.status in CACHEABLE:
                if not answer.from_disk:
                    self.judge.succeeded(run.replica.health, job.method)
                if job.attempts > 1:
                    self._recovery.after_success(job, run.replica)
                if job.key:
                    self.cache.put(job.key, answer)
            self.finish(job, answer, run)

    def _expire(self, now: float) -> None:
        """Fail the calls that have queued too long. Time with no worker up does not count."""
        limit, ready = self.config.timeout, self.replicas.ready
        if not ready:
            self._serving_since = now
        if self.replicas.is_down:
            jobs, cause = list(self.queue), f"the tool no longer loads.\n{self.replicas.load_error}"
            self.sessions.refuse_waiting(cause)
        else:
            # Only a finished run ages the queue: calls that wait behind a hung one must not fail with it.
            latest = max((replica.idle_since for replica in ready), default=now)
            jobs = [job for job in self.queue if latest - max(job.queued_at, self._serving_since) > limit]
            cause = f"it queued for over {limit:g} s. Raise the tool's timeout or num_actors."
        for job in jobs:
            self.queue.remove(job)
            self.fail(job, cause, acted=False)
        for replica in ready:
            for job in [job for job in replica.pinned if replica.idle_since - job.queued_at > limit]:
                if job.method != CLOSE_SESSION:
                    replica.pinned.remove(job)
                    self.fail(job, cause, acted=False)
