"""Where a client's replies wait until it asks for them."""

from __future__ import annotations

import asyncio
import time

from toolshed.runtime.pool.scheduler import Job
from toolshed.runtime.transport.messages import Reply

_HEARTBEAT_S = 5.0  # an exchange ends after this long, and the client shows that it lives by opening another
_EXPIRY_S = 60.0


class Mailbox:
    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}  # by call id
        self.wants_room = False
        self._replies: list[Reply] = []
        self._wakeup: asyncio.Future[None] | None = None
        self._seen_at = time.monotonic()

    def post(self, reply: Reply) -> None:
        self.jobs.pop(reply.call_id, None)
        self._replies.append(reply)
        self.wake()

    def wake(self) -> None:
        if self._wakeup is not None and not self._wakeup.done():
            self._wakeup.set_result(None)

    async def collect(self, wait: bool) -> list[Reply]:
        """The replies so far, after waiting for the first. An earlier `collect` that still waits returns."""
        self._seen_at = time.monotonic()
        self.wake()
        if wait and not self._replies:
            self._wakeup = asyncio.get_running_loop().create_future()
            await self._wakeup
        replies, self._replies = self._replies, []
        return replies

    def is_abandoned(self, now: float) -> bool:
        if now - self._seen_at > _HEARTBEAT_S:
            self.wake()
        return now - self._seen_at > _EXPIRY_S
