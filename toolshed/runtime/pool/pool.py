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
from toolshed.runtime.pool.events import Batch, Cursor
from toolshed.runtime.pool.mailbox import Mailbox
from toolshed.runtime.pool.replicas import Ran, Replica, Replicas
from toolshed.runtime.pool.result_cache import ResultCache
from toolshed.runtime.pool.scheduler import Job, Scheduler
from toolshed.runtime.pool.stats import Exporter, PoolStats
from toolshed.runtime.pool.worker import CACHEABLE, Broken, Loaded, Recipe
from toolshed.runtime.transport.local_socket import Line
from toolshed.runtime.transport.messages import NEEDS_RAY, Answer, Call, Done, Reply
from toolshed.runtime.transport.payloads import for_afar, needs_ray
from toolshed.runtime.transport.segments import Segment

_TICK_S = 0.1
_TICKS_PER_EXPORT = 20


class Pool:
    def __init__(self, toolkit: str, recipe: Recipe, config: ToolConfig, slots: list[dict[str, Any]]) -> None:
        self._name = recipe.name
        self._config = config
        self._replicas = Replicas(recipe, config, slots, self._replicas_changed)
        self._queue = Scheduler()
        self._cache = ResultCache(config.cache_mb * 2**20)
        self._stats = PoolStats()
        self._exporter = Exporter(toolkit, recipe.name)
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

    async def exchange(
        self, session: str, known: bool, calls: list[Call], let_go: list[int], wants_room: bool, near: bool
    ) -> tuple[list[Reply], list[int]] | None:
        """Take a client's calls, and return its replies as soon as there is one, with the queues' room.

        None means that the client's earlier calls, which it has `known` to be here, are gone. A client that
        is `near` takes segments.
        """
        self._start()
        if session not in self._mailboxes:
            if known:
                return None
            self._mailboxes[session] = Mailbox()
        mailbox = self._mailboxes[session]
        now = time.monotonic()
        for call in calls:
            self._admit(mailbox, call, now, near)
        for call_id in let_go:
            mailbox.lent.pop(call_id, None)
            self._cancel(mailbox, call_id)
        mailbox.wants_room = wants_room
        self._dispatch()
        replies = await mailbox.collect(wait=bool(mailbox.jobs) or (wants_room and 0 in self._room()))
        for index, (call_id, (status, body, blobs), info) in enumerate(replies):
            if blobs and any(type(ref) is Segment for _, ref, _ in blobs):
                if near:
                    mailbox.lent[call_id] = replies[index]
                else:
                    copies = tuple((key, for_afar(ref), size) for key, ref, size in blobs)
                    replies[index] = call_id, (status, body, copies), info
        return replies, self._room()

    async def dial(self, address: str) -> bool:
        """Take a client's exchanges on a shortcut too, if it is on this machine."""
        if line := Line.dial(address):
            spawn(line.answer_all(self._exchange_on_shortcut))
        return line is not None

    async def _exchange_on_shortcut(self, session: str, *message: Any) -> Any:
        answered = await self.exchange(session, *message)
        if answered is None or not needs_ray(ref for _, answer, _ in answered[0] for _, ref, _ in answer[2]):
            return answered
        for reply in answered[0]:
            self._mailboxes[session].post(reply)
        return NEEDS_RAY

    async def leave(self, session: str) -> None:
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

    async def events(self, cursor: Cursor) -> Batch:
        return self._replicas.feed.read(cursor, await self.status())

    async def worker_stats(self) -> list[bytes]:
        ordered = sorted(self._replicas.ready, key=lambda replica: replica.slot)
        found = await asyncio.gather(*(each.line.ask("stats") for each in ordered), return_exceptions=True)
        return [stats for stats in found if isinstance(stats, bytes)]

    def _start(self) -> None:
        if not self._started:
            self._started = True
            self._replicas.top_up()
            spawn(self._tend())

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

    def _admit(self, mailbox: Mailbox, call: Call, now: float, near: bool) -> None:
        call_id, method, key, arguments, priority, image, lost_ref = call
        self._last_call_at = now
        if key and (answer := self._cache.get(key, lost_ref)):
            self._reply(mailbox, call_id, answer, (0.0, 0.0, "cache", 0))
            return
        job = self._in_flight.get(key)
        if job is None:
            if len(self._queue.queues[priority]) >= self._config.max_queue:
                mailbox.post((call_id, ("refused", None, ()), ()))
                return
            image = image if self._config.affinity else None
            job = Job(method, key or None, arguments, priority, image, now, near=near)
            self._queue.add(job)
            if key and self._config.merge:
                self._in_flight[key] = job
        elif priority < job.priority and self._queue.remove(job):
            job.priority = priority
            self._queue.add(job)
        job.waiters.append((mailbox, call_id, now))
        mailbox.jobs[call_id] = job

    def _cancel(self, mailbox: Mailbox, call_id: int) -> None:
        if job := mailbox.jobs.pop(call_id, None):
            job.waiters = [waiter for waiter in job.waiters if waiter[:2] != (mailbox, call_id)]
            if not job.waiters and self._queue.remove(job):
                self._in_flight.pop(job.key or "", None)

    def _dispatch(self) -> None:
        ready = self._replicas.ready
        for replica in ready:
            if not len(self._queue):
                break
            if not replica.running and (jobs := self._queue.assign(replica, ready, time.monotonic())):
                running = self._replicas.run(replica, jobs, min(len(jobs), self._queue.batch_limit))
                spawn(self._await_run(replica, jobs, running, time.monotonic()))
                for mailbox in self._mailboxes.values():
                    if mailbox.wants_room:
                        mailbox.wake()

    async def _await_run(
        self, replica: Replica, jobs: list[Job], running: Awaitable[Ran], started: float
    ) -> None:
        ran = await running
        replica.idle_since = self._last_call_at = time.monotonic()
        for job in jobs:
            job.attempts += 1
        if isinstance(ran, Broken):
            self._queue.finished(replica, None)
            self._serving_since = time.monotonic()
            self._replicas.replace(replica, ran.cause)
            self._recover(jobs, ran, started)
        else:
            self._queue.finished(replica, ran[1])
            self._dispatch()  # before the replies, so that the worker does not wait for them
            self._deliver(replica, jobs, *ran, started)
        self._dispatch()

    def _deliver(
        self,
        replica: Replica,
        jobs: list[Job],
        results: list[Done],
        seconds: float,
        refs: list[Any],
        started: float,
    ) -> None:
        assert replica.loaded is not None
        self._stats.busy_s += seconds
        self._stats.batches.append(len(jobs))
        where = f"{self._name}/{replica.slot}", replica.loaded.node
        remaining = iter(refs)
        for job, (status, body, blobs, from_disk) in zip(jobs, results, strict=True):
            if status == "fault":
                self._retry(job, started, *body)
                continue
            answer = status, body, tuple((key, ref or next(remaining), size) for key, ref, size in blobs)
            if job.key and status in CACHEABLE:
                self._cache.put(job.key, answer)
            self._stats.runs.append(seconds)
            self._finish(job, answer, started, seconds, "disk" if from_disk else "computed", where)

    def _recover(self, jobs: list[Job], broken: Broken, started: float) -> None:
        if len(jobs) == 1:
            self._retry(jobs[0], started, broken.cause)
            return
        if broken.out_of_memory:
            self._queue.shrink(len(jobs))
        for job in reversed(jobs):  # nothing says which was at fault, so none is charged with it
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
        self._finish(job, ("fault", (text, acted), ()), started, 0.0, "computed", ())

    def _finish(
        self, job: Job, answer: Answer, started: float, seconds: float, source: str, where: tuple[str, ...]
    ) -> None:
        self._in_flight.pop(job.key or "", None)
        for mailbox, call_id, arrived in job.waiters:
            self._reply(
                mailbox, call_id, answer, (max(0.0, started - arrived), seconds, source, job.attempts, *where)
            )
            seconds, source = 0.0, "merged"

    def _reply(self, mailbox: Mailbox, call_id: int, answer: Answer, info: tuple[Any, ...]) -> None:
        if answer[0] != "lost":
            self._stats.outcomes[answer[0]] += 1
            self._stats.sources[info[2]] += 1
            self._stats.waits.append(info[0])
            self._stats.waited_s += info[0]
        mailbox.post((call_id, answer, info))

    async def _tend(self) -> None:
        for tick in itertools.count():
            await asyncio.sleep(_TICK_S)
            now = time.monotonic()
            self._expire(now)
            self._replicas.feed.tick(len(self._queue), self._stats)
            self._replicas.tend(now, max((now - job.queued_at for job in self._queue), default=0.0))
            self._dispatch()
            for session in [key for key, mailbox in self._mailboxes.items() if mailbox.is_abandoned(now)]:
                await self.leave(session)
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
