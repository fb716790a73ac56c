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


# Prints the megabytes that stay in use once a buffer is freed, for each size in turn.
KEPT_BY_THE_HEAP = """
import psutil
from toolshed.launch.running.in_process import tools_in_process

with tools_in_process({"bounding_box": {}}):
    before = psutil.Process().memory_info().rss
    for megabytes in (0, 50, 40, 1000, 700):
        len(b"x" * (megabytes * 10**6))
        print(round((psutil.Process().memory_info().rss - before) / 1e7) * 10)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The settings are glibc's.")
def test_the_heap_takes_only_what_is_used_and_borrows_what_passes_its_limit():
    kept = subprocess.check_output([sys.executable, "-c", KEPT_BY_THE_HEAP])
    assert list(map(int, kept.split())) == [0, 50, 50, 50, 700]


@pytest.mark.parametrize("start", [tools_in_process, LocalToolkit])
def test_only_the_commands_own_toolkit_changes_the_allocator(tmp_path, monkeypatch, start):
    write_rgbd(tmp_path / "photos")
    changes = []
    monkeypatch.setattr(allocator, "_set", changes.append)
    with start(TOOLS) as toolkit:
        annotate(tmp_path / "photos").run(toolkit)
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


def test_a_run_keeps_the_features_of_photos_in_flight_and_no_older_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("toolshed.pipelines.annotate.pipeline.usable_cores", lambda: 4)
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


@pytest.mark.parametrize(("cores", "concurrency", "most"), [(1, 8, 2), (3, 8, 3), (16, 8, 4), (16, 1, 1)])
def test_few_photos_are_in_flight_and_each_core_decodes_one(tmp_path, monkeypatch, cores, concurrency, most):
    for number in range(9):
        write_rgbd(tmp_path / "photos", f"{number}")
    in_flight, counts, free_cores = set(), [], threading.Semaphore(cores)
    process, load = Annotate.process, Annotate._load

    async def counted(self, sample, attempt):
        in_flight.add(sample.id)
        counts.append(len(in_flight))
        await process(self, sample, attempt)
        in_flight.remove(sample.id)

    def load_alone(*arguments):
        assert free_cores.acquire(blocking=False)
        try:
            return load(*arguments)
        finally:
            free_cores.release()

    monkeypatch.setattr(Annotate, "process", counted)
    monkeypatch.setattr(Annotate, "_load", load_alone)
    monkeypatch.setattr("toolshed.pipelines.annotate.pipeline.usable_cores", lambda: cores)
    with LocalToolkit(TOOLS) as toolkit:
        summary = annotate(tmp_path / "photos", f"pipeline.concurrency={concurrency}").run(toolkit)
    assert (summary["headline"]["objects_3d"], max(counts)) == (9, most)
