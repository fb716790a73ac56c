"""One revision of a tool in its pool: its queue, cache, replicas and sessions, and what befalls each call."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from toolshed._util.event_loop import spawn
from toolshed.runtime.config import ToolConfig
from toolshed.runtime.pool.events import Feed
from toolshed.runtime.pool.mailbox import Mailbox
from toolshed.runtime.pool.replicas import Replica, Replicas
from toolshed.runtime.pool.result_cache import ResultCache
from toolshed.runtime.pool.scheduler import Job, Scheduler
from toolshed.runtime.pool.sessions import Sessions, lost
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


class Revision:
    """A tool as loaded from one state of its code, weights and arguments.

    `changed` is called when a replica has loaded or failed to, and `made_room` when the queue has shrunk.
    """

    def __init__(
        self,
        source: ToolSource,
        config: ToolConfig,
        slots: list[dict[str, Any]],
        *,
        stats: PoolStats,
        feed: Feed,
        changed: Callable[[], None],
        made_room: Callable[[], None],
    ) -> None:
        self.source = source
        self.config = config
        self.replicas = Replicas(source, config, slots, feed, self._replicas_changed, self._replica_lost)
        self.queue = Scheduler()
        self.cache = ResultCache(config.cache_mb * 2**20)
        self.sessions = Sessions(source.name, config.sessions, self._finish)
        self.loaded: Loaded | None = None
        self.id = ""  # once it has loaded
        self._stats, self._feed = stats, feed
        self._changed, self._made_room = changed, made_room
        self._in_flight: dict[str, Job] = {}
        self._serving_since = self.last_call_at = time.monotonic()

    @property
    def queued(self) -> int:
        pinned = sum(len(replica.pinned) for replica in self.replicas.ready)
        return len(self.queue) + pinned + self.sessions.queued

    @property
    def busy(self) -> int:
        return sum(bool(replica.running) for replica in self.replicas.ready)

    def admit(self, mailbox: Mailbox, call: Call, now: float) -> None:
        """Answer a call from the cache, merge it with an equal one, or queue it."""
        self.last_call_at = now
        if call.key and (answer := self.cache.get(call.key, call.lost_ref)):
            status, body, blobs = answer.status, answer.body, answer.blobs
            self._reply(mailbox, Reply(call.id, status, body, blobs, source="cache", revision=self.id))
            return
        job = self._in_flight.get(call.key)
        if call.episode:
            job = Job(call.method, None, call, call.priority, None, now)
        elif job is None:
            if len(self.queue.queues[call.priority]) >= self.config.max_queue:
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
        ready = self.replicas.ready
        self.sessions.place(ready)
        for replica in ready:
            if not replica.running and (jobs := self._next_jobs(replica, ready)):
                running = replica.transport.run([job.call for job in jobs])
                self._feed.run_began(replica.slot, jobs[0].method, len(jobs))
                spawn(self._await_run(replica, jobs, running, time.monotonic()))
                self._made_room()

    def maintain(self, now: float, elapsed: float) -> None:
        self._expire(now)
        self.sessions.maintain(now, elapsed)
        self._limit_memory(now)
        waits = [now - job.queued_at for job in self.queue]
        waits += [now - replica.pinned[0].queued_at for replica in self.replicas.ready if replica.pinned]
        self.replicas.maintain(now, max(waits, default=self.sessions.longest_wait(now)))
        self.dispatch()

    def _replicas_changed(self) -> None:
        if self.loaded is None and self.replicas.first is not None:
            self.loaded = self.replicas.first
            self.id = self.loaded.revision
            self.queue.batch_limit = self.config.max_batch_size or self.loaded.spec.max_batch_size
            self.queue.keeps = self.loaded.spec.keeps if self.config.affinity else 0
            if self.loaded.spec.exclusive:
                methods = self.loaded.spec.methods
                self.queue.one_at_a_time = {name for name in methods if methods[name].side_effects}
        self._changed()
        self.dispatch()

    def _replica_lost(self, replica: Replica, cause: str) -> None:
        self.sessions.replica_lost(replica, cause)
        replica.pinned.clear()

    def _next_jobs(self, replica: Replica, ready: list[Replica]) -> list[Job]:
        """The oldest call that only this replica can run, unless an older one waits in the common queue."""
        pinned = replica.pinned
        while pinned and not pinned[0].waiters and pinned[0].method != CLOSE_SESSION:
            self._in_flight.pop(pinned.popleft().key or "", None)  # it was cancelled
        if not pinned:
            return self.queue.assign(replica, ready, time.monotonic()) if len(self.queue) else []
        job, other = pinned[0], next(iter(self.queue), None)
        is_later = other is not None and (other.priority, other.queued_at) < (job.priority, job.queued_at)
        if is_later and (jobs := self.queue.assign(replica, ready, time.monotonic())):
            return jobs
        exclusive = self.queue.one_at_a_time
        if job.method in exclusive and any(j.method in exclusive for each in ready for j in each.running):
            return []
        replica.running, replica.running_since = [pinned.popleft()], time.monotonic()
        return replica.running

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
            self._serving_since = time.monotonic()
            self.replicas.replace(replica, ran.cause)
            self._recover(jobs, ran, started)
        else:
            self._feed.run_ended(replica.slot)
            self.queue.finished(replica, ran.seconds)
            if ran.usage:
                self.replicas.measured(replica, ran.usage)
            self.dispatch()  # before the replies, so that the worker does not wait for them
            self._deliver(replica, jobs, ran, started)
        self.dispatch()

    def _deliver(self, replica: Replica, jobs: list[Job], ran: RunResponse, started: float) -> None:
        self._stats.busy_s += ran.seconds
        self._stats.batches.append(len(jobs))
        for job, answer in zip(jobs, ran.answers, strict=True):
            if job.call.episode:
                self.sessions.answered(replica, job, answer)
            if answer.status == "fault":
                self._retry(job, started, answer.body.text, answer.body.side_effects)
                continue
            if job.key and answer.status in CACHEABLE:
                self.cache.put(job.key, answer)
            self._stats.runs.append(ran.seconds)
            self._finish(job, answer, started, ran.seconds, replica)

    def _recover(self, jobs: list[Job], broken: Broken, started: float) -> None:
        if jobs[0].call.episode and not self._has_side_effects(jobs[0]):
            self._fail(jobs[0], lost(broken.cause), started, acted=False)
        elif len(jobs) == 1:
            self._retry(jobs[0], started, broken.cause)
        else:
            if broken.out_of_memory:
                self.queue.shrink(len(jobs))
            for job in reversed(jobs):  # any of them may be the cause, so none counts it as a failure
                job.alone = not broken.out_of_memory
                self._requeue(job)

    def _has_side_effects(self, job: Job) -> bool:
        assert self.loaded is not None
        method = self.loaded.spec.methods.get(job.method)
        return method is not None and method.acts(in_episode=bool(job.call.episode))

    def _retry(self, job: Job, started: float, cause: str, acted: bool | None = None) -> None:
        job.failures += 1
        if acted is None:
            acted = self._has_side_effects(job)
        if acted:
            note = "It may have had an effect, so it was not repeated."
        elif job.call.episode:
            note = "It may have changed the episode's session, so it was not repeated."
        elif job.failures > self.config.max_retries:
            note = f"It was tried {job.attempts} times."
        else:
            job.alone = True
            self._requeue(job)
            return
        self._fail(job, f"{cause.rstrip('.')}. {note}", started, acted)

    def _requeue(self, job: Job) -> None:
        if job.waiters:
            self._stats.retries += 1
            job.queued_at = time.monotonic()
            self.queue.add(job, first=True)
        else:
            self._in_flight.pop(job.key or "", None)

    def _fail(self, job: Job, cause: str, started: float, acted: bool) -> None:
        text = f"{self.source.name}.{job.method} failed: {cause}"
        self._finish(job, Answer("fault", Fault(text, acted)), started)

    def _finish(
        self, job: Job, answer: Answer, started: float = 0.0, run_s: float = 0.0, by: Replica | None = None
    ) -> None:
        self._in_flight.pop(job.key or "", None)
        result = answer.status, answer.body, answer.blobs
        worker, node = (by.name, by.node) if by else ("", "")
        source: Source = "disk" if answer.from_disk else "computed"
        is_a_call = not (job.call.episode and job.method in (OPEN_SESSION, CLOSE_SESSION))
        for (mailbox, call_id), arrived in job.waiters.items():
            queue_s = max(0.0, started - arrived)
            reply = Reply(call_id, *result, queue_s, run_s, source, job.attempts, worker, node, self.id)
            self._reply(mailbox, reply, is_a_call)
            run_s, source = 0.0, "merged"

    def _reply(self, mailbox: Mailbox, reply: Reply, counts: bool = True) -> None:
        if counts and reply.status != "lost":
            self._stats.outcomes[reply.status] += 1
            self._stats.sources[reply.source] += 1
            self._stats.waits.append(reply.queue_s)
            self._stats.waited_s += reply.queue_s
        mailbox.post(reply)

    def _limit_memory(self, now: float) -> None:
        limit = self.config.sessions.memory_gb
        for replica in self.replicas.ready:
            if replica.usage.memory_bytes <= limit * 2**30 or replica.stale_usages:
                continue
            if replica.sessions:
                replica.stale_usages = 2  # the next measurement may be from before the session has closed
                self.sessions.evict(replica.usage.largest_session, now)
            elif not replica.running:
                self.replicas.replace(replica, f"its closed sessions left over {limit:g} GB in use")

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
            self._fail(job, cause, now, acted=False)
        for replica in ready:
            for job in [job for job in replica.pinned if replica.idle_since - job.queued_at > limit]:
                if job.method != CLOSE_SESSION:
                    replica.pinned.remove(job)
                    self._fail(job, cause, now, acted=False)
