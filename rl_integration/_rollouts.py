"""What the trainers' adapters share: an episode for each trajectory, scoring, faults, and the records."""

from __future__ import annotations

import asyncio
import collections
import importlib.util
import logging
import os
from collections.abc import Awaitable, Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from toolshed._util.settings import parse_settings
from toolshed.agent import Checkpoint
from toolshed.errors import ToolFault, ToolshedError
from toolshed.grading import Grader, InvalidScore, ScorerFault, episode_context
from toolshed.runtime.episode.retry import Retries
from toolshed.tools_yaml import read_tools_yaml

from ._problem import Problem
from ._recording import Recording
from ._settings import Settings
from ._tools import Tools, connect
from ._training_rollout import TrainingRollout

if TYPE_CHECKING:
    from toolshed import ToolkitClient

log = logging.getLogger(__name__)
T = TypeVar("T")


class TooManyFaults(ToolshedError, RuntimeError):
    """So many trajectories faulted that the rest would be a biased sample."""


class Rollouts:
    """One process's trajectories against one set of tools. The keywords are those of `Settings`.

    Attributes:
        stopped: Why the run must stop, once it must.
        gives_rewards: False where the trainer has a reward function of its own, and scores are only recorded.
    """

    def __init__(self, tools: Tools, **settings: Any) -> None:
        self.tools = tools
        self.settings = parse_settings(Settings, settings, "toolshed")
        self.prompt = self.settings.changed()
        self.prompt.check_tools_suffice(tools.schemas)
        self.stopped, self.gives_rewards = "", True
        self._grader = Grader(self.settings)
        self._recording = Recording(self.settings, tools) if self.settings.out else None
        self._latest: collections.deque[bool] = collections.deque(maxlen=self.settings.fault_window)
        if self.settings.out:  # to be copied beside the weights that this training makes
            Checkpoint.trained_with(self.prompt, tools.schemas, tools.toolkit).save(
                self.settings.out.expanduser()
            )

    @classmethod
    def of(cls, toolkit: ToolkitClient, functions: Collection[str] | None = None, **settings: Any) -> Self:
        """Over a client that the caller has, with all of its functions or some."""
        return cls(Tools.of(toolkit, functions), **settings)

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], trainer_limits: Mapping[str, int] | None = None, /, **settings: Any
    ) -> Self:
        """Over a `tools.yaml`, whose `toolshed:` section the other arguments override. Blocks to connect."""
        file = read_tools_yaml(path)
        settings = file.settings | settings
        if trainer_limits:
            settings["limits"] = {**(settings.get("limits") or {}), **trainer_limits}
        if "project" in file.trace and "tracing" not in settings:
            name = Path(file.trace.get("name", file.trace["project"])).name
            settings.setdefault("out", Path("outputs", "rollouts", name))
            settings["tracing"] = file.trace | {"weave": importlib.util.find_spec("weave") is not None}
        return cls(Tools(connect(file.place), file.schemas, file.targets), **settings)

    async def run(
        self, problem: Problem, play: Callable[[TrainingRollout], Awaitable[T]]
    ) -> tuple[TrainingRollout, T]:
        """Let `play` drive a rollout, and a new one after a fault. Returns the last, with its result.

        Raises:
            TooManyFaults: The run must stop.
        """
        retries = Retries(self.settings.retries)
        while True:
            rollout = self.begin(problem, retries.attempts)
            try:
                result = await play(rollout)
                await self.score(rollout)
            except BaseException as error:
                await asyncio.shield(self.end(rollout, error))
                raise
            acted = rollout.episode.had_side_effects
            if not await retries.again(faulted=bool(rollout.fault), had_side_effects=acted):
                await self.end(rollout)
                return rollout, result
            log.warning("Repeating a rollout of step %s after a fault: %s", problem.step, rollout.fault)

    def begin(self, problem: Problem, attempts: int = 1) -> TrainingRollout:
        """Open an episode, for a trainer that cannot be asked to play again. `score` and `end` follow."""
        if self.stopped:
            raise TooManyFaults(self.stopped)
        functions, selection = problem.functions, problem.extra.get("tool_selection")
        if selection is not None and len(selection):  # as in verl, names of other tools are passed over
            functions = set(self.tools.targets if functions is None else functions) & set(selection)
        episode = self.tools.open(problem.images, functions, episode_context(problem.extra))
        return TrainingRollout(problem, episode, self.prompt, attempts)

    async def score(self, rollout: TrainingRollout) -> None:
        """Close the episode, and score the rollout if it has a truth. A scorer's outage is its fault.

        Raises:
            InvalidScore: A user's scorer gave no reward from 0 to 1. That stops the run.
        """
        try:
            rollout.sessions = {} if rollout.fault else await rollout.episode.aclose_sessions()
        except ToolFault as error:
            rollout.fault = str(error)
        finally:
            rollout.episode.close()
        if rollout.fault or rollout.problem.truth is None:
            return
        record = await asyncio.to_thread(rollout.record, self.settings)
        try:
            await self._grader.grade(record, self.settings.variant)
        except (ScorerFault, InvalidScore) as error:
            if not self.gives_rewards:
                log.warning("A rollout is recorded without scores: %s", error)
            elif isinstance(error, ScorerFault):
                rollout.fault = str(error)
            else:
                self.stopped = str(error)
                raise
        else:
            rollout.graded = {key: record[key] for key in ("input", "output", "scores")}

    async def end(self, rollout: TrainingRollout, error: BaseException | None = None) -> None:
        """Close the episode, then record and count the rollout. Ending it again does nothing.

        Raises:
            TooManyFaults: The run must stop.
        """
        if not rollout.is_open:
            return
        rollout.is_open = False
        rollout.episode.close()
        cause = f"{type(error).__name__}: {error}" if error else ""
        if recording := self._recording:
            await asyncio.to_thread(lambda: recording.add(rollout.record(self.settings, cause)))
        if error is None or isinstance(error, Exception):  # some trainers only log one, and train on the rest
            self.count(cause or rollout.fault)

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
        self._grader.close()
        if self._recording:
            self._recording.close()
