"""verl's command line."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString

from toolshed.agent import Limits
from toolshed.tools_yaml import verl_overrides
from toolshed.tracing import TracingSettings

RAY_CPUS = "ray_kwargs.ray_init.num_cpus"
_STORAGE_UNITS = "transfer_queue.backend.SimpleStorage.num_data_storage_units"


def all_overrides(
    *,
    model: str,
    data: Path,
    out: Path,
    limits: Mapping[str, Any],
    seed: int,
    traced: TracingSettings,
    gpus: int,
    nodes: int,
    freeze_vision: bool,
    users: Sequence[str],
) -> list[str]:
    """Toolshed's overrides, then the user's, which win."""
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
        "trainer.nnodes": nodes,
        "trainer.n_gpus_per_node": gpus,
        "trainer.val_before_train": False,
        "trainer.default_local_dir": str(out / "checkpoints"),
        "trainer.save_freq": 10,
        "trainer.max_actor_ckpt_to_keep": 2,
        "trainer.logger": ["console", "wandb"] if traced.wandb else ["console"],
        "trainer.project_name": traced.project,
        "trainer.experiment_name": traced.name or out.parent.name,
        "hydra.run.dir": str(out / "hydra"),
    }
    if nodes == 1:
        ours[RAY_CPUS] = ray_cpus(gpus, users)
        ours["+ray_kwargs.ray_init.address"] = "local"  # or it would join the tools' cluster
    if freeze_vision:
        ours["actor_rollout_ref.model.external_lib"] = "toolshed.integration._verl_frozen_vision"
        ours["actor_rollout_ref.actor.fsdp_config.use_orig_params"] = True
    lines = [*as_lines(ours), *verl_overrides(out.absolute() / "tools.yaml", Limits.parse(limits)), *users]
    if nodes > 1 and last_value(users, RAY_CPUS):  # `ray start` gets it, and a driver that joins must not
        lines.append(f"{RAY_CPUS}=null")
    return lines


def ray_cpus(gpus: int, overrides: Sequence[str]) -> int:
    """The CPUs that each node tells Ray of. With fewer than verl reserves, it would wait for ever.

    It reserves 3 for each GPU and one for each of TransferQueue's storage units. 8 more cover the rest.
    """
    return int(
        last_value(overrides, RAY_CPUS) or 3 * gpus + int(last_value(overrides, _STORAGE_UNITS) or 8) + 8
    )


def last_value(overrides: Sequence[str], key: str) -> Any:
    """What the overrides set a key to, or None."""
    for line in reversed(overrides):
        if line.lstrip("+").startswith(f"{key}="):
            return OverridesParser.create().parse_override(line).value()
    return None


def as_lines(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from as_lines(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={_written(value)}"


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    if isinstance(value, str):
        return QuotedString(value.replace("${", r"\${"), Quote.single).with_quotes()
    return "null" if value is None else str(value).lower()
