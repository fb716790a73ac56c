"""What becomes of a call that failed: it is checked on other replicas, tried again, or given up."""

from __future__ import annotations

import time
from typing import NamedTuple, Protocol

from toolshed.runtime.config import ToolConfig
from toolshed.runtime.pool.health import Judge
from toolshed.runtime.pool.replicas import Replica, Replicas
from toolshed.runtime.pool.scheduler import Job, Scheduler
from toolshed.runtime.pool.sessions import lost
from toolshed.runtime.pool.stats import PoolStats
from toolshed.runtime.transport.messages import Answer, Broken, Loaded


class Run(NamedTuple):
    """Where and when a job last ran."""

    replica: Replica
    started: float
    seconds: float = 0.0
    kept_s: float = 0.0


class _Revision(Protocol):
    config: ToolConfig
    loaded: Loaded | None
    replicas: Replicas
    queue: Scheduler
    judge: Judge
    stats: PoolStats

    def finish(self, job: Job, answer: Answer, run: Run | None = None) -> None: ...

    def fail(self, job: Job, cause: str, acted: bool, run: Run | None = None) -> None: ...


class Recovery:
    def __init__(self, revision: _Revision) -> None:
        self._revision = revision
        #: Errors that wait for a starting replica to check them.
        self.unchecked: list[tuple[Job, Answer, Run]] = []

    def after_success(self, job: Job, replica: Replica) -> None:
        """A job that had failed before has succeeded."""
        for other in {*job.erred_on, *job.faulted_on} - {replica}:
            self._revision.judge.contradicted(other.health)

    def after_error(self, job: Job, answer: Answer, run: Run) -> None:
        """A pure call's `tool_error` is an answer only once every replica has given it."""
        if not (job.call.episode or answer.blameless):  # those say nothing about the replica
            self._revision.judge.failed(run.replica.health, job.method, job.key if self._is_lone() else None)
        if job.key and not answer.blameless:
            job.erred_on += (run.replica,)
            self._check(job, answer, run)
        else:
            self._accept(job, answer, run)

    def after_fault(self, job: Job, answer: Answer, run: Run) -> None:
        if not (job.call.episode or answer.blameless):
            self._revision.judge.failed(run.replica.health, job.method)
            job.faulted_on += (run.replica,)
        self._retry(job, run, answer.body.text, answer.body.side_effects)

    def after_breakdown(self, jobs: list[Job], broken: Broken, run: Run) -> None:
        if jobs[0].call.episode and not self._acts(jobs[0]):
            self._revision.fail(jobs[0], lost(broken.cause), False, run)
        elif len(jobs) == 1:
            self._retry(jobs[0], run, broken.cause)
        else:
            if broken.out_of_memory:
                self._revision.queue.shrink(len(jobs))
            for job in reversed(jobs):  # any of them may be the cause, so none counts it as a failure
                job.alone = not broken.out_of_memory
                self.requeue(job)

    def maintain(self) -> None:
        unchecked, self.unchecked = self.unchecked, []
        for waiting in unchecked:
            self._check(*waiting)

    def requeue(self, job: Job, replica: Replica | None = None) -> None:
        """Run a job again before others, on the given replica or on any."""
        if not job.waiters:
            self._revision.finish(job, Answer("lost"))
            return
        self._revision.stats.retries += 1
        job.queued_at = time.monotonic()
        if replica is None:
            self._revision.queue.add(job, first=True)
        else:
            replica.pinned.appendleft(job)

    def _check(self, job: Job, answer: Answer, run: Run) -> None:
        revision = self._revision
        if witness := self._other_than(job.erred_on):
            self.requeue(job, witness)
        elif all(replica.health.condemned for replica in job.erred_on):
            self.requeue(job)  # for the replacement
        elif (
            len(job.erred_on) == 1
            and revision.replicas.expects_more
            and time.monotonic() - run.started < revision.config.timeout
        ):
            self.unchecked.append((job, answer, run))
        else:
            self._accept(job, answer, run)

    def _accept(self, job: Job, answer: Answer, run: Run) -> None:
        if len(set(job.erred_on)) > 1:
            for replica in job.erred_on:
                self._revision.judge.confirmed(replica.health, job.method)
        elif not answer.blameless:
            run.replica.health.errors_at += [time.monotonic()] * len(job.waiters)
        self._revision.finish(job, answer, run)

    def _retry(self, job: Job, run: Run, cause: str, acted: bool | None = None) -> None:
        job.failures += 1
        if acted is None:
            acted = self._acts(job)
        if acted:
            note = "It may have had an effect, so it was not repeated."
        elif job.call.episode:
            note = "It may have changed the episode's session, so it was not repeated."
        elif job.failures > self._revision.config.max_retries:
            note = f"It was tried {job.attempts} times."
        else:
            job.alone = True
            failed_on = job.faulted_on + job.erred_on
            self.requeue(job, self._other_than(failed_on) if failed_on else None)
            return
        self._revision.fail(job, f"{cause.rstrip('.')}. {note}", acted, run)

    def _other_than(self, tried: tuple[Replica, ...]) -> Replica | None:
        """The replica that is likeliest to give a sound answer soon."""
        judge, ready = self._revision.judge, self._revision.replicas.ready
        others = [each for each in ready if each not in tried and not each.health.condemned]
        return min(
            others,
            key=lambda each: (judge.rests(each.health), len(each.pinned), len(each.running)),
            default=None,
        )

    def _acts(self, job: Job) -> bool:
        assert self._revision.loaded is not None
        method = self._revision.loaded.spec.methods.get(job.method)
        return method is not None and method.acts(in_episode=bool(job.call.episode))

    def _is_lone(self) -> bool:
        """Whether the tool has one replica, which keeps no state that a restart would lose."""
        assert self._revision.loaded is not None
        listed = self._revision.loaded.spec.listed()
        has_state = any(method.side_effects or method.in_session for method in listed)
        return len(self._revision.replicas.all) == 1 and not has_state
