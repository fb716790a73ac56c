"""A pool's workers: starting them, replacing them, and scaling their number."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import ray

from toolshed._util.event_loop import spawn
from toolshed.runtime.config import ToolConfig
from toolshed.runtime.pool.events import Feed
from toolshed.runtime.pool.health import Health
from toolshed.runtime.pool.scheduler import Job, WorkerState
from toolshed.runtime.pool.worker import ToolSource, Worker
from toolshed.runtime.transport.base import TransportError
from toolshed.runtime.transport.messages import Broken, Loaded, Usage
from toolshed.runtime.transport.to_worker import WorkerTransport
from toolshed.sdk.identity import differences

log = logging.getLogger(__name__)

_LOAD_ATTEMPTS = 3  # in a row, before waiting calls are told that the tool is down
_PING_S = 1.0
_CHANGED_S = 60.0  # between tries, when the files have changed: each loads the whole model


@dataclass(eq=False, kw_only=True)
class Replica(WorkerState):
    index: int  # in its revision's plan
    slot: int  # its number in the pool
    name: str
    transport: WorkerTransport
    loaded: Loaded | None = None
    idle_since: float = field(default_factory=time.monotonic)
    pinged_at: float = 0.0
    pinned: deque[Job] = field(default_factory=deque)  # the calls that only this replica can run
    sessions: set[str] = field(default_factory=set)  # by episode
    usage: Usage = field(default_factory=Usage)
    stale_usages: int = 0  # how many measurements must come before one can be acted on
    health: Health = field(default_factory=Health)
    is_leaving: bool = False  # the plan has shrunk, so it only finishes its sessions

    @property
    def node(self) -> str:
        return self.loaded.node if self.loaded else ""

    @property
    def is_idle(self) -> bool:
        return not (self.running or self.pinned or self.sessions)

    @property
    def state(self) -> str:
        return "starting" if self.loaded is None else "running" if self.running else "available"

    def status(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "pid": self.loaded and self.loaded.pid,
            "node": self.loaded and self.loaded.node,
            "sessions": len(self.sessions),
            "peak_gpu_memory_gb": self.usage.gpu_peak_bytes / 2**30 or None,
        }


class Replicas:
    """Keeps between `num_actors` and `max_actors` workers alive, each in a planned slot."""

    def __init__(
        self,
        source: ToolSource,
        config: ToolConfig,
        slots: list[dict[str, Any]],
        feed: Feed,
        changed: Callable[[], None],
        lost: Callable[[Replica, str], None],
    ) -> None:
        self._source = source
        self._config = config
        self._slots = slots
        self._changed = changed
        self._lost = lost
        self._class = ray.remote(Worker)
        self._failed_loads = 0
        self._next_start = 0.0
        self._wanted = config.num_actors
        self._numbers: dict[int, int] = {}  # each index's number in the pool
        self.all: dict[int, Replica] = {}  # by index
        self.ready: list[Replica] = []
        self.first: Loaded | None = None
        self.load_error = ""
        self.gpu_peak_bytes = 0  # of any one replica so far
        self.feed = feed

    @property
    def is_down(self) -> bool:
        return not self.ready and self._failed_loads >= _LOAD_ATTEMPTS

    @property
    def expects_more(self) -> bool:
        """Whether a replica is on its way."""
        return len(self.all) > len(self.ready) and not self._failed_loads

    def reconfigure(self, config: ToolConfig, slots: list[dict[str, Any]]) -> None:
        self._config, self._slots = config, slots
        self._wanted = min(max(self._wanted, config.num_actors), len(slots))
        self.load_error, self._next_start = "", 0.0
        for replica in list(self.all.values()):
            replica.is_leaving = replica.index >= len(slots)
            if replica.is_leaving and replica.is_idle:
                self._remove(replica)

    def stop(self) -> None:
        self._wanted, self._slots = 0, []
        for replica in list(self.all.values()):
            self._remove(replica)
        while self._numbers:
            self.feed.release_slot(self._numbers.popitem()[1])

    def replace(self, replica: Replica, cause: str) -> None:
        if self.all.get(replica.index) is replica:
            log.warning("Replacing worker %d of %s: %s", replica.slot, self._source.name, cause)
            self._remove(replica, cause)
            self.top_up()
            self._lost(replica, cause)

    def measured(self, replica: Replica, usage: Usage) -> None:
        replica.usage, replica.stale_usages = usage, max(0, replica.stale_usages - 1)
        self.gpu_peak_bytes = max(self.gpu_peak_bytes, usage.gpu_peak_bytes)

    def maintain(self, now: float, longest_wait: float) -> None:
        """Scale by queue time, and look for workers that died while idle."""
        settled = len(self.ready) == self._wanted
        if settled and longest_wait > self._config.scale_up_after:
            self._wanted = min(self._wanted + 1, len(self._slots))
        for replica in reversed([replica for replica in self.ready if not replica.running]):
            spare = self._wanted > self._config.num_actors
            if replica.is_leaving and replica.is_idle:
                self._remove(replica)
            elif spare and replica.is_idle and now - replica.idle_since > self._config.scale_down_after:
                self._wanted -= 1
                self._remove(replica)
            elif now - max(replica.idle_since, replica.pinged_at) > _PING_S:
                replica.pinged_at = now
                spawn(self._await_ping(replica, replica.transport.call("ping")))
        self.top_up()

    def top_up(self) -> None:
        if time.monotonic() < self._next_start:
            return
        for index, options in enumerate(self._slots):
            staying = sum(not replica.is_leaving for replica in self.all.values())
            if staying < self._wanted and index not in self.all:
                if index not in self._numbers:
                    self._numbers[index] = self.feed.claim_slot()
                slot = self._numbers[index]
                actor = self._class.options(enable_task_events=False, **options).remote()
                name = f"{self._source.name}/{slot}"
                self.all[index] = Replica(index=index, slot=slot, name=name, transport=WorkerTransport(actor))
                self.feed.enter(slot, "starting")
                spawn(self._load(self.all[index]))

    def _remove(self, replica: Replica, died_of: str | None = None) -> None:
        if died_of is None:
            self.feed.retire(replica.slot)
        else:
            self.feed.enter(replica.slot, "dead", died_of)
        del self.all[replica.index]
        self.ready = [other for other in self.ready if other is not replica]
        replica.transport.kill()

    async def _await_ping(self, replica: Replica, ping: Awaitable[Usage | None]) -> None:
        try:
            if usage := await ping:
                self.measured(replica, usage)
        except TransportError:
            if not replica.running:  # or its call will notice
                self.replace(replica, "it died while idle")

    async def _load(self, replica: Replica) -> None:
        limit = self._config.start_timeout
        try:
            async with asyncio.timeout(limit):
                loaded = await replica.transport.call("load", self._source, replica.index)
                await replica.transport.connect()
        except TimeoutError:
            loaded = Broken(
                f"It was not ready after {limit:g} s. Raise start_timeout, or free its resources."
            )
        except TransportError as error:
            loaded = Broken(f"Its process ended while loading: {error}")
        if self.all.get(replica.index) is not replica:
            return
        changed = []
        if isinstance(loaded, Loaded) and self.first is not None:
            changed = differences(self.first.contents, loaded.contents)
        if changed:
            self._failed_loads = _LOAD_ATTEMPTS
            loaded = Broken(
                f"Its code or files have changed since the tool was started ({', '.join(changed)}), so a new "
                "worker would answer differently. Put them back, or reload the tool with toolshed serve or "
                "Toolkit.update. If the tool itself writes such a file, mark that argument Operational."
            )
        if isinstance(loaded, Broken):
            self.load_error = loaded.cause
            self._failed_loads += 1
            pause = _CHANGED_S if changed else 2 ** min(self._failed_loads, 5) / 4
            self._next_start = time.monotonic() + pause
            self._remove(replica, loaded.cause)
            if self.first is not None:
                log.warning("A worker of %s did not load: %s", self._source.name, loaded.cause)
        else:
            replica.loaded, replica.idle_since = loaded, time.monotonic()
            self.first = self.first or loaded
            self._failed_loads = 0
            self.ready.append(replica)
            self.feed.enter(replica.slot, "available", node=loaded.node)
        self._changed()
