"""Handing tasks to Slurm through submitit. Tasks that ask for the same resources form one array.

The stages of a run are jobs of their own, each of which waits for the one before it.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil
import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError, environment_variables

from toolshed.errors import ConfigError, StartError
from toolshed.runtime.cluster.slurm import DEFAULT_ARRAY_SIZE, job_states, max_array_size, slurm

from ..running.driver import describe_plan
from ..running.sweep import Sweep
from .node import run_rank
from .request import Request
from .script import executor_for
from .submission import Submission


def dry_run(sweep: Sweep, requests: Sequence[Request]) -> None:
    """Print each job's script and GPU packing. Slurm is not asked, so this works anywhere."""
    submission = Submission.under(sweep.root)
    for request, indices in _arrays(sweep, requests, lambda: DEFAULT_ARRAY_SIZE):
        if (before := _before(sweep, indices[0])) is not None:
            request = _after(request, f"JOB_OF_{sweep.tasks[before].stage.upper()}")
        print(executor_for(submission, request, sweep, indices).script(len(indices)))
        lines = [request.summary, *request.packing.splitlines()]
        lines += [line for index in indices for line in describe_plan(sweep.tasks[index]).splitlines()]
        print("".join(f"# {line}\n" for line in lines), flush=True)


def precheck(sweep: Sweep, requests: Sequence[Request]) -> None:
    """Let Slurm judge every request before any is submitted. It would queue some that can never start."""
    submission = Submission.under(sweep.root)
    for request, indices in _arrays(sweep, requests, max_array_size):
        script = executor_for(submission, request, sweep, indices).script(len(indices))
        if sweep.tasks[indices[0]].settings["cluster"]["precheck"]:
            if request.container:
                request.container.require_runtime()
            try:
                with submitit.helpers.clean_env():
                    slurm("sbatch", "--test-only", script=script)
            except StartError as error:
                raise StartError(f"{error}\nThe request was: {request.summary}.") from error


def still_running(sweep: Sweep) -> Submission | None:
    """The jobs of an earlier command that is doing this very work, so that it is not submitted twice."""
    earlier = Submission.all_under(sweep.root)
    states = job_states(sweep.root / "slurm") if earlier else {}
    folders = [task.folder for task in sweep.tasks]
    for submission in earlier:
        active = {
            index: job for index, job in submission.ids().items() if job in states and not states[job].ended
        }
        for index, job in active.items():
            # Of a run's stages, those that have finished meanwhile are no longer asked for.
            if [t.folder for t in submission.sweep.tasks if not t.stage or t.folder in folders] == folders:
                return submission
            if (folder := submission.sweep.tasks[index].folder) in folders:
                raise ConfigError(f"Job {job} is working on {folder}. Wait for it, or run: scancel {job}")
    return None


def submit(sweep: Sweep, requests: Sequence[Request]) -> Submission:
    precheck(sweep, requests)
    arrays = list(_arrays(sweep, requests, max_array_size))
    submission = Submission.under(sweep.root)
    secrets = submission.save(sweep)
    _warn_if_not_shared(submission.folder)
    for task, request in zip(sweep.tasks, requests, strict=True):
        if request.container:  # only a folder that exists can be mounted
            task.out.mkdir(parents=True, exist_ok=True)
    ids: dict[int, str] = {}
    try:
        with submitit.helpers.clean_env(), environment_variables(**secrets):
            for request, indices in arrays:
                if (before := _before(sweep, indices[0])) is not None:
                    request = _after(request, ids[before])
                folders = [str(submission.folder)] * len(indices)
                extras = [requests[index].extra_gpus for index in indices]
                executor = executor_for(submission, request, sweep, indices)
                jobs = executor.map_array(run_rank, folders, indices, extras)
                ids |= {index: job.job_id for index, job in zip(indices, jobs, strict=True)}
    except (FailedJobError, FailedSubmissionError) as error:
        if ids:
            slurm("scancel", *ids.values())
        raise StartError(f"Slurm refused:\n{str(error).strip()}") from error
    submission.save_ids(ids)
    return submission


def _before(sweep: Sweep, index: int) -> int | None:
    """The task that this one waits for."""
    task = sweep.tasks[index]
    return index - 1 if task.stage and index and sweep.tasks[index - 1].out == task.out else None


def _after(request: Request, job: str) -> Request:
    waiting = {"dependency": f"afterok:{job}", "kill-on-invalid-dep": "yes"}
    options = request.parameters["additional_parameters"] | waiting
    return dataclasses.replace(request, parameters=request.parameters | {"additional_parameters": options})


def _arrays(
    sweep: Sweep, requests: Sequence[Request], site_limit: Callable[[], int]
) -> Iterator[tuple[Request, list[int]]]:
    """Tasks beyond the site's limit form further arrays, which share `cluster.array_parallelism`."""
    alike: dict[str, list[int]] = {}
    for index, request in enumerate(requests):
        key = str(index) if sweep.tasks[index].stage else repr((request.parameters, request.container))
        alike.setdefault(key, []).append(index)
    for indices in alike.values():
        request, cluster = requests[indices[0]], sweep.tasks[indices[0]].settings["cluster"]
        size = 1 if len(indices) == 1 else cluster["max_array_size"] or site_limit()
        for start in range(0, len(indices), size):
            part = indices[start : start + size]
            share = {"array_parallelism": max(1, cluster["array_parallelism"] * len(part) // len(indices))}
            yield dataclasses.replace(request, parameters=request.parameters | share), part


def _warn_if_not_shared(folder: Path) -> None:
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(m.mountpoint)]
    if mounts and max(reversed(mounts), key=lambda m: len(m.mountpoint)).fstype == "tmpfs":
        print(
            f"warning: {folder} is in this host's memory, where other nodes cannot see it.", file=sys.stderr
        )
