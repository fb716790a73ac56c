"""Shared memory and local sockets between the processes of one machine."""

import asyncio
import contextlib
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import ray

from tests.runtime.fake_tools import fake, lines, wait_until
from tests.runtime.test_faults import kill
from tests.runtime.test_queue import status
from toolshed import get_toolkit
from toolshed.runtime.transport import segments
from toolshed.runtime.transport.refs import LostRef
from toolshed.runtime.transport.segments import LEAST_BYTES, Segment, share

SIZE = 300_000  # floats, which make 2.4 MB


def blocks(pid="self"):
    """The blocks that a process has open."""
    found = set()
    links = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        links = list(Path(f"/proc/{pid}/fd").iterdir())
    for link in links:
        with contextlib.suppress(OSError):
            if "toolshed-segment" in os.readlink(link):
                found.add(link.stat().st_ino)
    return found


@pytest.fixture
def own_writer(monkeypatch):
    monkeypatch.setattr(segments, "_writer", segments._Writer())


def test_a_block_is_filled_again_only_when_nothing_holds_or_views_it(own_writer):
    rng, before, held = random.Random(0), blocks(), []
    for number in range(200):
        data = bytes([number]) * rng.choice([LEAST_BYTES, LEAST_BYTES + 1, 9 * LEAST_BYTES + 1])
        held.append((data, share(data) if number % 2 else share(data).load()))
        if len(held) > 4:
            data, holder = held.pop(rng.randrange(len(held)))
            assert bytes(holder.load() if isinstance(holder, Segment) else holder) == data
    assert len(blocks() - before) <= 3 * 6  # of each size, as many as are held at once


def test_a_stale_name_never_gives_another_value(own_writer):
    name = pickle.dumps(share(b"a" * LEAST_BYTES))
    successor = share(b"b" * LEAST_BYTES)  # the same block, under the same descriptor
    assert successor.__reduce__()[1][0].encode() in name
    assert isinstance(pickle.loads(name), LostRef)


def test_small_buffers_and_those_past_the_limit_are_left_to_ray(own_writer, monkeypatch):
    monkeypatch.setattr(segments, "MOST_BYTES", 2 * LEAST_BYTES)
    held = [share(bytes(size)) for size in (LEAST_BYTES - 1, LEAST_BYTES, LEAST_BYTES, LEAST_BYTES)]
    assert [each is not None for each in held] == [False, True, True, False]


def connected(toolkit):
    wait_until(lambda: toolkit.fake.double(0) and toolkit._pools["fake"].transport.socket)
    return toolkit


@pytest.fixture(scope="module")
def toolkit(start_tools):
    return connected(start_tools({"fake": fake(cache_mb=3)}))


def test_segments_and_object_references_mix(toolkit):
    cloud, small = toolkit.fake.cloud(3, SIZE), toolkit.fake.cloud(4)
    assert [type(result.stored[0].ref) for result in (cloud, small)] == [Segment, ray.ObjectRef]
    both = toolkit.fake.echo([cloud.handle("cloud"), small.handle("cloud"), np.full(SIZE, 5.0)]).value
    assert [part.sum() for part in both] == [3 * SIZE, 400_000, 5 * SIZE]
    assert not both[0].flags.writeable
    assert toolkit.fake.is_on_the_main_thread().value is True


def test_a_client_without_a_local_socket_gets_copies(toolkit):
    cloud = toolkit.fake.cloud(6, SIZE)
    remote = get_toolkit(toolkit.router_name)
    remote._pools["fake"].transport._should_connect = False
    again = remote.fake.cloud(6, SIZE)
    assert (again.info.source, type(again.stored[0].ref)) == ("cache", ray.ObjectRef)
    assert again.value["cloud"].sum() == remote.fake.total(cloud.handle("cloud")).value == 6 * SIZE


async def test_concurrent_chains_keep_their_values_past_the_limit_and_leave_nothing(toolkit):
    async def chain(seed):
        cloud = await toolkit.acall_tool("fake", "cloud", seed, SIZE)
        await everyone.wait()
        total = await toolkit.acall_tool("fake", "total", cloud.handle("cloud"))
        return total.value / SIZE, type(cloud.stored[0].ref)

    everyone, before = asyncio.Barrier(40), blocks()
    totals, kinds = zip(*await asyncio.gather(*map(chain, range(100, 140))), strict=True)
    assert totals == tuple(range(100, 140)) and set(kinds) == {Segment, ray.ObjectRef}
    pids = status(toolkit)["pid"], status(toolkit)["replicas"][0]["pid"]
    # The cache has room for one.
    wait_until(lambda: not blocks() - before and len(blocks(pids[0]) | blocks(pids[1])) <= 1, 30)


def test_a_segment_outlives_its_worker_and_its_pool(toolkit, tmp_path):
    log = str(tmp_path / "log")
    cloud = toolkit.fake.cloud(7, SIZE, log)
    kill(status(toolkit)["pid"])
    assert toolkit.fake.total(cloud.handle("cloud")).value == 7 * SIZE
    assert lines(log) == ["7"]


def test_a_death_is_seen_while_a_forked_child_holds_the_socket(toolkit, tmp_path):
    log = str(tmp_path / "log")
    try:
        assert "its worker died" in toolkit.fake.fork_and_die(log).text
        assert toolkit.fake.act(8).value == 8
    finally:
        with contextlib.suppress(ProcessLookupError):
            kill(int(lines(log)[0]))
