"""The Ray actor that serves one tool. It takes clients' calls, and owns the results."""

from __future__ import annotations

import asyncio
import itertools
import os
import time
from typing import Any

from toolshed._util.event_loop import spawn
from toolshed.runtime.config import ToolConfig
from toolshed.runtime.pool.events import Cursor, Feed, Report
from toolshed.runtime.pool.mailbox import Mailbox
from toolshed.runtime.pool.revision import Revision
from toolshed.runtime.pool.stats import Exporter, PoolStats
from toolshed.runtime.pool.worker import ToolSource
from toolshed.runtime.transport.messages import Broken, ExchangeRequest, ExchangeResponse, Heartbeat, Loaded
from toolshed.runtime.transport.to_pool import PoolEndpoint

_TICK_S = 0.1
_TICKS_PER_EXPORT = 20
_LONGEST_TICK_S = 1.0  # if the pool itself was paused for longer, its clients were not silent for that long


class Pool(PoolEndpoint):
    def __init__(
        self, toolkit: str, source: ToolSource, config: ToolConfig, slots: list[dict[str, Any]]
    ) -> None:
        super().__init__()
        self._stats = PoolStats()
        self._feed = Feed()
        self._exporter = Exporter(toolkit, source.name)
        self._mailboxes: dict[str, Mailbox] = {}
        self._changed = asyncio.Event()
        self._started = False
        self._current = Revision(
            source,
            config,
            slots,
            stats=self._stats,
            feed=self._feed,
            changed=self._changed.set,
            made_room=self._made_room,
        )

    async def describe(self, every_replica: bool = False) -> Loaded | Broken:
        """Wait for the tool to load. At start-up, wait for all replicas and give up on the first failure."""
        self._start()
        current = self._current
        replicas = current.replicas
        while len(replicas.ready) < current.config.num_actors if every_replica else current.loaded is None:
            if replicas.load_error if every_replica else replicas.is_down:
                return Broken(replicas.load_error)
            self._changed.clear()
            await self._changed.wait()
        assert current.loaded is not None
        return current.loaded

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
            self._current.admit(mailbox, call, now)
        for call_id in request.cancelled:
            self._cancel(mailbox, call_id)
        mailbox.wants_room = request.wants_room
        self._current.dispatch()
        replies = await mailbox.collect(wait=bool(mailbox.jobs) or (request.wants_room and 0 in self._room()))
        return ExchangeResponse(replies, self._room())

    async def close_mailbox(self, name: str) -> None:
        """Drop what a client has asked for and not yet got."""
        if mailbox := self._mailboxes.pop(name, None):
            for call_id in list(mailbox.jobs):
                self._cancel(mailbox, call_id)
            mailbox.wake()

    async def heartbeat(self, heartbeat: Heartbeat) -> None:
        """A client is alive, and still has these episodes open."""
        self._current.sessions.renew(heartbeat.episodes)

    async def status(self) -> dict[str, Any]:
        self._start()
        current = self._current
        replicas, busy, queued = current.replicas, current.busy, current.queued
        sessions = sum(len(replica.sessions) for replica in replicas.ready)
        return self._stats.summary() | {
            "state": "ready" if replicas.ready else "down" if replicas.is_down else "starting",
            "total_actors": len(replicas.all),
            "available_actors": len(replicas.ready) - busy,
            "busy_actors": busy,
            "initialized": current.loaded is not None,
            "queued": queued,
            "sessions": sessions,
            "cache_bytes": current.cache.bytes,
            "restarts": replicas.restarts,
            "peak_gpu_memory_gb": replicas.gpu_peak_bytes / 2**30 or None,
            "idle_s": 0.0 if busy or queued or sessions else time.monotonic() - current.last_call_at,
            "pid": os.getpid(),
            "replicas": [replica.status() for _, replica in sorted(replicas.all.items())],
        }

    async def events(self, cursor: Cursor) -> Report:
        return self._feed.read(cursor, await self.status())

    async def worker_stats(self) -> list[bytes]:
        ordered = sorted(self._current.replicas.ready, key=lambda replica: replica.slot)
        found = await asyncio.gather(
            *(each.transport.call("stats") for each in ordered), return_exceptions=True
        )
        return [stats for stats in found if isinstance(stats, bytes)]

    def _start(self) -> None:
        if not self._started:
            self._started = True
            self._current.replicas.top_up()
            spawn(self._maintain())

    def _room(self) -> list[int]:
        current = self._current
        return [max(0, current.config.max_queue - len(queue)) for queue in current.queue.queues]

    def _made_room(self) -> None:
        for mailbox in self._mailboxes.values():
            if mailbox.wants_room:
                mailbox.wake()

    def _cancel(self, mailbox: Mailbox, call_id: int) -> None:
        if job := mailbox.jobs.pop(call_id, None):
            del job.waiters[mailbox, call_id]
            if not job.waiters:
                self._current.withdraw(job)

    async def _maintain(self) -> None:
        now = time.monotonic()
        for tick in itertools.count():
            await asyncio.sleep(_TICK_S)
            before, now = now, time.monotonic()
            self._feed.tick(self._current.queued, self._stats)
            self._current.maintain(now, min(now - before, _LONGEST_TICK_S))
            for name in [name for name, mailbox in self._mailboxes.items() if mailbox.is_abandoned(now)]:
                await self.close_mailbox(name)
            if tick % _TICKS_PER_EXPORT == 0:
                self._exporter.publish(await self.status())
