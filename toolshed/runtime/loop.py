"""The background event loop that talks to the pools for every thread and loop of a process."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_tasks: set[asyncio.Task[None]] = set()


def _forget_loop() -> None:
    global _lock, _loop
    _lock, _loop = threading.Lock(), None


os.register_at_fork(after_in_child=_forget_loop)  # the child has the loop, but not its thread


def background_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="toolshed", daemon=True).start()
        return _loop


def wait_for(future: concurrent.futures.Future[T]) -> T:
    """Block for a result. Ctrl-C cancels the work."""
    try:
        return future.result()
    finally:
        future.cancel()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from synchronous code, even where an event loop is running, as in a notebook."""
    return wait_for(asyncio.run_coroutine_threadsafe(coroutine, background_loop()))


def spawn(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine on the current loop, which alone would not keep it alive."""
    task = asyncio.get_running_loop().create_task(coroutine)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
