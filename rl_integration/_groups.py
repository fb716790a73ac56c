"""The rollouts of one prompt that run in this process: a group, within which GRPO compares rewards.

A rollout that faults must not change the others' advantages, so it takes the mean of their rewards.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import uuid
from collections.abc import Hashable, Iterator
from statistics import fmean


class Group:
    def __init__(self, recent: collections.deque[float]) -> None:
        self.name = uuid.uuid4().hex[:12]
        self.members = 0  # the rollouts that are still inside `Groups.join`
        self.pending = 0  # those that have not reported yet
        self.faults: list[bool] = []  # for each that has reported, whether it faulted
        self.rewards: list[float] = []
        self.all_reported = asyncio.Event()
        self.recent = recent  # the latest rewards of all groups


class Member:
    def __init__(self, group: Group) -> None:
        self.group, self._has_reported = group, False

    def report(self, reward: float | None, faulted: bool = False) -> None:
        """Only the first report counts. There is no reward after a fault, or if the trainer scores."""
        if self._has_reported:
            return
        self._has_reported = True
        if reward is not None:
            self.group.rewards.append(reward)
            self.group.recent.append(reward)
        self.group.faults.append(faulted)
        self.group.pending -= 1
        if not self.group.pending:
            self.group.all_reported.set()

    async def neutral_reward(self) -> float:
        """The mean of the others, whose advantage is 0. With no other, the mean of the latest rollouts."""
        self.report(None, faulted=True)
        await self.group.all_reported.wait()
        return fmean(self.group.rewards or self.group.recent or [0.0])

    async def all_others_faulted(self) -> bool:
        """Whether its group has other rollouts, and only this one did not fault. Call `report` first."""
        await self.group.all_reported.wait()
        return self.group.faults.count(False) == 1 and any(self.group.faults)


class Groups:
    """For one event loop. A rollout joins before its first `await`, so that the others wait for it."""

    def __init__(self) -> None:
        self._open: dict[Hashable, Group] = {}
        self._recent: collections.deque[float] = collections.deque(maxlen=256)

    @property
    def is_idle(self) -> bool:
        return not self._open

    @contextlib.contextmanager
    def join(self, key: Hashable) -> Iterator[Member]:
        group = self._open.setdefault(key, Group(self._recent))
        group.members += 1
        group.pending += 1
        group.all_reported.clear()
        member = Member(group)
        try:
            yield member
        finally:
            member.report(None, faulted=True)  # a rollout that raised has not reported yet
            group.members -= 1
            if not group.members:
                del self._open[key]
