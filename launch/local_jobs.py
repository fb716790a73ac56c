"""Running tasks side by side on this machine, each as a job of submitit's local executor."""

from __future__ import annotations

import os
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import environment_variables

from toolshed.errors import ConfigError, ToolshedError
from toolshed.runtime.config import parse_tool_configs

from .config.settings import Settings
from .running.driver import extra_gpus, run_tasks
from .running.gpus import visible_cards
from .running.logs import last_lines
from .running.sweep import RunResult, Sweep
from .slurm.submission import Submission

_NO_TIME_LIMIT = 10**7  # minutes; the executor must have one


def wants_local_jobs(cluster: Settings) -> bool:
    return any(cluster.get(key) is not None for key in ("parallel_runs", "gpus_per_run", "run_minutes"))


def card_sets(sweep: Sweep) -> list[list[str] | None]:
    """One entry for each job that may run at once: its cards, or None for all that this process sees."""
    cluster = sweep.tasks[0].settings["cluster"]
    for key in ("parallel_runs", "gpus_per_run"):
        if any(task.settings["cluster"][key] != cluster[key] for task in sweep.tasks):
            raise ConfigError(f"cluster.{key} holds for a whole sweep. Give it one value.")
    most, each = cluster["parallel_runs"] or os.cpu_count() or 1, cluster["gpus_per_run"]
    if each:
        if each > len(cards := visible_cards()):
            raise ConfigError(f"Each run is to have {each} GPU(s), and {len(cards)} are visible here.")
        return [cards[n * each : (n + 1) * each] for n in range(min(most, len(cards) // each))]
    if (
        each is None
        and most > 1
        and any(_uses_gpus(task.settings) for task in sweep.tasks)
        and visible_cards()
    ):
        print(
            "These runs use GPUs, so they take turns. To share the cards out, set cluster.gpus_per_run.",
            file=sys.stderr,
        )
        most = 1
    return [None if each is None else []] * most


def run_as_local_jobs(sweep: Sweep) -> list[RunResult]:
    free, waiting = card_sets(sweep), list(range(len(sweep.tasks)))
    submission = Submission.under(sweep.root, "jobs")
    secrets = submission.save(sweep)
    print(f"{len(waiting)} job(s), up to {len(free)} at once. Logs are in {submission.folder}", flush=True)
    running: dict[int, tuple[submitit.Job[Any], list[str] | None]] = {}
    outcomes: dict[int, RunResult] = {}
    try:
        while waiting or running:
            while waiting and free:
                index, cards = waiting.pop(0), free.pop(0)
                with environment_variables(**secrets):
                    running[index] = _start(submission, index, cards), cards
            time.sleep(0.1)
            for index in [index for index, (job, _) in running.items() if job.done()]:
                job, cards = running.pop(index)
                free.append(cards)
                outcomes[index] = submission.outcome(index) or _explain(submission, index, job.job_id)
                print(f"[{len(outcomes)}/{len(sweep.tasks)}] {sweep.tasks[index].title}", file=sys.stderr)
    finally:
        for job, _ in running.values():
            job.cancel()
    return [outcomes[index] for index in sorted(outcomes)]


def _start(submission: Submission, index: int, cards: list[str] | None) -> submitit.Job[Any]:
    executor = submitit.LocalExecutor(submission.folder)
    minutes = submission.sweep.tasks[index].settings["cluster"]["run_minutes"] or _NO_TIME_LIMIT
    # No warning before the limit: every sample is saved as it ends.
    executor.update_parameters(timeout_min=minutes, signal_delay_s=0, stderr_to_stdout=True)
    listed = os.environ.get("CUDA_VISIBLE_DEVICES") if cards is None else ",".join(cards)
    return executor.submit(_run_job, str(submission.folder), index, listed, sys.path)


def _run_job(folder: str, index: int, cards: str | None, path: list[str]) -> None:
    """The executor sets the cards to 0, 1 and so on for every job, so the job's own are set here."""
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    if cards is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = cards
    sys.path += [entry for entry in path if entry not in sys.path]
    submission = Submission(Path(folder))
    try:
        [outcome] = run_tasks([submission.task(index)])
    except Exception as error:
        if not isinstance(error, ToolshedError):
            traceback.print_exc()
        outcome = RunResult.failure(error)
    submission.save_outcome(index, outcome)


def _explain(submission: Submission, index: int, job: str) -> RunResult:
    minutes, log = submission.sweep.tasks[index].settings["cluster"]["run_minutes"], submission.log(job)
    cause = f"was killed, or reached its limit of {minutes:g} minutes" if minutes else "was killed"
    return RunResult(
        1,
        error=f"Its process {cause}. The same command resumes it.\nLog: {log}\n{last_lines(log, 5)}".strip(),
    )


def _uses_gpus(settings: Settings) -> bool:
    attached = settings["cluster"].get("server") or settings["cluster"].get("router_name")
    tools = parse_tool_configs({} if attached else settings["tools"]).values()
    return bool(extra_gpus(settings)) or any(tool.resources.num_gpus or tool.gpu_memory_gb for tool in tools)
