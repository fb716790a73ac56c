"""The Ray actor that serves one tool. It takes clients' calls, and owns the results."""

from __future__ import annotations

import asyncio
import functools
import itertools
import os
import time
from typing import Any

import ray

from toolshed._util.event_loop import spawn
from toolshed.runtime.cluster import ray_internals
from toolshed.runtime.cluster.raylet import exit_with_raylet
from toolshed.runtime.config import ToolConfig
from toolshed.runtime.pool.events import Cursor, Feed, Report
from toolshed.runtime.pool.mailbox import Mailbox
from toolshed.runtime.pool.revision import PoolPlan, Revision
from toolshed.runtime.pool.revisions import Revisions
from toolshed.runtime.pool.stats import Exporter, PoolStats
from toolshed.runtime.transport.base import TransportError
from toolshed.runtime.transport.messages import Broken, ExchangeRequest, ExchangeResponse, Heartbeat, Loaded
from toolshed.runtime.transport.to_pool import PoolEndpoint

_TICK_S = 0.1
_TICKS_PER_EXPORT = 20
_DESCRIBE_S = 5.0
_LONGEST_TICK_S = 1.0  # if the pool itself was paused for longer, its clients were not silent for that long


class Pool(PoolEndpoint):
    """Ray restarts it with its first arguments, so it saves what has changed since, under `state_key`."""

    def __init__(self, toolkit: str, state_key: str, plan: PoolPlan, listing_id: str) -> None:
        super().__init__()
        exit_with_raylet()
        self._stats = PoolStats()
        self._feed = Feed()
        self._exporter = Exporter(toolkit, plan.source.name)
        self._mailboxes: dict[str, Mailbox] = {}
        self._started = False
        self._state_key = state_key
        self._listing_id: str = ray_internals.recall(f"{state_key}/listing") or listing_id
        self._saved: Loaded | None
        updated, self._saved = ray_internals.recall(f"{state_key}/revision") or (None, None)
        self._first_plan = plan
        make = functools.partial(Revision, stats=self._stats, feed=self._feed, made_room=self._made_room)
        self._revisions = Revisions(updated or plan, self._saved, make)

    async def describe(self, every_replica: bool = False) -> Loaded | Broken:
        """Wait for the tool to load. At start-up, wait for all replicas and give up on the first failure."""
        self._start()
        loaded = await self._revisions.current.await_loading(every_replica)
        if self._saved is None:
            self._save()
        return loaded

    async def describe_soon(self) -> Loaded | Broken | None:
        """`describe`, or None while the tool still loads. A frozen pool says neither."""
        try:
            return await asyncio.wait_for(self.describe(), _DESCRIBE_S)
        except TimeoutError:
            return None

    async def exchange(self, request: ExchangeRequest) -> ExchangeResponse | None:
        """Take a client's calls, and return its replies as soon as there is one.

        None means that the mailbox which the client resumes is gone, and its calls with it.
        """
        self._start()
        if request.mailbox not in self._mailboxes:
            if request.resumes:
                return None
            self._mailboxes[request.mailbox] = Mailbox()
        mailbox = self._mailboxes[request.mailbox]
        now = time.monotonic()
        for call in request.calls:
            self._revisions.route(mailbox, call, now)
        for call_id in request.cancelled:
            self._cancel(mailbox, call_id)
        mailbox.wants_room = request.wants_room
        for revision in self._revisions.all:
            revision.dispatch()
        replies = await mailbox.collect(wait=bool(mailbox.jobs) or (request.wants_room and 0 in self._room()))
        return ExchangeResponse(replies, self._room())

    async def close_mailbox(self, name: str) -> None:
        """Drop what a client has asked for and not yet got."""
        if mailbox := self._mailboxes.pop(name, None):
            for call_id in list(mailbox.jobs):
                self._cancel(mailbox, call_id)
            mailbox.wake()

    async def heartbeat(self, heartbeat: Heartbeat) -> str:
        """Note what a client still uses. The id of the toolkit's listing tells it of an update."""
        self._start()
        self._revisions.heard(heartbeat)
        return self._listing_id

    async def status(self) -> dict[str, Any]:
        self._start()
        revisions, current = self._revisions.all, self._revisions.current
        replicas = [each for revision in revisions for each in revision.replicas.all.values()]
        states = [replica.state for replica in replicas]
        queued, sessions = self._revisions.queued, sum(len(replica.sessions) for replica in replicas)
        is_idle = not (queued or sessions or "running" in states)
        return self._stats.summary() | {
            "state": "ready"
            if current.replicas.ready
            else "down"
            if current.replicas.is_down
            else "starting",
            "total_actors": len(replicas),
            "available_actors": states.count("available"),
            "busy_actors": states.count("running"),
            "initialized": current.loaded is not None,
            "load_error": current.replicas.load_error
            if len(current.replicas.ready) < current.config.num_actors
            else "",
            "queued": queued,
            "sessions": sessions,
            "revisions": len(revisions),
            "listing_id": self._listing_id,
            "cache_bytes": sum(revision.cache.bytes for revision in revisions),
            "peak_gpu_memory_gb": current.replicas.gpu_peak_bytes / 2**30 or None,
            "idle_s": time.monotonic() - max(each.last_call_at for each in revisions) if is_idle else 0.0,
            "pid": os.getpid(),
            "replicas": [replica.status() for replica in sorted(replicas, key=lambda each: each.slot)],
        }

    async def events(self, cursor: Cursor) -> Report:
        return self._feed.read(cursor, await self.status())

    async def worker_stats(self) -> list[bytes]:
        ordered = sorted(self._revisions.current.replicas.ready, key=lambda replica: replica.slot)
        found = await asyncio.gather(
            *(each.transport.call("stats") for each in ordered), return_exceptions=True
        )
        return [stats for stats in found if isinstance(stats, bytes)]

    async def is_outdated(self) -> bool:
        """Whether the tool's code or weights have changed on disk. With no worker to ask, it may be so."""
        current = self._revisions.current
        replica = min(current.replicas.ready, key=lambda each: len(each.running), default=None)
        if replica is None:
            return True
        try:
            return bool(
                await asyncio.wait_for(replica.transport.call("changes"), current.config.timeout + 60)
            )
        except (TransportError, TimeoutError):
            return True

    async def reconfigure(self, config: ToolConfig, slots: list[dict[str, Any]]) -> Loaded | Broken:
        """Take new settings and wait for any new replicas. If one does not load, go back to the old."""
        current = self._revisions.current
        before = current.plan
        current.reconfigure(config, slots)
        loaded = await self.describe(every_replica=True)
        if isinstance(loaded, Broken):
            current.reconfigure(before.config, before.slots)
        self._save()
        return loaded

    async def reload(self, plan: PoolPlan, in_place: bool, drain_s: float) -> Loaded | Broken:
        self._start()
        loaded = await self._revisions.reload(plan, in_place, drain_s)
        self._save()
        return loaded

    async def retire(self, drain_s: float) -> None:
        """The tool has left the toolkit. End this pool once the episodes that began with it have ended."""

        async def end_when_drained() -> None:
            while not all(map(self._revisions.has_drained, self._revisions.all)):
                await asyncio.sleep(_TICK_S)
            ray.kill(actor)

        self._start()
        actor = ray.get_runtime_context().current_actor
        self._revisions.current.retire(drain_s)
        spawn(end_when_drained())

    async def listing_changed(self, listing_id: str) -> None:
        self._listing_id = listing_id
        ray_internals.remember(f"{self._state_key}/listing", listing_id)

    def _save(self) -> None:
        current = self._revisions.current
        self._saved = current.loaded
        updated = None if current.plan is self._first_plan else current.plan
        ray_internals.remember(f"{self._state_key}/revision", (updated, current.loaded))

    def _start(self) -> None:
        if not self._started:
            self._started = True
            self._revisions.current.replicas.top_up()
            spawn(self._maintain())

    def _room(self) -> list[int]:
        current = self._revisions.current
        return [max(0, current.config.max_queue - len(queue)) for queue in current.queue.queues]

    def _made_room(self) -> None:
        for mailbox in self._mailboxes.values():
            if mailbox.wants_room:
                mailbox.wake()

    def _cancel(self, mailbox: Mailbox, call_id: int) -> None:
        if job := mailbox.jobs.pop(call_id, None):
            del job.waiters[mailbox, call_id]
            for revision in () if job.waiters else self._revisions.all:
                revision.withdraw(job)

    async def _maintain(self) -> None:
        now = time.monotonic()
        for tick in itertools.count():
            await asyncio.sleep(_TICK_S)
            before, now = now, time.monotonic()
            self._feed.tick(self._revisions.queued, self._stats)
            self._revisions.maintain(now, min(now - before, _LONGEST_TICK_S))
            for name in [name for name, mailbox in self._mailboxes.items() if mailbox.is_abandoned(now)]:
                await self.close_mailbox(name)
            if tick % _TICKS_PER_EXPORT == 0:
                self._exporter.publish(await self.status())
