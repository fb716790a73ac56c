"""The preflight as a Slurm job: the long job's own cluster settings, on the smallest allocation."""

from __future__ import annotations

import copy
import dataclasses
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from toolshed.errors import ToolshedError
from toolshed.runtime.cluster.slurm import minutes

from ..config.settings import Settings
from ..running.driver import by_stage
from ..running.sweep import RunPart, Sweep
from ..slurm.follow import follow
from ..slurm.request import request_for
from ..slurm.submit import precheck, submit
from .findings import Finding, attempt, failure, show
from .nodes import Machine, cards_for_one, gpu_programs, job_machines, this_machine, with_cards
from .ready import own_tools, without_cards

_MOST = {"nodes": 2, "cpus_per_node": 8, "mem_gb": 64}
_MINUTES = 30


def preflight(settings: Settings, here: bool) -> list[Finding]:
    """Print and return every finding. With `cluster=slurm` a job makes most of them, unless `here`."""
    if settings["cluster"]["kind"] != "slurm" or here:
        return show(_everything(settings, this_machine))
    findings = show(_ask_slurm(settings))
    if shutil.which("sbatch"):
        try:
            return findings + _in_a_job(settings)
        except ToolshedError as error:
            findings += show([failure("the preflight's job", error)])
    print("No job made the checks, so they are made on this machine.", file=sys.stderr, flush=True)
    return findings + show(_everything(settings, this_machine))


class PreflightJob:
    """The pipeline of that job. Its findings return as the result's headline."""

    def __init__(self, cfg: DictConfig) -> None:
        self._settings = cast(Settings, OmegaConf.to_container(cfg.pipeline.checked, resolve=True))

    def check(self) -> None:
        """Its problems are its results."""

    def run(self, toolkit: Any) -> dict[str, Any]:
        return {
            "headline": {"findings": [list(each) for each in show(_everything(self._settings, job_machines))]}
        }


def job_settings(settings: Settings) -> Settings:
    """Two nodes prove a link, and two cards prove NCCL. Otherwise one card holds each tool in turn."""
    cluster, out = dict(settings["cluster"]), Path(settings["out"])
    cards = [min(program.gpus, 2) for program in gpu_programs(settings).values()]
    cards += map(cards_for_one, own_tools(settings).values())
    cluster |= {key: min(cluster[key], most) for key, most in _MOST.items() if cluster[key]}
    cluster |= {"gpus_per_node": max(cards, default=0), "trainer_nodes": 0, "server": None, "max_requeues": 0}
    cluster |= {"time": str(min(minutes(cluster["time"]) or _MINUTES, _MINUTES)), "job_name": None}
    return settings | {
        "tools": {"calculator": {}},  # a job starts Ray on its nodes only if it has a tool
        "cluster": cluster,
        "pipeline": {"_target_": f"{__name__}.PreflightJob", "checked": copy.deepcopy(settings)},
        "out": str(out.with_name(f"{out.name}-preflight")),
        "shard": {"index": 0, "count": 1},
    }


def _everything(settings: Settings, machines: Callable[[], list[Machine]]) -> Iterator[Finding]:
    failed = set()
    for finding in without_cards(settings):
        yield finding
        failed |= {finding.subject} if finding.failed else set()
    yield from with_cards(settings, machines(), failed)


def _ask_slurm(settings: Settings) -> Iterator[Finding]:
    """Whether the tools fit the long job's nodes, and whether Slurm would take each of its requests."""
    has_slurm = bool(shutil.which("sbatch"))
    if not has_slurm:
        yield Finding("FAIL", "Slurm", "sbatch is not on PATH. Use a cluster's login host, or cluster=local.")
    try:
        tasks = by_stage(RunPart("", settings), apart=True)
    except ToolshedError:  # the pipeline's own check reports that
        return

    def ask(task: RunPart) -> str:
        request = request_for(task.settings, "toolshed-preflight")
        if has_slurm:
            precheck(Sweep(task.out, [dataclasses.replace(task, stage="")], False), [request])
        return request.summary

    for task in tasks:
        yield attempt(f"job {task.stage}".strip(), lambda task=task: ask(task))  # type: ignore[misc]


def _in_a_job(settings: Settings) -> list[Finding]:
    task = RunPart("", job_settings(settings))
    request = request_for(task.settings, "toolshed-preflight")
    submission = submit(Sweep(task.out, [task], False), [request])
    job = submission.ids()[0]
    print(f"Submitted: job {job}, for {request.summary}. Its log is {submission.log(job)}", flush=True)
    try:
        (outcome,) = follow(submission) or []
    except KeyboardInterrupt:
        print(f"The job goes on; `scancel {job}` ends it.", file=sys.stderr)
        raise
    if "findings" not in outcome.headline:
        raise ToolshedError(outcome.error or f"Job {job} ended without findings.")
    return show(Finding(*each) for each in outcome.headline["findings"])
