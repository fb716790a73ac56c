"""GRPO on verl, for `toolshed dirl`. verl runs in a process, an environment and a Ray cluster of its own.

Run as a module, this is verl's `main_ppo` with Ray's outside contacts off.
"""

from __future__ import annotations

import collections
import os
import runpy
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.override_parser.types import Quote, QuotedString

from toolshed.agent import Limits
from toolshed.errors import ConfigError, StartError
from toolshed.model_server import guard
from toolshed.records import redact_text
from toolshed.runtime.cluster.ray_internals import silence_ray
from toolshed.serving.http_client import TOKEN_VARIABLE
from toolshed.tools_yaml import verl_overrides
from toolshed.tracing import TracingSettings

if TYPE_CHECKING:
    from toolshed import ToolkitClient

__all__ = ["train"]

#: Composes verl's config without importing verl, which takes long and may want a GPU.
_COMPOSE = """
import importlib.util, pathlib, sys
for name in ("verl", "toolshed"):
    if importlib.util.find_spec(name) is None:
        sys.exit(f"{name} is not installed there.")
if trl := importlib.util.find_spec("trl"):
    start = pathlib.Path(trl.origin)
    if not (start.parent / "experimental/ppo").exists() and b"WithValueHead" not in start.read_bytes():
        sys.exit("verl cannot build a model beside a TRL that has no PPO. Uninstall trl there.")
import hydra
folder = importlib.util.find_spec("verl").submodule_search_locations[0] + "/trainer/config"
with hydra.initialize_config_dir(folder, version_base=None):
    try:
        hydra.compose("ppo_trainer", sys.argv[1:])
    except hydra.errors.HydraException as error:
        sys.exit(str(error))
"""


def train(
    *,
    model: str,
    data: Path,
    out: Path,
    toolkit: ToolkitClient,
    functions: Sequence[str],
    limits: Mapping[str, Any],
    seed: int,
    tracing: Mapping[str, Any],
    gpus: int,
    python: str | None = None,
    freeze_vision: bool = True,
    settings: Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    scoring: Mapping[str, Any] | None = None,
) -> Path:
    """Train, or go on from the newest checkpoint in `out`, and return the final model's folder.

    Args:
        python: That of verl's environment, which has Toolshed too; by default this one.
        freeze_vision: Keep the vision encoder's weights fixed.
        settings: Keys of verl's config, nested as they are there.
        overrides: More of verl's overrides, as on its command line. They win.
        scoring: Fields of `toolshed.scoring.ScoringSettings`, such as `task`.
    """
    from ._sharing import shared

    traced, checkpoints = TracingSettings.parse(tracing), out / "checkpoints"
    own: dict[str, Any] = {"out": str(out / "rollouts"), "tracing": dict(tracing), "limits": dict(limits)}
    with shared(toolkit, out, functions, **own, **scoring or {}) as tools:
        ours = {
            "algorithm.adv_estimator": "grpo",
            "data.train_files": str(data),
            "data.val_files": str(data),  # verl loads one; the held-out questions are the next stage's
            "data.val_max_samples": 1,
            "data.seed": seed,
            "actor_rollout_ref.model.path": model,
            "actor_rollout_ref.rollout.seed": seed,
            "actor_rollout_ref.actor.data_loader_seed": seed,
            "actor_rollout_ref.actor.checkpoint.save_contents": ["model", "optimizer", "extra", "hf_model"],
            "actor_rollout_ref.actor.checkpoint.load_contents": ["model", "optimizer", "extra"],
            "trainer.nnodes": 1,
            "trainer.n_gpus_per_node": gpus,
            "trainer.val_before_train": False,
            "trainer.default_local_dir": str(checkpoints),
            "trainer.save_freq": 10,
            "trainer.max_actor_ckpt_to_keep": 2,
            "trainer.logger": ["console", "wandb"] if traced.wandb else ["console"],
            "trainer.project_name": traced.project,
            "trainer.experiment_name": traced.name or out.parent.name,
            "ray_kwargs.ray_init.num_cpus": int(os.environ.get("SLURM_CPUS_PER_TASK") or 0) or None,
            "+ray_kwargs.ray_init.address": "local",  # or it would join the tools' cluster
            "hydra.run.dir": str(out / "hydra"),
        }
        if freeze_vision:
            ours["actor_rollout_ref.model.external_lib"] = f"{__package__}._verl_frozen_vision"
            ours["actor_rollout_ref.actor.fsdp_config.use_orig_params"] = True
        lines = [
            *_lines(ours),
            *verl_overrides(tools, Limits.parse(limits)),
            *_lines(settings or {}),
            *overrides,
        ]
        _run([_python(python), "-m", __name__, *lines], _environment(traced), out / "verl.log")
    return _final_model(checkpoints)


