"""A pool's revisions of its tool: which one a call goes to, and how a new one takes over from the old.

An episode keeps to the revision that first answered it. Clients' heartbeats say which revisions their open
episodes use, and an old revision stops once there are none, or at its deadline.
"""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections.abc import Callable

from toolshed.runtime.pool.mailbox import Mailbox
from toolshed.runtime.pool.revision import PoolPlan, Revision
from toolshed.runtime.pool.scheduler import Job
from toolshed.runtime.transport.messages import HEARTBEAT_S, Broken, Call, Fault, Heartbeat, Loaded, Reply

#: By this long after a call, its client's heartbeats name the revision that answered it.
_SETTLE_S = 2.5 * HEARTBEAT_S
_POLL_S = 0.1


class Revisions:
    """`make` builds a revision. With a `Loaded`, that takes only workers that were loaded from the same."""

    def __init__(
        self, plan: PoolPlan, first: Loaded | None, make: Callable[[PoolPlan, Loaded | None], Revision]
    ) -> None:
        self._make = make
        self.current = make(plan, first)
        self.older: list[Revision] = []
        self._held: list[tuple[Mailbox, Job]] = []  # calls that wait to learn which revision they go to
        self._is_swapping = False
        self._heartbeats: dict[str, Heartbeat] = {}  # each client's latest
        self._silent_s: dict[str, float] = {}

    @property
    def all(self) -> list[Revision]:
        return [*self.older, self.current]

    @property
    def queued(self) -> int:
        return len(self._held) + sum(revision.queued for revision in self.all)

    def route(self, mailbox: Mailbox, call: Call, now: float) -> None:
        current = self.current
        if call.revision in ("", current.id) and not current.is_retiring:
            current.admit(mailbox, call, now)
            return
        named = next((each for each in self.all if each.id == call.revision and not each.is_closed), None)
        if named and not (named is current and self._is_swapping and call.may_move):
            named.admit(mailbox, call, now)
        elif self._is_swapping or not (current.loaded or current.replicas.is_down):
            job = mailbox.jobs[call.id] = Job(call.method, None, call, call.priority, None, now)
            job.waiters[mailbox, call.id] = now
            self._held.append((mailbox, job))
        elif not current.is_closed and (not call.revision or not current.id or _may_move(call, current.id)):
            current.admit(mailbox, call, now)
        else:
            text = (
                f"{current.source.name}.{call.method} failed: the tool was changed or removed during this "
                "episode, and the version that the episode began with has stopped. Begin a new episode."
            )
            current.reply(mailbox, Reply(call.id, "fault", Fault(text, False)))

    def heard(self, heartbeat: Heartbeat) -> None:
        self._heartbeats[heartbeat.client], self._silent_s[heartbeat.client] = heartbeat, 0.0
        for revision in self.all:
            revision.sessions.renew(heartbeat.episodes)

    def maintain(self, now: float, elapsed: float) -> None:
        for client in list(self._silent_s):
            self._silent_s[client] += elapsed
            if self._silent_s[client] > self.current.config.sessions.lease:
                del self._silent_s[client], self._heartbeats[client]
        if self._held and not self._is_swapping:
            held, self._held = self._held, []
            for mailbox, job in held:
                if job.waiters:
                    self.route(mailbox, job.call, now)
        for revision in self.all:
            revision.maintain(now, elapsed)
        for revision in [each for each in self.older if self.has_drained(each)]:
            self.older.remove(revision)
            revision.replicas.stop()

    def has_drained(self, revision: Revision) -> bool:
        """Whether a retiring revision can stop without failing a call."""
        if revision.busy or revision.queued or len(revision.sessions):
            return False
        wanted = {each for beat in self._heartbeats.values() for each in beat.used}
        if not (self._is_swapping and revision is self.current):  # or those episodes wait for the new one
            wanted |= {each for beat in self._heartbeats.values() for each in beat.offered}
        is_quiet = time.monotonic() - revision.last_call_at > _SETTLE_S
        return revision.is_closed or (is_quiet and revision.id not in wanted)

    async def reload(self, plan: PoolPlan, in_place: bool, drain_s: float) -> Loaded | Broken:
        """Load a new revision beside the current one or, `in_place`, once that has drained and stopped."""
        old = self.current
        in_place |= bool(old.loaded and old.loaded.spec.exclusive)  # two revisions must not drive one robot
        if in_place:
            self._is_swapping = True
            old.retire(drain_s)
            while not self.has_drained(old):
                await asyncio.sleep(_POLL_S)
            old.is_closed = True
            old.replicas.stop()
        new = self._make(plan, None)
        loaded = await new.await_loading(every_replica=True)
        if isinstance(loaded, Broken):
            new.replicas.stop()
            if in_place:
                self.current = self._make(old.plan, old.loaded)
        else:
            while any(each.id == new.id and not each.is_closed for each in self.all):  # as for new resources
                new.id += "+"
            loaded = new.loaded = dataclasses.replace(loaded, revision=new.id)
            self.current = new
            if not in_place:
                old.retire(drain_s)
                self.older.append(old)
        self._is_swapping = False
        return loaded


def _may_move(call: Call, revision: str) -> bool:
    """A revision's id starts with the hash of its schemas, which the episode's model has been shown."""
    return call.may_move and call.revision.partition("-")[0] == revision.partition("-")[0]
