"""A frozen pool, a full spill disk and a dead raylet give faults, and leave no caller waiting."""

import asyncio
import os
import signal

import pytest

from tests.runtime.fake_tools import fake
from tests.runtime.test_lifecycle import programs  # noqa: F401
from tests.runtime.test_queue import start, status
from toolshed.errors import StartError

pytestmark = pytest.mark.slow


async def test_a_frozen_pool_fails_its_calls_and_serves_again_when_it_thaws(start_tools_once, monkeypatch):
    toolkit = start_tools_once({"fake": fake(timeout=3)})
    pool = status(toolkit)["pid"]
    os.kill(pool, signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr("toolshed.runtime.directory._GRACE_S", 0)
            patch.setattr("toolshed.runtime.transport.base.SILENCE_S", 1)
            calls = asyncio.gather(start(toolkit, "fake", "double", 1), start(toolkit, "fake", "act", 1))
            results = await asyncio.wait_for(calls, 120)
            with pytest.raises(StartError, match="may be frozen"):
                status(toolkit)
    finally:
        os.kill(pool, signal.SIGCONT)
    assert [(result.outcome, result.side_effects) for result in results] == [
        ("fault", False),
        ("fault", True),
    ]
    assert "may be frozen" in results[0].text
    assert toolkit.fake.double(2).value == 4


def test_a_full_spill_disk_and_then_the_raylets_death(programs):  # noqa: F811
    code = """
        import psutil, pytest
        from tests.runtime.test_faults import is_gone

        toolkit = toolshed.start_toolkit({"fake": fake(max_retries=0)}, NAME, ray_address="local")
        results = []
        while not results or results[-1].outcome == "ok":
            assert len(results) < 20, "more was answered than could have been stored"
            results.append(toolkit.fake.cloud(len(results), 5_000_000))
        assert results[-1].outcome == "fault" and "spill disk" in results[-1].text, results[-1].text
        status = toolkit.get_tool_status()["fake"]
        assert status["restarts"] == 0

        next(each for each in psutil.Process(status["pid"]).parents() if each.name() == "raylet").kill()
        wait_until(lambda: is_gone(status["pid"]) and is_gone(status["replicas"][0]["pid"]))
        result = toolkit.fake.double(1)
        assert result.outcome == "fault", result.text
        with pytest.raises(toolshed.errors.StartError):
            toolkit.get_tool_status()
        toolkit.shutdown()
    """
    # To Ray, a disk is full once this share of it is in use.
    programs.run(
        code, RAY_local_fs_capacity_threshold="0.00001", RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES="100000000"
    )
