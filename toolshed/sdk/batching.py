"""Dynamic batching that a tool opts into with one decorator.

A pure method is written for one call. When a worker has several calls, each runs until it reaches a
`@batched` step, the step runs once on all their items, and the calls are run again, now finding their
results ready. Running a pure method's opening lines twice is harmless, and needs no threads.
"""

from __future__ import annotations

import functools
import inspect
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast

from cachetools import LRUCache

from toolshed.values.trusted import digest

if TYPE_CHECKING:
    from toolshed.sdk.base import BaseTool

Item = TypeVar("Item")
Result = TypeVar("Result")
#: How many results to hold, or a function of the tool that says so.
Keep = int | Callable[[Any], int]
_KEPT_S = "_seconds_in_kept_steps"
_MOST_KEPT = "_most_results_kept"


class _Deferred(BaseException):
    """Unwinds a call that waits for a batch. A tool's own `except Exception` lets it pass."""


class _Awaited(NamedTuple):
    """What a call waits for."""

    step: object
    key: str
    item: Any


class _Batch:
    """The items that the current calls wait for, and the results that they have been given."""

    def __init__(self) -> None:
        self.waiting: dict[BatchedStep[Any, Any], dict[str, Any]] = {}
        self.ready: dict[tuple[BatchedStep[Any, Any], str], Any] = {}
        self.awaited: _Awaited | None = None  # what the running call last waited for


_batch: ContextVar[_Batch | None] = ContextVar("batch", default=None)


class BatchedStep(Generic[Item, Result]):
    """A method defined on a list of items and called with one."""

    def __init__(self, function: Callable[[Any, list[Item]], Sequence[Result]], max_size: int, keep: Keep):
        self._function = function
        self._name = function.__name__.lstrip("_")
        self.max_size = max_size
        self._keep = keep

    def __get__(self, tool: BaseTool | None, owner: type) -> Callable[[Item], Result]:
        return cast(Callable[[Item], Result], self) if tool is None else functools.partial(self._one, tool)

    def keep(self, tool: BaseTool) -> int:
        """How many of this step's results the tool holds."""
        declared = self._keep(tool) if callable(self._keep) else self._keep
        return min(declared, vars(tool).get(_MOST_KEPT, declared))

    def _kept(self, tool: BaseTool) -> LRUCache[str, Result]:
        """This step's latest results on one tool instance, by their items' hashes."""
        name = f"_kept_{self._name}"
        if name not in vars(tool):
            vars(tool)[name] = LRUCache(self.keep(tool))
        return cast("LRUCache[str, Result]", vars(tool)[name])

    def _one(self, tool: BaseTool, item: Item) -> Result:
        kept, batch = self._kept(tool), _batch.get()
        awaited = batch.awaited if batch and batch.awaited and batch.awaited.step is self else None
        key = awaited.key if awaited and awaited.item is item else digest(item)
        if batch is not None and awaited and awaited.key == key:
            batch.awaited = None
        if key in kept:
            if batch is not None:  # it may leave the cache before this call runs again
                batch.ready[self, key] = kept[key]
            return kept[key]
        # If a call runs again and asks for another item than it waited for, its item differs each time (it
        # may hold a timestamp). Waiting again would never end, so that item runs alone.
        if batch is None or (batch.awaited is not None and (self, key) not in batch.ready):
            return self.run(tool, {key: item})[key]
        if (self, key) not in batch.ready:
            batch.awaited = _Awaited(self, key, item)
            batch.waiting.setdefault(self, {})[key] = item
            raise _Deferred
        result = batch.ready[self, key]
        if isinstance(result, Exception):
            raise result
        return cast(Result, result)

    def run(self, tool: BaseTool, items: dict[str, Item]) -> dict[str, Result]:
        started = time.perf_counter()
        results = dict(zip(items, self._function(tool, list(items.values())), strict=True))
        tool.stat_counters.update({f"{self._name}_batches": 1, f"{self._name}_items": len(items)})
        if self.keep(tool):
            self._kept(tool).update(results)
            vars(tool)[_KEPT_S] = kept_seconds(tool) + time.perf_counter() - started
        return results


def batched(
    *, max_size: int = 8, keep: Keep = 0
) -> Callable[[Callable[[Any, list[Item]], Sequence[Result]]], BatchedStep[Item, Result]]:
    """Define a step on a list of items, call it with one, and let the worker fill the list.

    Equal items run once. An item that differs each time that the method runs is not batched. `get_stats`
    counts `<step>_items` and `<step>_batches`.

    Args:
        max_size: The most items in one batch.
        keep: How many results a worker holds for later calls, such as image embeddings. The pool then
            sends calls on one `image` to the worker that has it. Do not alter a kept result. Where the
            number depends on the model, give a function that takes the tool.
    """
    return lambda function: BatchedStep(function, max_size, keep)


def keep_at_most(tool: BaseTool, count: int) -> None:
    """Lower `keep` in every step of a tool that has had no call yet."""
    vars(tool)[_MOST_KEPT] = count


def kept_seconds(tool: BaseTool) -> float:
    """How long a tool has spent so far in the steps whose results it keeps."""
    return float(vars(tool).get(_KEPT_S, 0.0))


def batched_steps(tool_class: type) -> dict[str, BatchedStep[Any, Any]]:
    return dict(inspect.getmembers(tool_class, lambda member: isinstance(member, BatchedStep)))


def run_together(
    tool: BaseTool, calls: Sequence[Callable[[], Result]], is_fault: Callable[[Exception], bool]
) -> list[Result]:
    """Run pure calls so that they share their batched steps. A fault in a step is raised."""
    batch = _Batch()
    results: dict[int, Result] = {}
    awaited: dict[int, _Awaited | None] = {}
    while len(results) < len(calls):
        token = _batch.set(batch)
        try:
            for index, call in enumerate(calls):
                if index not in results:
                    batch.awaited = awaited.get(index)
                    try:
                        results[index] = call()
                    except _Deferred:
                        awaited[index] = batch.awaited
        finally:
            _batch.reset(token)
        while batch.waiting:
            step, items = batch.waiting.popitem()
            keys = list(items)
            for start in range(0, len(keys), step.max_size):
                chunk = {key: items[key] for key in keys[start : start + step.max_size]}
                for key, result in _run_or_isolate(tool, step, chunk, is_fault).items():
                    batch.ready[step, key] = result
    return [results[index] for index in range(len(calls))]


def _run_or_isolate(
    tool: BaseTool, step: BatchedStep[Any, Any], items: dict[str, Any], is_fault: Callable[[Exception], bool]
) -> dict[str, Any]:
    """Each item's result, or its own exception: one bad item fails alone."""
    try:
        return step.run(tool, items)
    except Exception as error:
        if is_fault(error):
            raise
        if len(items) == 1:
            return dict.fromkeys(items, error)
    return {key: _run_or_isolate(tool, step, {key: item}, is_fault)[key] for key, item in items.items()}