def check_train(
    python: str | None = None,
    settings: Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    **_: Any,
) -> None:
    """Let verl's own config judge the keys, before a job waits for its GPUs."""
    if isinstance(overrides, str) or not isinstance(settings or {}, Mapping):
        raise ConfigError("verl's `settings` must be a mapping, and its `overrides` a list of KEY=VALUE.")
    command = [_python(python), "-P", "-c", _COMPOSE, *_lines(settings or {}), *overrides]
    ran = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if ran.returncode:
        raise ConfigError(
            f"verl cannot start in {command[0]}: {ran.stderr.strip()[-1000:]}\n"
            "The trainer's `python` must have verl and Toolshed. Its `overrides` can add a key to verl's."
        )


def _lines(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _lines(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={_written(value)}"


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    if isinstance(value, str):
        return QuotedString(value.replace("${", r"\${"), Quote.single).with_quotes()
    return "null" if value is None else str(value).lower()


def _python(given: str | None) -> str:
    if (found := shutil.which(os.path.expanduser(given or sys.executable))) is None:
        raise ConfigError(f"{given} is not a program. Give the Python that has verl.")
    return os.path.abspath(found)


def _environment(traced: TracingSettings) -> dict[str, str]:
    wandb = {"ENTITY": traced.entity, "RUN_GROUP": traced.group, "MODE": traced.offline and "offline"}
    environment = {"VLLM_NO_USAGE_STATS": "1", "PYTHONUNBUFFERED": "1", **os.environ}
    for name in ("RAY_ADDRESS", TOKEN_VARIABLE):  # verl has its own cluster, and the tools their own token
        environment.pop(name, None)
    return environment | {f"WANDB_{name}": value for name, value in wandb.items() if value}


def _run(command: list[str], environment: dict[str, str], log: Path) -> None:
    """Under the guard, verl and its Ray end with this process, however that ends."""
    environment["PATH"] = os.pathsep.join([os.path.dirname(command[0]), environment.get("PATH", "")])
    last: collections.deque[str] = collections.deque(maxlen=12)
    with (
        log.open("a", buffering=1) as file,
        subprocess.Popen(
            [sys.executable, "-P", guard.__file__, str(os.getpid()), *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env=environment,
        ) as process,
    ):
        try:
            file.write(f"$ {redact_text(shlex.join(command))}\n")
            for line in process.stdout or ():
                file.write(line)
                sys.stderr.write(line)
                last.append(line)
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        raise StartError(f"verl ended with status {process.returncode}. The end of {log}:\n{''.join(last)}")


def _final_model(checkpoints: Path) -> Path:
    tracker = checkpoints / "latest_checkpointed_iteration.txt"
    step = tracker.read_text().strip() if tracker.exists() else ""
    model = checkpoints / f"global_step_{step}/actor/huggingface"
    if not any(model.glob("*.safetensors")):
        raise StartError(
            f"verl left no model in {checkpoints}. It needs at least data.train_batch_size questions, "
            "trainer.save_freq above 0, and hf_model among the checkpoint's save_contents."
        )
    return model


if __name__ == "__main__":
    silence_ray(also=["start_monitor"])
    runpy.run_module("verl.trainer.main_ppo", run_name="__main__", alter_sys=True)
