"""A job's driver, on its first node: wait for the other nodes, then run the pipeline or be the server."""

from __future__ import annotations

import dataclasses
import os
import sys
import time
import traceback
from pathlib import Path

import submitit

from toolshed._util.files import write_json
from toolshed.errors import StartError, ToolshedError
from toolshed.runtime.cluster.ray_command import RANK_LABEL
from toolshed.runtime.cluster.ray_internals import free_resources

from ..running.driver import check_run, run_tasks
from ..running.server import host
from ..running.sweep import RunResult
from .request import starts_tools
from .submission import Submission


def drive(submission: Submission, index: int) -> RunResult:
    task = submission.task(index)
    if task.settings["cluster"].get("check_in_job") and task.settings["pipeline"]:
        check_run(task.settings)
    if starts_tools(task.settings):
        _await_nodes(submission, task.settings["cluster"]["join_timeout"])
    if "name" in task.settings:
        host(task.settings)
        return RunResult(0)
    return run_tasks([task])[0]


def _await_nodes(submission: Submission, timeout: float) -> None:
    import ray

    from toolshed.runtime.cluster.connection import connect

    connect(os.environ["RAY_ADDRESS"])
    job, deadline = submitit.JobEnvironment(), time.monotonic() + timeout
    while True:
        free = free_resources()  # until a node has reported these, no tool is planned onto it
        joined = {
            node["Labels"].get(RANK_LABEL)
            for node in ray.nodes()
            if node["Alive"] and free.get(node["NodeID"])
        }
        missing = {rank: name for rank, name in enumerate(job.hostnames) if str(rank) not in joined}
        if not missing:
            print(f"Ray is up on {', '.join(job.hostnames)}.", flush=True)
            return
        if time.monotonic() > deadline:
            nodes = ", ".join(
                f"{name} (log: {submission.log(job.job_id, rank)})" for rank, name in missing.items()
            )
            raise StartError(f"These nodes did not join within cluster.join_timeout ({timeout:g} s): {nodes}")
        time.sleep(0.2)


def main(folder: str, index: str, result: str) -> None:
    sys.path.append(os.getcwd())
    try:
        outcome = drive(Submission(Path(folder)), int(index))
    except Exception as error:
        if not isinstance(error, ToolshedError):
            traceback.print_exc()
        outcome = RunResult.failure(error)
    write_json(Path(result), dataclasses.asdict(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
