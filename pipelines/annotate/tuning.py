"""Settings that make a tool set quicker and smaller for the fixed chain, and change no result."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

_MODELS = ("detector", "sam2", "depth_estimator", "roborefer", "vlm")
#: The models that may get a second replica, and how long a call must have queued for that, in seconds times
#: cores. All photos in flight reach the detector at once at the start, so its queue is long even if it is quick.
_SCALE_UP_AFTER = {"sam2": 30.0, "depth_estimator": 30.0, "detector": 120.0}
#: With fewer photos, loading a second replica takes longer than it saves.
_MANY_PHOTOS = 10
#: Has glibc keep freed tensors' memory for the next photo. Fetching it again takes a twelfth of a model's time.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


def tune(tools: Mapping[str, Any], *, is_local: bool, keep_cache: bool, photos: int) -> dict[str, Any]:
    """The tool set with the settings below added. Whatever it sets itself stays.

    Args:
        tools: Each tool's name and settings.
        is_local: Whether the workers have this machine to themselves. If so, its cores are shared out.
        keep_cache: Whether another run will use the same workers. One run repeats no call, so a cache would
            only fill with point clouds and masks.
        photos: How many the run has.
    """
    tuned = {}
    for name, given in tools.items():
        tool = tuned[name] = dict(given or {})
        if not keep_cache and tool.get("cache_mb") is None:
            tool["cache_mb"] = 0
        resources = tool.get("resources") or {}
        is_placed = tool.get("gpu_memory_gb") or resources.get("num_gpus") or resources.get("num_cpus")
        if is_local and name in _MODELS and not is_placed:
            _share_cores(name, tool, photos)
            if photos >= _MANY_PHOTOS:
                tool["env_vars"] = KEEP_FREED_MEMORY | (tool.get("env_vars") or {})
    return tuned


def _share_cores(name: str, tool: dict[str, Any], photos: int) -> None:
    """Let a model's replicas use every core between them, so that the slowest takes what the others leave.

    Two replicas with half the threads each get more done than one, whose threads wait for each other. Which
    model is the slowest depends on its weights and on the photos, so its queue decides.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    replicas = tool.get("max_actors") or tool.get("num_actors")
    if not replicas and name in _SCALE_UP_AFTER and photos >= _MANY_PHOTOS and cores > 1:
        replicas = tool["max_actors"] = 2
        tool["scale_up_after"] = tool.get("scale_up_after") or _SCALE_UP_AFTER[name] / cores
    tool["resources"] = {**(tool.get("resources") or {}), "num_cpus": max(1, cores // (replicas or 1))}
