"""What every adapter is a layer over: an episode for each trajectory, the fault policy, and the records."""

from __future__ import annotations

import asyncio
import collections
import importlib.util
import logging
import os
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from toolshed._util.settings import parse_settings
from toolshed.agent import Limits
from toolshed.errors import ToolshedError
from toolshed.tools_yaml import read_tools_yaml

from ._attempt import Attempt, pause
from ._recording import Recording
from ._settings import Settings
from ._task import Task
from ._tools import Tools, connect

if TYPE_CHECKING:
    from toolshed import ToolkitClient

log = logging.getLogger(__name__)
T = TypeVar("T")


class TooManyFaults(ToolshedError, RuntimeError):
    """So many trajectories faulted that the rest would be a biased sample."""


class Rollouts:
    """One process's trajectories against one set of tools. The keywords are those of `Settings`."""

    def __init__(self, tools: Tools, **settings: Any) -> None:
        self.tools = tools
        self.settings = parse_settings(Settings, settings, "toolshed")
        self.stopped = ""
        self._recording = Recording(self.settings, tools) if self.settings.out else None
        self._latest: collections.deque[bool] = collections.deque(maxlen=self.settings.fault_window)

    @classmethod
    def of(cls, toolkit: ToolkitClient, functions: Collection[str] | None = None, **settings: Any) -> Self:
        """Over a client that the caller has, with all of its functions or some."""
        return cls(Tools.of(toolkit, functions), **settings)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **settings: Any) -> Self:
        """Over a `tools.yaml`. The keywords override its `toolshed:` section. Blocks while it connects."""
        file = read_tools_yaml(path)
        settings = file.settings | settings
        if "project" in file.trace and "tracing" not in settings:
            name = Path(file.trace.get("name", file.trace["project"])).name
            settings.setdefault("out", Path("outputs", "rollouts", name))
            settings["tracing"] = file.trace | {"weave": importlib.util.find_spec("weave") is not None}
        return cls(Tools(connect(file.place), file.schemas, file.targets), **settings)

    async def run(
        self, task: Task, play: Callable[[Attempt], Awaitable[T]], limits: Limits | None = None
    ) -> tuple[Attempt, T]:
        """Let `play` drive an attempt, and a new one after a fault. Returns the last, with its result.

        Raises:
            TooManyFaults: The run must stop.
        """
        number = 1
        while True:
            attempt = self.begin(task, limits, number)
            try:
                result = await play(attempt)
            except BaseException as error:
                await asyncio.shield(self.end(attempt, error))
                raise
            if not (attempt.fault and attempt.may_repeat and number <= self.settings.retries):
                await self.end(attempt)
                return attempt, result
            attempt.episode.inner.close()
            log.warning("Repeating a rollout of step %s after a fault: %s", task.step, attempt.fault)
            await pause(number - 1)
            number += 1

    def begin(self, task: Task, limits: Limits | None = None, number: int = 1) -> Attempt:
        """Open an episode, for a trainer that cannot be asked to play again. It must be given to `end`."""
        if self.stopped:
            raise TooManyFaults(self.stopped)
        episode = self.tools.open(task.images, task.functions)
        return Attempt(task, episode, self.settings, limits or self.settings.limits, number)

    async def end(self, attempt: Attempt, error: BaseException | None = None) -> None:
        """Close the episode, then score, record and count the attempt. Ending it again does nothing.

        Raises:
            TooManyFaults: The run must stop.
        """
        if not attempt.is_open:
            return
        attempt.is_open = False
        attempt.episode.inner.close()
        await asyncio.to_thread(self._conclude, attempt, error)
        if error is None:
            self.count(attempt.fault)
        elif isinstance(error, Exception):  # some trainers only log it, and train on the rest
            self.count(f"{type(error).__name__}: {error}")

    def count(self, fault: str) -> None:
        """Count a trajectory, with the cause of its fault if it had one."""
        self._latest.append(bool(fault))
        if not fault:
            return
        log.warning("A rollout is left out of training after a fault: %s", fault)
        settings, faults = self.settings, sum(self._latest)
        if faults > settings.max_fault_rate * settings.fault_window:
            self.stopped = (
                f"{faults} of the last {len(self._latest)} rollouts faulted, and max_fault_rate allows "
                f"{settings.max_fault_rate:.0%} of {settings.fault_window}. See `toolshed status`, then "
                f"resume from the last checkpoint. The last fault: {fault}"
            )
            raise TooManyFaults(self.stopped)

    def close(self) -> None:
        """Write the run folder's summary, and wait for tracing. Also done when the process exits."""
        if self._recording:
            self._recording.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _conclude(self, attempt: Attempt, error: BaseException | None) -> None:
        if error is None:
            attempt.mark()
        if self._recording:
            self._recording.add(attempt.record(f"{type(error).__name__}: {error}" if error else ""))
