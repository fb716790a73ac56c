"""The Ray actor that serves one tool: it queues, merges, caches and retries calls, and owns the results."""

from __future__ import annotations

import asyncio
import itertools
import os
import time
from collections.abc import Awaitable
from typing import Any

from toolshed._util.event_loop import spawn
from toolshed.runtime.config import ToolConfig
from toolshed.runtime.pool.events import Cursor, Report
from toolshed.runtime.pool.mailbox import Mailbox
from toolshed.runtime.pool.replicas import Replica, Replicas
from toolshed.runtime.pool.result_cache import ResultCache
from toolshed.runtime.pool.scheduler import Job, Scheduler
from toolshed.runtime.pool.stats import Exporter, PoolStats
from toolshed.runtime.pool.worker import CACHEABLE, ToolSource
from toolshed.runtime.transport.messages import (
    Answer,
    Broken,
    Call,
    ExchangeRequest,
    ExchangeResponse,
    Fault,
    Loaded,
    Reply,
    RunResponse,
    Source,
)
from toolshed.runtime.transport.to_pool import PoolEndpoint

_TICK_S = 0.1
_TICKS_PER_EXPORT = 20


class Pool(PoolEndpoint):
    def __init__(
        self, toolkit: str, source: ToolSource, config: ToolConfig, slots: list[dict[str, Any]]
    ) -> None:
        super().__init__()
        self._name = source.name
        self._config = config
        self._replicas = Replicas(source, config, slots, self._replicas_changed)
        self._queue = Scheduler()
        self._cache = ResultCache(config.cache_mb * 2**20)
        self._stats = PoolStats()
        self._exporter = Exporter(toolkit, source.name)
        self._mailboxes: dict[str, Mailbox] = {}
        self._in_flight: dict[str, Job] = {}
        self._loaded: Loaded | None = None
        self._changed = asyncio.Event()
        self._started = False
        self._serving_since = self._last_call_at = time.monotonic()

    async def describe(self, every_replica: bool = False) -> Loaded | Broken:
        """Wait for the tool to load. At start-up, wait for all replicas and give up on the first failure."""
        self._start()
        replicas = self._replicas
        while len(replicas.ready) < self._config.num_actors if every_replica else self._loaded is None:
            if replicas.load_error if every_replica else replicas.is_down:
                return Broken(replicas.load_error)
            self._changed.clear()
            await self._changed.wait()
        assert self._loaded is not None
        return self._loaded

    async def exchange(self, request: ExchangeRequest) -> ExchangeResponse | None:
        """Take a client's calls, and return its replies as soon as there is one.

        None means that the session which the client resumes is gone, and its calls with it.
        """
        self._start()
        if request.session not in self._mailboxes:
            if request.resumes:
                return None
            self._mailboxes[request.session] = Mailbox()
        mailbox = self._mailboxes[request.session]
        now = time.monotonic()
        for call in request.calls:
            self._admit(mailbox, call, now)
        for call_id in request.cancelled:
            self._cancel(mailbox, call_id)
        mailbox.wants_room = request.wants_room
        self._dispatch()
        replies = await mailbox.collect(wait=bool(mailbox.jobs) or (request.wants_room and 0 in self._room()))
        return ExchangeResponse(replies, self._room())

    async def end_session(self, session: str) -> None:
        """Drop what a client has asked for and not yet got."""
        if mailbox := self._mailboxes.pop(session, None):
            for call_id in list(mailbox.jobs):
                self._cancel(mailbox, call_id)
            mailbox.wake()

    async def status(self) -> dict[str, Any]:
        self._start()
        replicas = self._replicas
        busy = sum(bool(replica.running) for replica in replicas.ready)
        return self._stats.summary() | {
            "total_actors": len(replicas.all),
            "available_actors": len(replicas.ready) - busy,
            "busy_actors": busy,
            "initialized": self._loaded is not None,
            "queued": len(self._queue),
            "cache_bytes": self._cache.bytes,
            "restarts": replicas.restarts,
            "idle_s": 0.0 if busy or len(self._queue) else time.monotonic() - self._last_call_at,
            "pid": os.getpid(),
            "replicas": [
                {
                    "state": replica.state,
                    "pid": replica.loaded and replica.loaded.pid,
                    "node": replica.loaded and replica.loaded.node,
                }
                for _, replica in sorted(replicas.all.items())
            ],
        }

    async def events(self, cursor: Cursor) -> Report:
        return self._replicas.feed.read(cursor, await self.status())

    async def worker_stats(self) -> list[bytes]:
        ordered = sorted(self._replicas.ready, key=lambda replica: replica.slot)
        found = await asyncio.gather(
            *(each.transport.call("stats") for each in ordered), return_exceptions=True
        )
        return [stats for stats in found if isinstance(stats, bytes)]

    def _start(self) -> None:
        if not self._started:
            self._started = True
            self._replicas.top_up()
            spawn(self._maintain())

    def _replicas_changed(self) -> None:
        if self._loaded is None and self._replicas.first is not None:
            self._loaded = self._replicas.first
            self._queue.batch_limit = self._config.max_batch_size or self._loaded.spec.max_batch_size
            self._queue.keeps = self._loaded.spec.keeps if self._config.affinity else 0
            if self._loaded.spec.exclusive:
                methods = self._loaded.spec.methods
                self._queue.one_at_a_time = {name for name in methods if methods[name].side_effects}
        self._changed.set()
        self._dispatch()

    def _room(self) -> list[int]:
        return [max(0, self._config.max_queue - len(queue)) for queue in self._queue.queues]

    def _admit(self, mailbox: Mailbox, call: Call, now: float) -> None:
        """Answer a call from the cache, merge it with an equal one, or queue it."""
        self._last_call_at = now
        if call.key and (answer := self._cache.get(call.key, call.lost_ref)):
            self._reply(mailbox, Reply(call.id, answer.status, answer.body, answer.blobs, source="cache"))
            return
        job = self._in_flight.get(call.key)
        if job is None:
            if len(self._queue.queues[call.priority]) >= self._config.max_queue:
                mailbox.post(Reply(call.id, "refused"))
                return
            image = call.image if self._config.affinity else None
            job = Job(call.method, call.key or None, call, call.priority, image, now)
            self._queue.add(job)
            if call.key and self._config.merge:
                self._in_flight[call.key] = job
        elif call.priority < job.priority and self._queue.remove(job):
            job.priority = call.priority
            self._queue.add(job)
        job.waiters[mailbox, call.id] = now
        mailbox.jobs[call.id] = job

    def _cancel(self, mailbox: Mailbox, call_id: int) -> None:
        if job := mailbox.jobs.pop(call_id, None):
            del job.waiters[mailbox, call_id]
            if not job.waiters and self._queue.remove(job):
                self._in_flight.pop(job.key or "", None)

    def _dispatch(self) -> None:
        ready = self._replicas.ready
        for replica in ready:
            if not len(self._queue):
                break
            if not replica.running and (jobs := self._queue.assign(replica, ready, time.monotonic())):
                running = replica.transport.run([job.call for job in jobs])
                self._replicas.feed.run_began(replica.slot, jobs[0].method, len(jobs))
                spawn(self._await_run(replica, jobs, running, time.monotonic()))
                for mailbox in self._mailboxes.values():
                    if mailbox.wants_room:
                        mailbox.wake()

    async def _await_run(
        self, replica: Replica, jobs: list[Job], running: Awaitable[RunResponse | Broken], started: float
    ) -> None:
        limit = self._config.timeout
        try:
            async with asyncio.timeout(limit * min(len(jobs), self._queue.batch_limit)):
                ran = await running
        except TimeoutError:
            ran = Broken(f"it ran past the time-out of {limit:g} s and was stopped")
        replica.idle_since = self._last_call_at = time.monotonic()
        for job in jobs:
            job.attempts += 1
        if isinstance(ran, Broken):
            self._queue.finished(replica, None)
            self._serving_since = time.monotonic()
            self._replicas.replace(replica, ran.cause)
            self._recover(jobs, ran, started)
        else:
            self._replicas.feed.run_ended(replica.slot)
            self._queue.finished(replica, ran.seconds)
            self._dispatch()  # before the replies, so that the worker does not wait for them
            self._deliver(replica, jobs, ran, started)
        self._dispatch()

    def _deliver(self, replica: Replica, jobs: list[Job], ran: RunResponse, started: float) -> None:
        assert replica.loaded is not None
        self._stats.busy_s += ran.seconds
        self._stats.batches.append(len(jobs))
        worker = f"{self._name}/{replica.slot}"
        for job, answer in zip(jobs, ran.answers, strict=True):
            if answer.status == "fault":
                self._retry(job, started, answer.body.text, answer.body.side_effects)
                continue
            if job.key and answer.status in CACHEABLE:
                self._cache.put(job.key, answer)
            self._stats.runs.append(ran.seconds)
            self._finish(job, answer, started, ran.seconds, worker, replica.loaded.node)

    def _recover(self, jobs: list[Job], broken: Broken, started: float) -> None:
        if len(jobs) == 1:
            self._retry(jobs[0], started, broken.cause)
            return
        if broken.out_of_memory:
            self._queue.shrink(len(jobs))
        for job in reversed(jobs):  # any of them may be the cause, so none counts it as a failure
            job.alone = not broken.out_of_memory
            self._requeue(job)

    def _retry(self, job: Job, started: float, cause: str, acted: bool | None = None) -> None:
        assert self._loaded is not None
        job.failures += 1
        if acted is None:
            acted = self._loaded.spec.methods[job.method].side_effects
        if acted:
            note = "It may have had an effect, so it was not repeated."
        elif job.failures > self._config.max_retries:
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
            self._queue.add(job, first=True)
        else:
            self._in_flight.pop(job.key or "", None)

    def _fail(self, job: Job, cause: str, started: float, acted: bool) -> None:
        text = f"{self._name}.{job.method} failed: {cause}"
        self._finish(job, Answer("fault", Fault(text, acted)), started)

    def _finish(
        self, job: Job, answer: Answer, started: float, run_s: float = 0.0, worker: str = "", node: str = ""
    ) -> None:
        self._in_flight.pop(job.key or "", None)
        status, body, blobs, from_disk = answer
        source: Source = "disk" if from_disk else "computed"
        for (mailbox, call_id), arrived in job.waiters.items():
            queue_s = max(0.0, started - arrived)
            reply = Reply(call_id, status, body, blobs, queue_s, run_s, source, job.attempts, worker, node)
            self._reply(mailbox, reply)
            run_s, source = 0.0, "merged"

    def _reply(self, mailbox: Mailbox, reply: Reply) -> None:
        if reply.status != "lost":
            self._stats.outcomes[reply.status] += 1
            self._stats.sources[reply.source] += 1
            self._stats.waits.append(reply.queue_s)
            self._stats.waited_s += reply.queue_s
        mailbox.post(reply)

    async def _maintain(self) -> None:
        for tick in itertools.count():
            await asyncio.sleep(_TICK_S)
            now = time.monotonic()
            self._expire(now)
            self._replicas.feed.tick(len(self._queue), self._stats)
            self._replicas.maintain(now, max((now - job.queued_at for job in self._queue), default=0.0))
            self._dispatch()
            for session in [key for key, mailbox in self._mailboxes.items() if mailbox.is_abandoned(now)]:
                await self.end_session(session)
            if tick % _TICKS_PER_EXPORT == 0:
                self._exporter.publish(await self.status())

    def _expire(self, now: float) -> None:
        """Fail the calls that have queued too long. Time with no worker up does not count."""
        limit = self._config.timeout
        if not self._replicas.ready:
            self._serving_since = now
        if self._replicas.is_down:
            jobs, cause = list(self._queue), f"the tool no longer loads.\n{self._replicas.load_error}"
        else:
            # Only a finished run ages the queue: calls that wait behind a hung one must not fail with it.
            latest = (
                max(replica.idle_since for replica in self._replicas.ready) if self._replicas.ready else now
            )
            jobs = [job for job in self._queue if latest - max(job.queued_at, self._serving_since) > limit]
            cause = f"it queued for over {limit:g} s. Raise the tool's timeout or num_actors."
        for job in jobs:
            self._queue.remove(job)
            self._fail(job, cause, now, acted=False)
