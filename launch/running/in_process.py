"""A run's tools in its own process, each on a thread of its own."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from submitit.core.utils import environment_variables

from toolshed._util.host.allocator import keeping_tensors, limit_heap_growth
from toolshed.runtime.config import parse_tool_configs
from toolshed.runtime.local import LocalToolkit
from toolshed.sdk.batching import keep_at_most

#: What the heap may add to the loaded tools. It holds most of the built-in models' tensors, and borrowing the
#: others costs about 2% in time. With no limit, gaps make it larger, and different in each run.
_HEAP_GROWTH_BYTES = 950 * 2**20


class _RunToolkit(LocalToolkit):
    _load_here = True  # so that Ctrl-C stops a model's download

    def __init__(self, tools: Mapping[str, Any], kept_images: int | None) -> None:
        super().__init__(tools)
        if kept_images is not None:
            for host in self._hosts.values():
                keep_at_most(host.tool, kept_images)


@contextlib.contextmanager
def tools_in_process(tools: Mapping[str, Any], kept_images: int | None = None) -> Iterator[LocalToolkit]:
    """A `LocalToolkit`, in the surroundings that the tools would have as workers.

    `kept_images` lowers the number of images whose features a tool keeps. SAM's take 17 MB each.
    """
    # PyTorch reads these when it is imported. Threads that spin would take the other tools' cores.
    variables = {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE")}
    if not any(tool.resources.num_gpus or tool.gpu_memory_gb for tool in parse_tool_configs(tools).values()):
        variables["CUDA_VISIBLE_DEVICES"] = ""
    with environment_variables(**variables), keeping_tensors():
        gc.disable()  # as a worker does while its tool loads
        try:
            toolkit = _RunToolkit(tools, kept_images)
        finally:
            gc.enable()
        limit_heap_growth(_HEAP_GROWTH_BYTES)
        with toolkit:
            try:
                yield toolkit
            except KeyboardInterrupt:
                print("Waiting for the tools' running calls to end.", file=sys.stderr, flush=True)
                raise
