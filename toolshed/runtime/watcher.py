"""Follows the events of a toolkit's pools, through their restarts. It polls only on `collect`."""

from __future__ import annotations

import asyncio
import math
import time
import uuid
from dataclasses import replace
from typing import Any, Literal

from toolshed.errors import StartError
from toolshed.runtime.discovery import locate
from toolshed.runtime.pool.events import MOST_SAMPLES, MOST_SPANS, Cursor, Log, Report, Sample, Span
from toolshed.runtime.transport.base import Transport, TransportError, Unavailable

#: `collect` waits this long for a pool, so that a silent one does not hold up the others' figures.
ANSWER_TIMEOUT_S = 1.0
POOL_DIED = "its pool died"
TOOLKIT_STOPPED = "the toolkit stopped"


class History:
    """What one pool has reported across its restarts, with times on this process's monotonic clock."""

    def __init__(self) -> None:
        self.id = uuid.uuid4().hex[:8]
        self.ended: Log[Span] = Log(MOST_SPANS)
        self.open: list[Span] = []
        self.samples: Log[Sample] = Log(MOST_SAMPLES)
        self.status: dict[str, Any] = {}
        self.state: Literal["up", "silent", "stopped"] = "silent"
        self.cursor = Cursor()
        self._offset = math.inf
        self._reported_at = 0.0

    def take(self, report: Report, now: float) -> None:
        if report.cursor.incarnation != self.cursor.incarnation:
            self._offset = now - report.now
            restarted_at = min(
                (span.start + self._offset for span in report.ended + report.open), default=now
            )
            self.lose(POOL_DIED)
            for span in self.open:
                self.ended.add(replace(span, end=max(span.start, restarted_at)))
        self._offset = min(self._offset, now - report.now)  # the quickest reply gives the best estimate
        for span in report.ended:
            self.ended.add(self._local(span))
        for sample in report.samples:
            self.samples.add(sample._replace(at=sample.at + self._offset))
        self.open = [self._local(span) for span in report.open]
        self.cursor, self.status, self.state, self._reported_at = report.cursor, report.status, "up", now

    def lose(self, cause: str) -> None:
        """Workers end with their pool, which cannot say so. They count as dead since its last report."""
        lasting = [span for span in self.open if span.end is None]
        for span in self.open:
            if span.state != "dead":
                self.ended.add(replace(span, end=span.end or self._reported_at))
        self.open = [
            span if span.state == "dead" else Span(span.slot, "dead", self._reported_at, span.node, cause)
            for span in lasting
        ]

    def _local(self, span: Span) -> Span:
        end = None if span.end is None else span.end + self._offset
        return replace(span, start=span.start + self._offset, end=end)


class Watcher:
    """Use it from one event loop. It works before the tools have loaded, and for a named server."""

    def __init__(self, router_name: str, namespace: str) -> None:
        self._name = router_name, namespace
        self._pools: dict[str, Transport] = {}
        self._asking: dict[str | None, asyncio.Task[None]] = {}
        self.tools: dict[str, History] = {}
        self._listing_id = ""
        self.problem = ""  # why there is no toolkit to watch

    async def collect(self) -> None:
        """Bring `tools` up to date, with one call to each pool."""
        told = {history.status.get("listing_id") for history in self.tools.values() if history.state == "up"}
        if not self._pools or told - {self._listing_id}:  # the toolkit has been updated
            await self._ask_once([None])
        await self._ask_once(list(self._pools))

    async def _ask_once(self, tools: list[str | None]) -> None:
        """Ask the pools, or for None the registry, except where the last question is still open."""
        for tool in tools:
            if tool not in self._asking or self._asking[tool].done():
                self._asking[tool] = asyncio.create_task(self._find() if tool is None else self._read(tool))
        if tools:
            done, _ = await asyncio.wait([self._asking[tool] for tool in tools], timeout=ANSWER_TIMEOUT_S)
            for tool in tools:
                if self._asking[tool] in done:
                    self._asking[tool].result()
                elif tool in self.tools and self.tools[tool].state == "up":
                    self.tools[tool].state = "silent"

    async def _find(self) -> None:
        try:
            listing, pools = await asyncio.to_thread(locate, *self._name, may_join=True)
        except StartError as error:
            self.problem = str(error)
        else:
            self._pools, self._listing_id = dict(pools), listing.id
            self.tools = {tool: self.tools.get(tool) or History() for tool in self._pools}
            self.problem = ""

    async def _read(self, tool: str) -> None:
        history, pool = self.tools.get(tool), self._pools.get(tool)
        if history is None or pool is None:
            return
        try:
            history.take(await pool.call("events", history.cursor), time.monotonic())
        except Unavailable:
            history.state = "silent"
        except TransportError:
            history.lose(TOOLKIT_STOPPED)
            history.state = "stopped"
            self._pools.pop(tool, None)  # once all are gone, the name is looked up again
