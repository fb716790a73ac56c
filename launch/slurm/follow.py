"""Following submitted jobs to their end, and saying why one failed."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable

from toolshed.errors import StartError
from toolshed.runtime.cluster.slurm import INTERRUPTED, JobState, job_states, slurm

from ..running.logs import last_lines
from ..running.sweep import RunResult
from .submission import Submission

CONTROLLER_OUTAGE_S = 600.0
_ADVICE = {
    "OUT_OF_MEMORY": "Raise cluster.mem_gb.",
    "TIMEOUT": "Raise cluster.time or cluster.max_requeues, or run the same command again to go on.",
    "CANCELLED": "The same command resumes it.",
}


def follow(submission: Submission, until: Callable[[], bool] = lambda: False) -> list[RunResult] | None:
    """Each task's outcome once all jobs have ended, or None as soon as `until()` holds."""
    ids = submission.ids()
    outcomes: dict[int, RunResult] = {}
    shown: dict[str, str] = {}
    started = answered = time.monotonic()
    while len(outcomes) < len(ids):
        try:
            states = job_states(submission.folder)
        except StartError:
            if time.monotonic() - answered > CONTROLLER_OUTAGE_S:
                raise
        else:
            answered = time.monotonic()
            for index, job in ids.items():
                state = states.get(job, JobState())
                if index not in outcomes and shown.get(job) != str(state):
                    shown[job] = str(state)
                    print(f"Job {job}: {state}", file=sys.stderr, flush=True)
                if index not in outcomes and state.ended and not _requeued(submission, index, job, state):
                    outcomes[index] = submission.outcome(index) or _explain(submission, job, state)
        # Quick at first, for short jobs; then sparing, for the controller.
        next_look = time.monotonic() + min(15.0, 1 + (time.monotonic() - started) / 60)
        while len(outcomes) < len(ids) and time.monotonic() < next_look:
            if until():
                return None
            time.sleep(0.25)
    return [outcomes[index] for index in sorted(ids)]


def _requeued(submission: Submission, index: int, job: str, state: JobState) -> bool:
    """Requeue a job that was cut off before it could requeue itself."""
    outcome = submission.outcome(index)
    limit = submission.sweep.tasks[index].settings["cluster"]["max_requeues"]
    if state.state not in INTERRUPTED or (outcome and not outcome.error) or submission.attempts(job) > limit:
        return False
    try:
        slurm("scontrol", "requeue", job)
    except StartError as error:
        print(f"Job {job} cannot be requeued. {error}", file=sys.stderr)
        return False
    return True


def _explain(submission: Submission, job: str, state: JobState) -> RunResult:
    """A job that ended without a word from its first node."""
    lines = [f"Job {job} ended without a result: {state}. {_ADVICE.get(state.state, '')}".rstrip()]
    log = submission.log(job)
    if log.exists():
        culprit = re.search(r"srun: error: (\S+): tasks? (\d+)\S*: (.*)", last_lines(log, 50))
        if culprit and state.state not in _ADVICE:
            lines.append(f"Node {culprit[1]}: {culprit[3]}")
            log = submission.log(job, int(culprit[2]))
        lines += [f"Log: {log}", last_lines(log, 10)]
    elif state.state != "CANCELLED":
        lines.append(f"It wrote no log ({log}). Can the nodes see that folder?")
    return RunResult(1, error="\n".join(lines).rstrip())
