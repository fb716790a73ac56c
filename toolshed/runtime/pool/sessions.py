"""A pool's record of its sessions: which replica keeps each, which wait for a place, and which are lost.

An episode first sends `open_session` with its context, which the pool only notes. The worker runs it just
before the episode's first real call. So a call for an episode that the pool does not know is never a first
call: its session was lost, and must not silently start afresh.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from toolshed.runtime.config import SessionConfig
from toolshed.runtime.pool.replicas import Replica
from toolshed.runtime.pool.scheduler import Job
from toolshed.runtime.transport.messages import BATCH, Answer, Call, Fault
from toolshed.runtime.transport.payloads import pack_result
from toolshed.sdk.spec import CLOSE_SESSION, OPEN_SESSION, SESSION
from toolshed.tool_result import ToolResult

_NOTHING = Answer("ok", pack_result(ToolResult())[0])
_UNKNOWN = "its pool was restarted, its episode has ended, or its client was silent for too long"
#: Past this share of its memory limit a replica takes no new session, so that the open ones can grow.
_NEARLY_FULL = 0.75


@dataclass(eq=False)
class _Session:
    context: Any  # as a call's argument, until the worker has opened the session
    replica: Replica | None = None
    waiting: list[Job] = field(default_factory=list)  # until it has a replica
    silent_s: float = 0.0  # since its client last said that the episode is open
    lost: str = ""  # the cause


class Sessions:
    """`finish` answers a job that no worker will run. The others go to their replica's `pinned` queue."""

    def __init__(self, tool: str, config: SessionConfig, finish: Callable[[Job, Answer], None]) -> None:
        self.config = config
        self._tool = tool
        self._finish = finish
        self._all: dict[str, _Session] = {}  # by episode
        self._unplaced: dict[str, _Session] = {}  # those with calls that wait for a replica, oldest first

    def __len__(self) -> int:
        return len(self._all)

    @property
    def queued(self) -> int:
        return sum(len(session.waiting) for session in self._unplaced.values())

    def longest_wait(self, now: float) -> float:
        return next((now - session.waiting[0].queued_at for session in self._unplaced.values()), 0.0)

    def submit(self, job: Job) -> None:
        episode = job.call.episode
        session = self._all.get(episode)
        if job.method == OPEN_SESSION:
            self._all.setdefault(episode, _Session(job.call.arguments[SESSION]))
            self._finish(job, _NOTHING)
        elif session is None or session.lost:
            if job.method == CLOSE_SESSION:
                self._all.pop(episode, None)
            self._fail(job, session.lost if session else _UNKNOWN)
        elif job.method == CLOSE_SESSION:
            self._close(session, job)
        elif session.replica is None:
            session.waiting.append(job)
            self._unplaced[episode] = session
        else:
            self._pin(session, job)

    def place(self, replicas: list[Replica]) -> None:
        """Give each waiting session to the replica that has the fewest, as far as there is room."""
        while self._unplaced and (free := [each for each in replicas if self._has_room(each)]):
            episode = next(iter(self._unplaced))
            session = self._unplaced.pop(episode)
            session.replica = min(free, key=lambda replica: len(replica.sessions))
            session.replica.sessions.add(episode)
            jobs, session.waiting = session.waiting, []
            for job in jobs:
                self._pin(session, job)

    def answered(self, replica: Replica, job: Job, answer: Answer) -> None:
        if job.method == CLOSE_SESSION:
            replica.sessions.discard(job.call.episode)
        elif answer.status == "ok" and (session := self._all.get(job.call.episode)):
            session.context = None

    def replica_lost(self, replica: Replica, cause: str) -> None:
        for episode in replica.sessions & self._all.keys():
            self._all[episode].lost = self._all[episode].lost or cause
            self._all[episode].context = None
        for job in replica.pinned:
            if job.call.episode:
                self._fail(job, cause)

    def renew(self, episodes: Iterable[str]) -> None:
        for episode in episodes:
            if session := self._all.get(episode):
                session.silent_s = 0.0

    def maintain(self, now: float, elapsed: float) -> None:
        """Close the sessions whose clients have gone, and give up on those that find no place."""
        for episode, session in list(self._all.items()):
            session.silent_s += elapsed
            if session.silent_s > self.config.lease:
                self.submit(_closing(episode, now))
        config = self.config
        for episode, session in list(self._unplaced.items()):
            if now - session.waiting[0].queued_at > config.wait:
                self._refuse(
                    episode,
                    f"no replica had room for its session within {config.wait:g} s. Each keeps at most "
                    f"{config.max_open} sessions in {config.memory_gb:g} GB. Raise the tool's num_actors, "
                    "sessions.max_open or sessions.memory_gb, or run fewer episodes at once",
                )

    def refuse_waiting(self, cause: str) -> None:
        for episode in list(self._unplaced):
            self._refuse(episode, cause)

    def limit_memory(self, replica: Replica, now: float) -> None:
        """Past the limit, close a replica's largest session, whose episode then finds it lost."""
        limit, episode = self.config.memory_gb, replica.usage.largest_session
        if replica.usage.memory_bytes <= limit * 2**30 or replica.stale_usages:
            return
        replica.stale_usages = 2  # the next measurement may be from before the session has closed
        if not episode and not replica.sessions:
            replica.health.condemned = f"its closed sessions left over {limit:g} GB in use"
        elif (session := self._all.get(episode)) and not session.lost:
            session.lost = f"it was the largest when its worker passed sessions.memory_gb ({limit:g} GB)"
            replica.pinned.append(_closing(episode, now))

    def _has_room(self, replica: Replica) -> bool:
        if replica.is_leaving or replica.health.condemned:
            return False
        nearly_full = replica.usage.memory_bytes > _NEARLY_FULL * self.config.memory_gb * 2**30
        return len(replica.sessions) < self.config.max_open and not (nearly_full and replica.sessions)

    def _pin(self, session: _Session, job: Job) -> None:
        assert session.replica is not None
        if session.context is not None:
            job.call = job.call._replace(arguments=job.call.arguments | {SESSION: session.context})
        session.replica.pinned.append(job)

    def _close(self, session: _Session, job: Job) -> None:
        if session.waiting:
            self._refuse(job.call.episode, "its episode has ended")
        del self._all[job.call.episode]
        if session.replica is None:
            self._finish(job, _NOTHING)
        else:
            session.replica.pinned.append(job)

    def _refuse(self, episode: str, cause: str) -> None:
        session = self._unplaced.pop(episode)
        jobs, session.waiting = session.waiting, []
        for job in jobs:
            self._finish(job, Answer("fault", Fault(f"{self._tool}.{job.method} failed: {cause}.", False)))

    def _fail(self, job: Job, cause: str) -> None:
        self._finish(job, Answer("fault", Fault(f"{self._tool}.{job.method} failed: {lost(cause)}", False)))


def lost(cause: str) -> str:
    """The text of the fault for a lost session."""
    return (
        f"the episode's session was lost, because {cause.rstrip('.')}. Its state was private to the episode, "
        "so the sample may be run again."
    )


def _closing(episode: str, now: float) -> Job:
    """A job that closes a session, for which nobody waits."""
    call = Call(-1, CLOSE_SESSION, "", {}, BATCH, None, None, episode=episode)
    return Job(CLOSE_SESSION, None, call, BATCH, None, now)
