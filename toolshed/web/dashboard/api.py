"""The Dashboard page's data. The pools are asked only while a page is open and asks."""

from __future__ import annotations

import functools
import time
from typing import Any

from fastapi import APIRouter

from toolshed.errors import InputError
from toolshed.runtime.pool.events import Span
from toolshed.runtime.watcher import History, Watcher
from toolshed.web.dashboard.figures import figures, judge
from toolshed.web.responses import Json
from toolshed.web.site import Site

#: How far back the page can look.
HISTORY_S = 300.0
_STATUS = ("queued", "wait_s", "run_s", "mean_batch_size", "outcomes", "restarts", "retries")


def router(site: Site) -> APIRouter:
    routes = APIRouter()
    watcher_of = functools.cache(Watcher)

    @routes.get("")
    async def updates(after: str = "") -> Json:
        """The present, and what has happened since the reply whose `cursor` is `after`."""
        toolkit = site.tools()
        watcher = watcher_of(toolkit.router_name, toolkit.namespace)
        await watcher.collect()
        now, histories = time.monotonic(), watcher.tools
        counts = _read_cursor(after)
        found = {name: figures(history, now) for name, history in histories.items()}
        return Json(
            {
                "now": now,
                "cursor": ",".join(
                    f"{each.id}.{each.ended.count}.{each.samples.count}" for each in histories.values()
                ),
                "problem": watcher.problem,
                "verdict": judge(found) if found else None,
                "tools": [
                    {"name": name, "figures": found[name], **_updates(history, counts.get(history.id), now)}
                    for name, history in histories.items()
                ],
            }
        )

    return routes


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
        "status": {key: history.status[key] for key in _STATUS} if history.status else None,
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
