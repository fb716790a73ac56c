"""A pool's way to one worker: a shortcut where there is one, and Ray for whatever has object references.

A tool runs on its worker's main thread. So the shortcut is answered inside a Ray call, `attend`, which has
to be dismissed before any other Ray call can run. Calls keep their order across the two ways.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import Any

import ray

from toolshed._util.event_loop import spawn
from toolshed.runtime.transport.local_socket import Shortcut

_CAUSE_S = 3.0


class WorkerLine:
    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._shortcut: Shortcut | None = None
        self._attending: Any = None

    @property
    def is_near(self) -> bool:
        return self._shortcut is not None

    async def open_shortcut(self) -> None:
        self._shortcut = await Shortcut.invite(self.through_ray().dial.remote)

    def ask(self, method: str, *args: Any) -> Awaitable[Any]:
        """Send a call at once. It has no object reference, and nor has its answer. It fails as Ray's do."""
        if self._shortcut is None:
            sent: Awaitable[Any] = getattr(self._actor, method).remote(*args)
            return sent
        if self._attending is None:
            self._attending = self._actor.attend.remote()
            spawn(_close_on_failure(self._shortcut, self._attending))
        return _answer(self._shortcut.ask(method, *args), self._attending)

    def through_ray(self) -> Any:
        """The actor, free to take a call."""
        if self._shortcut is not None and self._attending is not None:
            self._shortcut.dismiss()
            self._attending = None
        return self._actor

    def kill(self) -> None:
        ray.kill(self._actor)
        if self._shortcut is not None:
            self._shortcut.close()


async def _answer(answer: asyncio.Future[Any], attending: Any) -> Any:
    try:
        return await answer
    except ConnectionResetError:
        with contextlib.suppress(TimeoutError):  # Ray knows why, such as a lack of memory, if it has noticed
            await asyncio.wait_for(attending, _CAUSE_S)
        raise ray.exceptions.RayActorError from None


async def _close_on_failure(shortcut: Shortcut, attending: Any) -> None:
    """If `attend` fails, nobody answers the shortcut."""
    try:
        await attending
    except ray.exceptions.RayError:
        shortcut.close()
