"""What bounds the memory of `annotate` in one process. The figures are in benchmarks/annotate."""

import gc
import platform
import subprocess
import sys
import threading

import pytest

from tests.pipeline.fake_vision import TOOLS, write_rgbd
from tests.pipeline.test_annotate import annotate
from toolshed import BaseTool, ToolResult, tool_method
from toolshed._util.host import allocator
from toolshed.geometry import PointCloud
from toolshed.launch.running import driver
from toolshed.launch.running.in_process import tools_in_process
from toolshed.pipelines.annotate import Annotate
from toolshed.pipelines.annotate.working_copy import WorkingCopy
from toolshed.runtime.local import LocalToolkit
from toolshed.sdk.batching import batched

# Each thread uses a buffer of 30 MB in its turn, and stays alive as a tool's thread does.
THREADS_IN_TURN = """
import psutil
from concurrent.futures import ThreadPoolExecutor
from toolshed.launch.running.in_process import tools_in_process

with tools_in_process({"bounding_box": {}}):
    before = psutil.Process().memory_info().rss
    threads = [ThreadPoolExecutor(1) for _ in range(8)]
    for thread in threads:
        thread.submit(lambda size: len(b"x" * size), 30_000_000).result()
    print(psutil.Process().memory_info().rss - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The settings are glibc's.")
def test_one_tools_thread_uses_the_memory_that_another_has_freed():
    grown = subprocess.check_output([sys.executable, "-c", THREADS_IN_TURN])
    assert int(grown) < 2 * 30_000_000


# A buffer fits in the heap or is too large for it. Prints the megabytes that stay in use after each is freed.
SETTLED_HEAP = """
import psutil
from toolshed._util.host.allocator import keeping_tensors, stop_heap_growth

def kept(megabytes):
    len(b"x" * (megabytes * 10**6))
    return round((psutil.Process().memory_info().rss - before) / 1e7) * 10

with keeping_tensors():
    before = psutil.Process().memory_info().rss
    first = kept(50)
    stop_heap_growth()
    print(first, kept(40), kept(200))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The settings are glibc's.")
def test_a_settled_heap_keeps_its_size():
    assert subprocess.check_output([sys.executable, "-c", SETTLED_HEAP]).split() == [b"50"] * 3


@pytest.mark.parametrize(
    ("start", "photos", "settled"), [(tools_in_process, 9, 1), (tools_in_process, 7, 0), (LocalToolkit, 9, 0)]
)
def test_only_the_commands_own_heap_is_settled_after_two_rounds(
    tmp_path, monkeypatch, start, photos, settled
):
    for number in range(photos):
        write_rgbd(tmp_path / "photos", f"{number}")
    changes = []
    monkeypatch.setattr(allocator, "_set", changes.append)
    with start(TOOLS) as toolkit:
        annotate(tmp_path / "photos").run(toolkit)
    assert changes.count(allocator._FIXED_HEAP) == settled
    assert bool(changes) == (start is tools_in_process)


class Encoder(BaseTool):
    """Count the items that it encodes."""

    def get_name(self):
        return "encoder"

    @tool_method(pure=True)
    def look(self, photo: int) -> ToolResult:
        """Encode a photo, unless its features are kept."""
        self._encode(photo)
        return ToolResult(self.stat_counters["encode_items"])

    @batched(keep=16)
    def _encode(self, photos):
        return photos


def test_a_run_keeps_the_features_of_photos_in_flight_and_no_older_ones(tmp_path):
    write_rgbd(tmp_path / "photos")
    settings = annotate(tmp_path / "photos", "pipeline.in_process=true", "cluster.kind=local").config
    tools = {"encoder": {"import_path": f"{__name__}:Encoder"}}
    with driver._toolkit_for(settings | {"tools": tools}, alone=True) as toolkit:
        encoded = [toolkit.encoder.look(photo).value for photo in (*range(8), 4, 5, 6, 7, 0)]
    assert encoded[7:] == [8, 8, 8, 8, 8, 9]


def test_a_photos_cloud_is_dropped_before_its_overlay_and_memory_goes_back_at_the_end(tmp_path, monkeypatch):
    write_rgbd(tmp_path / "photos")
    steps, output = [], WorkingCopy.output

    def clouds():
        gc.collect()
        return sum(type(one) is PointCloud for one in gc.get_objects())

    def counting_output(*arguments):
        steps.append(clouds())
        return output(*arguments)

    monkeypatch.setattr(WorkingCopy, "output", counting_output)
    monkeypatch.setattr(f"{Annotate.__module__}.return_free_memory", lambda: steps.append("returned"))
    before = clouds()
    with LocalToolkit(TOOLS) as toolkit:
        annotate(tmp_path / "photos").run(toolkit)
    assert steps[0] <= before and steps[1:] == ["returned"]


@pytest.mark.parametrize(("concurrency", "most"), [(8, 4), (2, 2)])
def test_few_photos_are_in_flight_and_each_core_decodes_one(tmp_path, monkeypatch, concurrency, most):
    for number in range(9):
        write_rgbd(tmp_path / "photos", f"{number}")
    in_flight, counts, only_core = set(), [], threading.Lock()
    process, load = Annotate.process, Annotate._load

    async def counted(self, sample, attempt):
        in_flight.add(sample.id)
        counts.append(len(in_flight))
        await process(self, sample, attempt)
        in_flight.remove(sample.id)

    def load_alone(*arguments):
        assert only_core.acquire(blocking=False)
        try:
            return load(*arguments)
        finally:
            only_core.release()

    monkeypatch.setattr(Annotate, "process", counted)
    monkeypatch.setattr(Annotate, "_load", load_alone)
    monkeypatch.setattr("toolshed.pipelines.annotate.pipeline.usable_cores", lambda: 1)
    with LocalToolkit(TOOLS) as toolkit:
        summary = annotate(tmp_path / "photos", f"pipeline.concurrency={concurrency}").run(toolkit)
    assert (summary["headline"]["objects_3d"], max(counts)) == (9, most)
