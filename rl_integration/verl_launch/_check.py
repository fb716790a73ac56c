"""A script for verl's own Python: it lists all that is missing there, and composes verl's config.

It does not import verl, which takes long and may want a GPU. Its arguments are verl's overrides.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

#: Modules that every run imports, with their names on PyPI. A plain `pip install verl` lacks the last three.
_ALWAYS = {
    "verl": "verl",
    "toolshed": "spatial-toolshed",
    "hydra": "hydra-core",
    "ray": "ray[default]",
    "tensordict": "tensordict",
    "torch": "torch",
    "transfer_queue": "TransferQueue",
    "qwen_vl_utils": "qwen-vl-utils",
}


def problems(overrides: list[str]) -> Iterator[str]:
    needed = dict(_ALWAYS)
    if _has("verl") and _has("hydra"):
        import hydra

        try:
            config = _compose(overrides)
        except hydra.errors.HydraException as error:
            yield " ".join(str(error).split())
        else:
            needed |= _chosen_by(config)
    else:
        needed |= {"vllm": "vllm", "flash_attn": "flash-attn"}  # what verl's recipes use
    if missing := {module: package for module, package in needed.items() if not _has(module)}:
        yield f"It cannot import {', '.join(missing)}. Install {', '.join(missing.values())} there."
    if _has("toolshed") and _has("ray"):
        from toolshed.errors import ConfigError
        from toolshed.runtime.cluster.ray_internals import check_ray

        try:
            check_ray()
        except ConfigError as error:
            yield str(error)
    if (trl := importlib.util.find_spec("trl")) and trl.origin:
        start = Path(trl.origin)
        if not (start.parent / "experimental/ppo").exists() and b"WithValueHead" not in start.read_bytes():
            yield "verl cannot build a model beside a TRL that has no PPO. Uninstall trl there."


def _has(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _compose(overrides: list[str]) -> Any:
    import hydra

    verl: Any = importlib.util.find_spec("verl")
    with hydra.initialize_config_dir(
        f"{verl.submodule_search_locations[0]}/trainer/config", version_base=None
    ):
        return hydra.compose("ppo_trainer", overrides)


def _chosen_by(config: Any) -> dict[str, str]:
    """The modules of the rollout engine and of the attention kernel that this config chooses."""
    workers, chosen = config.actor_rollout_ref, {}
    if "name" in workers.rollout and (engine := workers.rollout.name) in ("vllm", "sglang"):
        chosen[engine] = engine
    # The default stands in verl's HFModelConfig, and not in its YAML files.
    if workers.model.override_config.get("attn_implementation", "flash_attention_2") == "flash_attention_2":
        chosen["flash_attn"] = "flash-attn"
    return chosen


if __name__ == "__main__":
    sys.exit("\n".join(problems(sys.argv[1:])) or 0)
