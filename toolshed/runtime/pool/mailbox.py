"""Where a client's replies wait until it asks for them."""

from __future__ import annotations

import asyncio
import time

from toolshed.runtime.pool.scheduler import Job
from toolshed.runtime.transport.messages import Reply

_HEARTBEAT_S = 5.0  # a waiting client is sent away this often, and shows that it lives by coming back
_EXPIRY_S = 60.0


class Mailbox:
    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}  # by call id
        self.lent: dict[int, Reply] = {}  # replies with segments, until the client says that it holds them
        self.wants_room = False
        self._replies: list[Reply] = []
        self._visitor: asyncio.Future[None] | None = None
        self._seen_at = time.monotonic()

    def post(self, reply: Reply) -> None:
        self.jobs.pop(reply[0], None)
        self._replies.append(reply)
        self.wake()

    def wake(self) -> None:
        if self._visitor is not None and not self._visitor.done():
            self._visitor.set_result(None)

    async def collect(self, wait: bool) -> list[Reply]:
        """The replies so far, after waiting for the first. A newer visit sends the older one away."""
        self._seen_at = time.monotonic()
        self.wake()
        if wait and not self._replies:
            self._visitor = asyncio.get_running_loop().create_future()
            await self._visitor
        replies, self._replies = self._replies, []
        return replies

    def is_abandoned(self, now: float) -> bool:
        if now - self._seen_at > _HEARTBEAT_S:
            self.wake()
        return now - self._seen_at > _EXPIRY_S
