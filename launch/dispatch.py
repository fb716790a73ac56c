"""From planned runs to their results: check them, then run them here or on Slurm."""

from __future__ import annotations

import dataclasses
import sys
from pathlib import Path

from toolshed.errors import ConfigError

from .config.settings import Settings
from .local_jobs import card_sets, run_as_local_jobs, wants_local_jobs
from .preflight import require_ready
from .running.driver import by_stage, describe_plan, run_tasks
from .running.sweep import RunResult, Sweep, conclude, describe, exit_code
from .slurm.follow import follow
from .slurm.request import request_for
from .slurm.submit import dry_run, still_running, submit


def run_sweep(command: str, sweep: Sweep, only_plan: bool) -> int:
    return exit_code(results_of(command, sweep, only_plan))


def results_of(command: str, sweep: Sweep, only_plan: bool) -> dict[Path, RunResult]:
    """How each run ended, by its folder. Empty if nothing ran, or if the jobs were not waited for."""
    places = {task.settings["cluster"]["kind"] == "slurm" for task in sweep.tasks}
    if len(places) > 1:
        raise ConfigError("A sweep runs either on Slurm or from this machine. Give each its own command.")
    tried: set[str] = set()
    for settings in {task.out: task.settings for task in sweep.tasks}.values():
        needs = repr([settings.get(group) for group in ("tools", "policy", "recipe")])
        # Submitting asks a model's API and the hub, so runs with the same needs do that once.
        _check(settings, submitting=places == {True} and not only_plan and needs not in tried)
        tried.add(needs)
    tasks = [part for task in sweep.tasks for part in by_stage(task, apart=places == {True})]
    if not tasks:
        print(f"Every stage is finished. Results are in {sweep.root}")
        return {}
    sweep = dataclasses.replace(sweep, tasks=tasks)
    if places == {True}:
        return _run_on_slurm(command, sweep, only_plan)
    as_jobs = any(wants_local_jobs(task.settings["cluster"]) for task in tasks)
    if only_plan:
        print("\n".join(map(describe_plan, tasks)))
        if as_jobs:
            print(f"Each is a process of its own, up to {len(card_sets(sweep))} at once.")
        return {}
    results = conclude(sweep, run_as_local_jobs(sweep) if as_jobs else run_tasks(tasks))
    if as_jobs or sweep.multirun or len(tasks) > 1:
        print(describe(sweep, results))
    return results


def _check(settings: Settings, submitting: bool) -> None:
    cluster = settings["cluster"]
    try:
        if not cluster.get("check_in_job"):
            require_ready(settings, submitting)
    except ConfigError as error:
        if cluster.get("container"):
            raise ConfigError(
                f"{error}\nThis was checked outside the container. If the image has what is missing here, "
                "add cluster.check_in_job=true."
            ) from error
        raise


def _run_on_slurm(command: str, sweep: Sweep, only_plan: bool) -> dict[Path, RunResult]:
    alike = {(task.out, task.stage): task for task in sweep.tasks}  # a run's shards all ask for the same
    asked = {
        key: request_for(task.settings, f"toolshed-{command}-{task.stage}".rstrip("-"))
        for key, task in alike.items()
    }
    requests = [asked[task.out, task.stage] for task in sweep.tasks]
    if only_plan:
        dry_run(sweep, requests)
        return {}
    earlier = still_running(sweep)
    submission = earlier or submit(sweep, requests)
    jobs = " ".join(dict.fromkeys(job.partition("_")[0] for job in submission.ids().values()))
    print(
        f"{'Already submitted' if earlier else 'Submitted'}: job {jobs}. Logs are in {submission.folder}",
        flush=True,
    )
    if not sweep.tasks[0].settings["cluster"]["wait"]:
        return {}
    try:
        outcomes = follow(submission) or []
    except KeyboardInterrupt:
        print(
            f"The work goes on. The same command follows it again; `scancel {jobs}` ends it.", file=sys.stderr
        )
        raise
    results = submission.results() or conclude(submission.sweep, outcomes)
    print(describe(sweep, results))
    return results
