"""What a toolkit's values take up, in Ray's store and in segments of shared memory."""

import gc

import ray
from ray._private.internal_api import get_memory_info_reply, get_state_from_address

from tests.runtime.fake_tools import wait_until
from tests.runtime.test_segments import blocks


class Stored:
    """Inside its `with` block the collector is off, so that what is freed was freed by closing.

    Unless the toolkit is `alone` in its cluster, what Ray's store and this process hold at first is left out.
    """

    def __init__(self, toolkit, alone=False):
        pools = toolkit.get_tool_status().values()
        self._pids = [each["pid"] for pool in pools for each in (pool, *pool["replicas"])]
        self._cluster = get_state_from_address(ray.get_runtime_context().gcs_address)
        self._other_bytes, self._other_blocks = 0, set()
        # Segments are used only once the first call has opened a local socket.
        wait_until(lambda: toolkit.painter.swatch([0, 0, 0]) and toolkit._pools["painter"].transport.socket)
        gc.collect()
        if not alone:
            wait_until(lambda: not any(map(blocks, self._pids)))
            self._other_bytes, self._other_blocks = self.ray_bytes(), blocks()

    def __enter__(self):
        gc.disable()
        return self

    def __exit__(self, *exception):
        gc.enable()

    def ray_bytes(self):
        return get_memory_info_reply(self._cluster).store_stats.object_store_bytes_used - self._other_bytes

    def segments(self):
        return len((blocks() - self._other_blocks).union(*map(blocks, self._pids)))

    def wait_until_empty(self):
        wait_until(lambda: self.ray_bytes() <= 0 and not self.segments(), 40)
