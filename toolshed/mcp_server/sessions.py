"""The episodes of a server's clients, which are let go when nobody has used them for a while."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from toolshed.errors import BadCall, ToolFault

if TYPE_CHECKING:
    from toolshed.runtime.episode.episode import Episode

MAX_KEPT = 1000  # images and variables in one session


@dataclass
class Session:
    handle: str
    episode: Episode
    users: int = 0
    closing: bool = False
    expiry: asyncio.TimerHandle | None = None

    @property
    def kept(self) -> int:
        return self.episode.num_images + len(self.episode.variables)


class Sessions:
    """For use on one event loop.

    Args:
        begin: Makes a new episode.
        idle_s: How long a session outlives its last call.
        most: How many sessions there may be.
        single: There is one client, so its session needs no handle.
    """

    def __init__(self, begin: Callable[[], Episode], idle_s: float, most: int, single: bool) -> None:
        self._begin, self._idle_s, self._most, self._single = begin, idle_s, most, single
        self._open: dict[str, Session] = {}
        self._expired_unnoticed = False

    @contextlib.contextmanager
    def use(self, handle: object) -> Iterator[Session]:
        """The session with this handle, or a new one for None. One that ends up empty is not kept."""
        session = self._find(handle)
        if session.expiry:
            session.expiry.cancel()
        session.users += 1
        try:
            yield session
        finally:
            session.users -= 1
            if not session.users:
                session.episode.calls.clear()  # their arguments may hold whole images
                if session.closing or not session.kept:
                    self._drop(session)
                else:
                    session.expiry = asyncio.get_running_loop().call_later(
                        self._idle_s, self._expire, session
                    )

    def _find(self, handle: object) -> Session:
        if self._single:
            unnoticed, self._expired_unnoticed = self._expired_unnoticed, False
            if unnoticed:  # say so once, or image_index 0 would silently come to mean another image
                raise BadCall(f"The session expired after {self._idle_s:g} s idle. Add the images again.")
            handle = next(iter(self._open), None)
        if handle is None or handle == "":
            if len(self._open) >= self._most:
                raise ToolFault(
                    f"All {self._most} sessions are in use. Close one, or wait for one to expire."
                )
            handle = secrets.token_hex(12)
            self._open[handle] = Session(handle, self._begin())
        if not isinstance(handle, str) or handle not in self._open:
            raise BadCall(
                f"There is no such session: it was closed, or expired after {self._idle_s:g} s idle. "
                "Leave out the handle to begin another, and add the images again."
            )
        return self._open[handle]

    def _expire(self, session: Session) -> None:
        self._expired_unnoticed = True
        self._drop(session)

    def _drop(self, session: Session) -> None:
        del self._open[session.handle]
        session.episode.close()
