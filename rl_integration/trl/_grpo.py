"""GRPO with live tools, on TRL's trainer."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolshed.agent import Limits
from toolshed.errors import ConfigError

from ._environment import Environment
from ._training import base_processor, check, configure, load, train

if TYPE_CHECKING:
    from toolshed import ToolkitClient


def train_grpo(
    *,
    model: str,
    data: Path,
    out: Path,
    toolkit: ToolkitClient,
    functions: Collection[str] | None = None,
    limits: Mapping[str, Any] | None = None,
    seed: int = 0,
    tracing: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    rollouts: Mapping[str, Any] | None = None,
    freeze: Collection[str] = ("vision",),
    processor_options: Mapping[str, Any] | None = None,
    scoring: Mapping[str, Any] | None = None,
) -> Path:
    """Train, or go on from the newest checkpoint in `out`. Returns the folder of the final model.

    Args:
        model: A folder or a hub id.
        data: Questions, such as a Parquet file in verl's layout.
        out: Gets `model/`, `checkpoints/`, `metrics.jsonl` and the run folder `rollouts/`.
        functions: Those that the model may call; by default all of the toolkit's.
        limits: Fields of `toolshed.agent.Limits`.
        settings: Fields of TRL's `GRPOConfig`.
        rollouts: More settings of `Environment`, such as `max_fault_rate`.
        freeze: Any of `vision` and `projector`.
        processor_options: Such as `max_pixels`.
        scoring: Fields of `toolshed.scoring.ScoringSettings`, such as `task`.
    """
    out, parsed = Path(out), Limits.parse(limits or {})
    config = configure("GRPOConfig", settings, out, seed, max_tool_calling_iterations=parsed.max_turns - 1)
    loaded = load(model, config, freeze, processor_options)
    own = {"limits": parsed, "out": out / "rollouts", "tracing": tracing}
    own |= {**(scoring or {}), **(rollouts or {})}
    with Environment(toolkit, loaded.processor, data, functions, **own) as environment:
        have = len(environment.arguments["train_dataset"])
        if have < (need := config.generation_batch_size // config.num_generations):
            raise ConfigError(f"A step takes {need} questions, and {data} has {have}. Use a smaller batch.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You are using 'environment_factory'")
            trainer = environment.trainer(loaded.model, args=config)
        final = train(trainer, base_processor(loaded.model_id), out)
        if trainer.is_world_process_zero():
            environment.checkpoint().save(final)
        return final


def check_train_grpo(
    settings: Mapping[str, Any] | None = None, freeze: Collection[str] = (), **_: Any
) -> None:
    """What `toolshed dirl` asks before its first stage."""
    check("GRPOConfig", settings, freeze)
