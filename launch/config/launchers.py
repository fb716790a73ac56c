"""Hydra's submitit launchers, read as keys of `cluster`.

The plug-in's own launchers would run the pipeline once for each of a job's tasks, and lose the errors of all
but the first. So Toolshed gives submitit the jobs itself.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from toolshed.errors import ConfigError, unknown


def adopt_launcher(config: DictConfig, hydra: DictConfig, lines: Sequence[str]) -> None:
    """Write what `hydra.launcher` asks for into `config.cluster`. Our own key on the command line wins."""
    kind = hydra.launcher._target_.rpartition(".")[2]
    if kind == "BasicLauncher":
        return
    if kind not in ("SlurmLauncher", "LocalLauncher"):
        raise ConfigError(unknown("Hydra launcher", kind, ["basic", "submitit_local", "submitit_slurm"]))
    named = {line.partition("=")[0].lstrip("+") for line in lines}
    chosen = _chosen(hydra.launcher, named)
    if chosen.pop("tasks_per_node", 1) != 1:
        raise ConfigError("Each node runs one Ray, so hydra.launcher.tasks_per_node must be 1.")
    if config.get("cluster") is None:
        config.cluster = {"kind": "local"}
    own = _for_slurm(chosen) if kind == "SlurmLauncher" else _for_this_machine(chosen, config.cluster)
    for key, value in own.items():
        if value is not None and f"cluster.{key}" not in named:
            OmegaConf.update(config, f"cluster.{key}", value)


def _chosen(launcher: DictConfig, named: set[str]) -> dict[str, Any]:
    """The launcher's settings that are not just the plug-in's defaults."""
    from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf

    defaults: Any = OmegaConf.to_container(OmegaConf.structured(SlurmQueueConf))
    given: Any = OmegaConf.to_container(launcher)
    return {
        key: launcher[key]
        for key, raw in given.items()
        if key not in ("_target_", "submitit_folder", "stderr_to_stdout")
        and (raw != defaults.get(key) or f"hydra.launcher.{key}" in named)
    }


def _for_slurm(chosen: dict[str, Any]) -> dict[str, Any]:
    renamed = {"cpus_per_task": "cpus_per_node", "max_num_timeout": "max_requeues", "name": "job_name"}
    renamed |= {"gpus_per_task": "gpus_per_node", "additional_parameters": "sbatch"}
    for key in ("comment", "exclude", "gres", "cpus_per_gpu", "mem_per_gpu", "mem_per_cpu"):
        renamed[key] = f"sbatch.{key}"
    own = {"kind": "slurm"} | {renamed.get(key, key): value for key, value in chosen.items()}
    if "timeout_min" in own:
        own["time"] = str(own.pop("timeout_min"))
    if "signal_delay_s" in own:
        own["sbatch.signal"] = f"USR2@{own.pop('signal_delay_s')}"
    return own


def _for_this_machine(chosen: dict[str, Any], cluster: DictConfig) -> dict[str, Any]:
    if cluster.get("kind") == "slurm":
        print("warning: cluster is Slurm, so hydra/launcher=submitit_local has no effect.", file=sys.stderr)
        return {}
    if chosen.pop("nodes", 1) != 1:
        raise ConfigError("submitit_local runs on this machine. For several nodes, use cluster=slurm.")
    own = {
        "parallel_runs": cluster.get("parallel_runs") or os.cpu_count() or 1,
        "gpus_per_run": chosen.pop("gpus_per_node", None),
        "run_minutes": chosen.pop("timeout_min", None),
    }
    for key in chosen:
        print(f"warning: submitit's local executor ignores hydra.launcher.{key}.", file=sys.stderr)
    return own
