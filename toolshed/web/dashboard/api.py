"""The Dashboard page's data. The pools are asked only while a page is open and asks."""

from __future__ import annotations

import asyncio
import functools
import time
from collections import defaultdict
from typing import Any

from cachetools.func import ttl_cache
from fastapi import APIRouter

from toolshed.errors import InputError
from toolshed.runtime.cluster.server_record import Health, ServerRecord
from toolshed.runtime.config import NAMESPACE
from toolshed.runtime.pool.events import Span
from toolshed.runtime.watcher import History, Watcher
from toolshed.web.dashboard.figures import figures, judge, judge_absence
from toolshed.web.dashboard.totals import Totals
from toolshed.web.responses import Json
from toolshed.web.site import Site

#: How far back the page can look.
HISTORY_S = 300.0
_STATUS = ("queued", "wait_s", "run_s", "mean_batch_size")
_HEALTH_KEPT_S = 5  # asking may run squeue


def router(site: Site) -> APIRouter:
    routes = APIRouter()
    watcher_of = functools.cache(Watcher)
    totals: dict[str, Totals] = defaultdict(Totals)
    health_of = ttl_cache(ttl=_HEALTH_KEPT_S)(_server_health)

    @routes.get("")
    async def updates(after: str = "") -> Json:
        """The present, and what has happened since the reply whose `cursor` is `after`."""
        toolkit = site.tools()
        watcher = watcher_of(toolkit.router_name, toolkit.namespace)
        await watcher.collect()
        health = None
        if toolkit.namespace == NAMESPACE and not any(each.state == "up" for each in watcher.tools.values()):
            health = await asyncio.to_thread(health_of, toolkit.router_name)
        now, histories = time.monotonic(), watcher.tools
        for name, history in histories.items():
            totals[name].update(history)
        counts = _read_cursor(after)
        found = {name: figures(history, now, totals[name].recent()) for name, history in histories.items()}
        absence = judge_absence([each.state for each in histories.values()], health, watcher.problem)
        return Json(
            {
                "now": now,
                "cursor": ",".join(
                    f"{each.id}.{each.ended.count}.{each.samples.count}" for each in histories.values()
                ),
                "verdict": absence or judge(found),
                "tools": [
                    {"name": name, "figures": found[name], **_updates(history, counts.get(history.id), now)}
                    | {key: getattr(totals[name], key) for key in ("outcomes", "restarts", "retries")}
                    for name, history in histories.items()
                ],
            }
        )

    return routes


def _server_health(name: str) -> Health | None:
    record = ServerRecord.find(name)
    return record.health() if record else None


def _read_cursor(text: str) -> dict[str, tuple[int, int]]:
    try:
        parts = [part.split(".") for part in text.split(",") if part]
        return {name: (int(spans), int(samples)) for name, spans, samples in parts}
    except ValueError:
        raise InputError("`after` must be the `cursor` of an earlier reply, or empty.") from None


def _updates(history: History, counts: tuple[int, int] | None, now: float) -> dict[str, Any]:
    spans, samples = counts or (0, 0)
    return {
        "state": history.state,
        "afresh": counts is None,
        "status": {key: history.status[key] for key in _STATUS} if history.state == "up" else None,
        "ended": [_row(span) for span in history.ended.since(spans) if (span.end or now) > now - HISTORY_S],
        "open": [_row(span) for span in history.open],
        "samples": history.samples.since(samples),
    }


def _row(span: Span) -> tuple[Any, ...]:
    end = span.end and round(span.end, 4)
    return (
        span.slot,
        span.state,
        round(span.start, 4),
        end,
        span.node,
        span.detail,
        span.calls,
        round(span.idle_s, 4),
    )
