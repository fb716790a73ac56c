"""The models, policies and cards that a recipe's steps will use."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from typing import Any

from toolshed._util.host.needs import GpuProgram, Needs
from toolshed.agent import provider_from_config
from toolshed.errors import ToolshedError

from .recipe import Node, Recipe


def needs_of(keys: Collection[str], config: Node, recipe: Recipe, nodes_of: Callable[[str], int]) -> Needs:
    """`keys` are the settings that the steps use, and `nodes_of` gives a stage's trainer nodes."""
    named = {"recipe.model": recipe.model, "recipe.rl.model": recipe.rl.model}
    models = {key: model for key, model in named.items() if key in keys and isinstance(model, str)}
    policies: dict[str, Any] = {"policy": config["policy"], "recipe.student": recipe.student}
    policies = {key: node for key, node in policies.items() if key in keys}
    if (
        "recipe.student" in policies
    ):  # its checkpoints are yet to be trained, so it gets a name that is no one's
        policies["recipe.student"] = recipe.student | {"model": "student"}
    if "data" in keys and (judge := (config["data"] or {}).get("judge")):
        policies["data.judge"] = judge
    trainers = {}
    for name in ("pointing", "sft", "rl"):
        if (key := f"recipe.{name}.trainer") in keys and (stage := getattr(recipe, name)).gpus:
            trainers[key] = GpuProgram(stage.trainer.get("python"), stage.gpus, nodes_of(name))
    return Needs(policies, models, trainers)


def gpus_of(policy: Node | None, on_slurm: bool) -> int:
    """The cards that a policy needs for itself."""
    with contextlib.suppress(ToolshedError):  # a stage that uses it has refused it; another does not care
        if provider := provider_from_config(policy):
            return provider.gpus_needed(on_slurm)
    return 0


def verify_teacher(policy: Node) -> None:
    if provider := provider_from_config(policy):
        with contextlib.closing(provider):
            provider.verify()
