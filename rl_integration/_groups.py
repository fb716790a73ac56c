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
        self.members = self.undecided = self.lost = self.survivors = 0
        self.rewards: list[float] = []
        self.decided = asyncio.Event()
        self.recent = recent


class Member:
    def __init__(self, group: Group) -> None:
        self.group, self._is_decided = group, False

    def decide(self, reward: float | None, survives: bool = False) -> None:
        """Report this rollout's reward. With None it is lost, unless it `survives` on another's scoring."""
        if self._is_decided:
            return
        self._is_decided = True
        if reward is not None:
            self.group.rewards.append(reward)
            self.group.recent.append(reward)
        if survives or reward is not None:
            self.group.survivors += 1
        else:
            self.group.lost += 1
        self.group.undecided -= 1
        if not self.group.undecided:
            self.group.decided.set()

    async def neutral_reward(self) -> float:
        """The mean of the others, whose advantage is 0. With no other, the mean of the latest rollouts."""
        self.decide(None)
        await self.group.decided.wait()
        return fmean(self.group.rewards or self.group.recent or [0.0])

    async def is_sole_survivor(self) -> bool:
        """Whether all other rollouts of its group were lost. Call `decide` first."""
        await self.group.decided.wait()
        return self.group.survivors == 1 and self.group.lost > 0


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
        group.undecided += 1
        group.decided.clear()
        member = Member(group)
        try:
            yield member
        finally:
            member.decide(None)
            group.members -= 1
            if not group.members:
                del self._open[key]
