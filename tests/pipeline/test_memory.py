"""What bounds the memory of `annotate` in one process. The figures are in benchmarks/annotate."""

import gc
import os
import platform
import subprocess
import sys
import threading
from pathlib import Path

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
    for megabytes in (0, 50, 40, 1100, 700):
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


# Python imports this at each start. At the exit it adds what a child process would inherit.
NOTE_EACH_START = """
import atexit, os

def note(event):
    print(event, os.environ.get("GLIBC_TUNABLES"), [name for name in os.environ if "RESTARTED" in name])

print("@start", os.environ.get("GLIBC_TUNABLES"), flush=True)
atexit.register(note, "@exit")
"""
NO_CACHES = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
SCRIPT = str(Path(sys.executable).with_name("toolshed"))
WITHIN_A_PROGRAM = "import runpy; runpy.run_module('toolshed.launch', run_name='__main__')"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The settings are glibc's.")
@pytest.mark.parametrize(
    ("command", "own_value", "starts"),
    [
        ([SCRIPT, "annotate"], None, [None, NO_CACHES]),
        (["-u", "-m", "toolshed.launch", "annotate"], None, [None, NO_CACHES]),
        ([SCRIPT, "annotate"], "glibc.malloc.hugetlb=1", ["glibc.malloc.hugetlb=1"]),
        ([SCRIPT, "eval"], None, [None]),
        (["-c", WITHIN_A_PROGRAM, "annotate"], None, [None]),
        (["-m", "cProfile", "-o", os.devnull, "-m", "toolshed.launch", "annotate"], None, [None]),
    ],
)
def test_only_the_annotate_command_starts_again_and_it_passes_nothing_on(
    tmp_path, command, own_value, starts
):
    (tmp_path / "sitecustomize.py").write_text(NOTE_EACH_START)
    variables = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
    variables |= {"PYTHONPATH": str(tmp_path)} | ({"GLIBC_TUNABLES": own_value} if own_value else {})
    printed = subprocess.check_output([sys.executable, *command, "--help"], env=variables, text=True)
    notes = [line for line in printed.splitlines() if line.startswith("@")]
    assert notes == [*(f"@start {value}" for value in starts), f"@exit {own_value} []"]
    assert printed.count("usage: toolshed") == 1


# Frees 20 tensors, and prints the megabytes that one large tensor then adds. With the caches on, it is 85.
ONE_TENSOR_IN_THE_ROOM_OF_MANY = """
import ctypes, psutil
from toolshed._util.host import allocator

allocator.restart_without_small_caches()
libc = ctypes.CDLL(None)

def tensor(size):
    address = ctypes.c_void_p()
    libc.posix_memalign(ctypes.byref(address), 4096, size)
    ctypes.memset(address, 1, size)
    return address

with allocator.keeping_tensors():
    for address in [tensor(5_000_000 + 16 * number) for number in range(20)]:
        libc.free(address)
    before = psutil.Process().memory_info().rss
    tensor(90_000_000)
    print((psutil.Process().memory_info().rss - before) // 10**6)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The settings are glibc's.")
def test_after_the_restart_the_gaps_of_freed_tensors_join():
    added = subprocess.check_output([sys.executable, "-c", ONE_TENSOR_IN_THE_ROOM_OF_MANY])
    assert int(added) < 5
