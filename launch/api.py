"""Running a pipeline from a Hydra program of your own."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from toolshed._util.files import read_json
from toolshed._util.interpolation import limited_interpolation
from toolshed.errors import ConfigError, StartError

from .config.schema import RecipeConfig
from .config.settings import checked, config_errors, pipeline_class, resolved
from .dispatch import results_of
from .running.driver import adopt_running_tools
from .running.sweep import RunResult, plan_sweep

__all__ = ["FinishedRun", "run_pipeline"]


@dataclass(frozen=True)
class FinishedRun:
    out: Path  # the run's folder
    headline: dict[str, Any]  # the figures of a sweep's table, such as `score`


def run_pipeline(cfg: DictConfig) -> FinishedRun:
    """Do what the `toolshed` command does with this config, here or on Slurm, and wait for the end.

    Args:
        cfg: A config composed from Toolshed's groups. Top-level keys that Toolshed does not have are yours.

    Raises:
        ConfigError: A setting is wrong.
        StartError: The run or any of its samples failed, so that no sweeper is given a figure of half a run.
    """
    if os.environ.get("SUBMITIT_EXECUTOR") == "slurm" and int(os.environ.get("SLURM_NTASKS") or 1) > 1:
        raise ConfigError(
            "Hydra's launcher has started this program several times in one job, and each would do the whole "
            "run. For several nodes, use cluster=slurm +cluster.nodes=N in place of the launcher."
        )
    with limited_interpolation(), config_errors():
        own = [str(key) for key in cfg if key in RecipeConfig.model_fields]
        settings = checked(resolved(cfg, own), serving=False)
    if not settings["cluster"].get("wait", True) or settings["shard"]["index"] is not None:
        raise ConfigError("run_pipeline returns a whole run's figures. Drop cluster.wait and shard.index.")
    adopt_running_tools(settings, chosen=False)
    command = pipeline_class(settings).__name__.lower()
    sweep = plan_sweep(command, [[]], [settings], multirun=False)
    results = results_of(command, sweep, only_plan=False)
    # There is no result if every stage had been finished before.
    result = results.get(sweep.root) or RunResult.of(read_json(sweep.root / "summary.json"))
    if result.exit_code:
        raise StartError(f"The run in {sweep.root} failed: {result.error or 'some samples have no result.'}")
    return FinishedRun(sweep.root, result.headline)
