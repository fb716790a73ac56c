"""Running coroutines from code that has no event loop, or one of its own."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Coroutine
from typing import Any, TypeVar

from toolshed._util.event_loop import submit

T = TypeVar("T")


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, which also works where a loop is already running, as in Jupyter."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        running = False
    else:
        running = True
    if not running:
        return asyncio.run(coroutine)

    started: concurrent.futures.Future[asyncio.Task[T]] = concurrent.futures.Future()

    async def main() -> T:
        started.set_result(asyncio.create_task(coroutine))
        return await started.result()

    with concurrent.futures.ThreadPoolExecutor(1, "toolshed-agent") as thread:
        try:
            return thread.submit(asyncio.run, main()).result()
        except KeyboardInterrupt:
            with contextlib.suppress(RuntimeError):  # it has just ended
                started.result().get_loop().call_soon_threadsafe(started.result().cancel)
            raise


def on_network_loop(coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    """Run on the one loop that all SDK clients live on, since their connections cannot change loops.

    It is not the pools' loop, so that encoding a request's images never holds up a tool call.
    """
    return submit(coroutine, "toolshed-providers")
