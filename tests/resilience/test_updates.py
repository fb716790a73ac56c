"""Changing the tools of a running toolkit."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray

from tests.resilience.fake_models import model, train
from tests.runtime.fake_sessions import with_sessions
from tests.runtime.fake_tools import wait_until
from tests.runtime.test_faults import is_gone, kill
from toolshed import get_toolkit
from toolshed.errors import ConfigError, StartError
from toolshed.runtime import updates

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def episodes_all_along(client):
    """Run short episodes in a thread. Afterwards the list has the answers that each one got."""
    done, seen, numbers = threading.Event(), [], itertools.count()

    def run():
        while not done.wait(0.05):
            tools = client.for_episode()
            seen.append([tools.model.answer(next(numbers)).text for _ in range(3)])
            tools.end_episode()

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)
        try:
            yield seen
        finally:
            done.set()
        running.result()


def pids(toolkit, tool):
    return [replica["pid"] for replica in toolkit.get_tool_status()[tool]["replicas"]]


def test_only_what_changed_is_touched_and_no_episode_mixes_two_versions(start_tools_once, tmp_path):
    tools = {"model": model(args=train(tmp_path / "a", "old")), "walk": with_sessions()}
    toolkit = start_tools_once(tools)
    client = get_toolkit(toolkit.router_name)
    assert str(toolkit.update(tools)) == "No tool changed."
    (old_worker,), walker = pids(toolkit, "model"), pids(toolkit, "walk")
    early = client.for_episode({"start": 0})
    assert (early.model.answer().value, early.walk.step().value[0]) == ("old", 1)

    with episodes_all_along(client) as seen:
        train(tmp_path / "a", "corrupt")
        with pytest.raises(StartError, match="weights are corrupt"):
            toolkit.update(tools)
        train(tmp_path / "a", "new")
        tools["walk"] = with_sessions(num_actors=2)
        assert str(toolkit.update(tools)) == "Rescaled walk; reloaded model."
        wait_until(lambda: ["new"] * 3 in seen)
    assert {tuple(answers) for answers in seen} == {("old",) * 3, ("new",) * 3}
    assert pids(toolkit, "walk")[:1] == walker and len(pids(toolkit, "walk")) == 2

    del tools["walk"]
    tools["other"] = model(args=train(tmp_path / "b", "other") | {"name": "other"})
    assert str(toolkit.update(tools)) == "Added other; removed walk."
    wait_until(lambda: client.get_active_tools() == ["model", "other"])
    assert client.other.answer().value == "other"
    assert (early.model.answer(-1).value, early.walk.step().value[0]) == ("old", 2)
    assert early.end_episode() == {"walk": {"end": 2}}
    wait_until(lambda: is_gone(old_worker) and is_gone(walker[0]))

    kill(ray.get(ray.get_actor(toolkit.router_name, "toolshed").pid.remote()))
    assert get_toolkit(toolkit.router_name).get_active_tools() == ["model", "other"]


def test_with_no_room_for_both_the_new_version_waits_for_the_old_episodes(
    start_tools_once, tmp_path, monkeypatch
):
    def no_room(*arguments):
        raise ConfigError("No GPU is free.")

    toolkit = start_tools_once({"model": model(args=train(tmp_path / "a", "old"))})
    monkeypatch.setattr(updates, "place", no_room)
    changed = {"model": model(args=train(tmp_path / "b", "new"))}
    with pytest.raises(ConfigError, match="no room for 'more', so no tool was changed"):
        toolkit.update(changed | {"more": changed["model"]})
    lingering = toolkit.for_episode()
    assert lingering.model.answer().value == "old"
    with episodes_all_along(get_toolkit(toolkit.router_name)) as seen:
        wait_until(lambda: seen)
        assert toolkit.update(changed, drain_s=8).reloaded == ["model"]
        wait_until(lambda: ["new"] * 3 in seen)
    assert {tuple(answers) for answers in seen} == {("old",) * 3, ("new",) * 3}
    late = lingering.model.answer(1)  # it has outlasted drain_s
    assert (late.outcome, late.side_effects) == ("fault", False) and "was changed" in late.text
    kill(toolkit.get_tool_status()["model"]["pid"])
    assert toolkit.model.answer(-1).value == "new"
