"""10,000 calls while workers, the pools and the registry are killed."""

import asyncio
import contextlib
import os
import random
import signal
from collections import Counter

import pytest
import ray

from tests.runtime.fake_tools import fake, lines
from toolshed import get_toolkit

CALLS, CALLERS = 10_000, 50
VICTIMS = ["worker", "worker", "pool", "registry", "worker", "pool", "worker", "registry", "worker"]


def kill_one(toolkit, victim, rng):
    status = toolkit.get_tool_status()["fake"]
    if victim == "registry":
        pid = ray.get(ray.get_actor(toolkit.router_name, "toolshed").pid.remote())
    else:
        workers = [replica["pid"] for replica in status["replicas"] if replica["pid"]]
        pid = status["pid"] if victim == "pool" else rng.choice(workers)
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


@pytest.mark.slow
async def test_no_call_is_lost_hung_or_wrongly_answered(start_tools_once, tmp_path):
    toolkit = start_tools_once({"fake": fake(num_actors=2, max_retries=5, cache_mb=16)})
    log, rng = str(tmp_path / "acted"), random.Random(0)
    numbers, answered, acts = iter(range(CALLS)), [], {}
    killing = asyncio.Lock()
    victims = iter(VICTIMS)

    async def caller(own):
        cloud = (await toolkit.acall_tool("fake", "cloud", own)).handle("cloud")
        for number in numbers:
            if number and number % 1000 == 0:
                async with killing:
                    await asyncio.to_thread(kill_one, toolkit, next(victims), rng)
            if number % 10 == 0:
                acts[number] = await toolkit.acall_tool("fake", "act", number, log)
            elif number % 10 < 3:  # a handle, which a dead pool takes with it
                assert (await toolkit.acall_tool("fake", "total", cloud, number)).value == own * 100_000
            else:  # some are duplicates, to be merged or cached
                assert (await toolkit.acall_tool("fake", "double", number // 2)).value == number // 2 * 2
            answered.append(number)

    async with asyncio.timeout(400):
        await asyncio.gather(*map(caller, range(CALLERS)))
    assert sorted(answered) == list(range(CALLS)) and next(victims, None) is None

    # A side effect ran once, or was cut off and says so. None ran twice.
    ran = Counter(map(int, lines(log)))
    assert max(ran.values()) == 1
    faults = [result for result in acts.values() if result.outcome == "fault"]
    assert all("not repeated" in result.text for result in faults) and len(faults) < 2 * CALLERS + len(
        VICTIMS
    )
    assert all(
        result.value == number and ran[number] for number, result in acts.items() if not result.is_error
    )
    assert get_toolkit(toolkit.router_name).fake.double(1).value == 2
