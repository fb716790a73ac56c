"""Settings that make a tool set quicker and smaller for the fixed chain, and change no result."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

_MODELS = ("detector", "sam2", "depth_estimator", "roborefer", "vlm")
#: Has glibc keep freed tensors' memory for the next photo, which saves a twelfth of a model's time on a CPU.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


def tune(tools: Mapping[str, Any], *, is_local: bool, keep_cache: bool) -> dict[str, Any]:
    """The tool set with the settings below added. Whatever it sets itself stays.

    Args:
        tools: Each tool's name and settings.
        is_local: Whether the workers have this machine to themselves. Each model on the CPU then gets a
            thread for every core, so that the slowest model takes the cores that the others leave idle.
        keep_cache: Whether another run will use the same workers. One run repeats no call, so a cache would
            only fill with point clouds and masks.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    tuned = {}
    for name, given in tools.items():
        tool = tuned[name] = dict(given or {})
        if not keep_cache and tool.get("cache_mb") is None:
            tool["cache_mb"] = 0
        resources = tool.get("resources") or {}
        is_placed = tool.get("gpu_memory_gb") or resources.get("num_gpus") or resources.get("num_cpus")
        if is_local and name in _MODELS and not is_placed:
            tool["resources"] = {**resources, "num_cpus": max(1, cores // (tool.get("num_actors") or 1))}
            tool["env_vars"] = KEEP_FREED_MEMORY | (tool.get("env_vars") or {})
    return tuned
