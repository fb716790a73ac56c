"""Settings that make a tool set quicker and smaller for the fixed chain, and change no result."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from toolshed._util.host.allocator import KEEP_TENSORS
from toolshed.runtime.config import parse_tool_configs

_MODELS = ("detector", "sam2", "depth_estimator", "roborefer", "vlm")
_BUILT_IN = {"detector", "sam2", "depth_estimator", "bounding_box"}
_NO_REAL_LIMIT_S = 600  # the time-out of the tool sets for a CPU


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tune(tools: Mapping[str, Any], *, is_local: bool, keep_cache: bool) -> dict[str, Any]:
    """The tool set with the settings below added. Whatever it sets itself stays.

    Args:
        tools: Each tool's name and settings.
        is_local: Whether the workers have this machine to themselves. Each model on the CPU then gets a
            thread for every core, so that the slowest model takes the cores that the others leave idle.
        keep_cache: Whether another run will use the same workers. One run repeats no call, so a cache would
            only fill with point clouds and masks.
    """
    cores = usable_cores()
    tuned = {}
    for name, given in tools.items():
        tool = tuned[name] = dict(given or {})
        if not keep_cache and tool.get("cache_mb") is None:
            tool["cache_mb"] = 0
        resources = tool.get("resources") or {}
        is_placed = tool.get("gpu_memory_gb") or resources.get("num_gpus") or resources.get("num_cpus")
        if is_local and name in _MODELS and not is_placed:
            tool["resources"] = {**resources, "num_cpus": max(1, cores // (tool.get("num_actors") or 1))}
            tool["env_vars"] = KEEP_TENSORS | (tool.get("env_vars") or {})
    return tuned


def fits_in_process(tools: Mapping[str, Any]) -> bool:
    """Whether these are built-in tools on the CPU, with no setting that only a pool could honour."""
    given = {key for tool in tools.values() for key, value in (tool or {}).items() if value is not None}
    if tools.keys() - _BUILT_IN or given - {"args", "timeout", "max_batch_size"}:
        return False
    return all(
        config.timeout >= _NO_REAL_LIMIT_S
        and config.max_batch_size in (None, 1)
        and config.args.get("device") in (None, "auto", "cpu")
        for config in parse_tool_configs(tools).values()
    )
