"""When a sample is run again after a fault. Pipelines and trainers share this one policy."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 30.0


@dataclass
class Retries:
    """One sample's count of attempts, of which `allowed` may follow the first."""

    allowed: int
    attempts: int = 1

    async def again(self, *, faulted: bool, had_side_effects: bool) -> bool:
        """Whether to make another attempt. If so, it first gives a worker or a server time to come back.

        An attempt that may have changed the outside world, as by moving a robot, is never repeated.
        """
        if not faulted or had_side_effects or self.attempts > self.allowed:
            return False
        await asyncio.sleep(min(FIRST_PAUSE_S * 2 ** (self.attempts - 1), LONGEST_PAUSE_S))
        self.attempts += 1
        return True
