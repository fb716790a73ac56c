"""Background event loops, which every thread and loop of a process shares."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_lock = threading.Lock()
_loops: dict[str, asyncio.AbstractEventLoop] = {}
_tasks: set[asyncio.Task[None]] = set()
_in_turn = concurrent.futures.ThreadPoolExecutor(1, "toolshed-in-turn")


def _forget_loops() -> None:
    global _lock, _loops, _in_turn
    _lock, _loops = threading.Lock(), {}
    _in_turn = concurrent.futures.ThreadPoolExecutor(1, "toolshed-in-turn")


os.register_at_fork(after_in_child=_forget_loops)  # the child has the loops, but not their threads


def background_loop(name: str = "toolshed") -> asyncio.AbstractEventLoop:
    """The loop of that name, started on first use. The default one talks to the pools."""
    with _lock:
        if name not in _loops:
            _loops[name] = asyncio.new_event_loop()
            threading.Thread(target=_loops[name].run_forever, name=name, daemon=True).start()
        return _loops[name]


def wait_for(future: concurrent.futures.Future[T]) -> T:
    """Block for a result. Ctrl-C cancels the work."""
    try:
        return future.result()
    finally:
        future.cancel()


def submit(coroutine: Coroutine[Any, Any, T], loop: str = "toolshed") -> concurrent.futures.Future[T]:
    """Start a coroutine on the background loop of that name, from any thread."""
    return asyncio.run_coroutine_threadsafe(coroutine, background_loop(loop))


def run_blocking(coroutine: Coroutine[Any, Any, T], loop: str = "toolshed") -> T:
    """Run a coroutine from synchronous code, even where an event loop is running, as in a notebook."""
    return wait_for(submit(coroutine, loop))


def in_turn(function: Callable[..., T], *args: Any) -> concurrent.futures.Future[T]:
    """Queue work that mostly holds the GIL for one shared thread. More would starve the event loops."""
    return _in_turn.submit(function, *args)


def spawn(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine on the current loop, which alone would not keep it alive."""
    task = asyncio.get_running_loop().create_task(coroutine)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
