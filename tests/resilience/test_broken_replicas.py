"""Replicas that fail in ways which no error's text gives away, or whose files have changed."""

import asyncio
import itertools
import random

import pytest

from tests.resilience.fake_models import model, train
from tests.runtime.fake_tools import wait_until
from tests.runtime.test_faults import kill
from tests.runtime.test_queue import start, status, until
from toolshed.runtime.config import parse_tool_configs
from toolshed.runtime.deployment import tool_source
from toolshed.runtime.pool.health import Health, Judge
from toolshed.runtime.pool.worker import Worker
from toolshed.runtime.request import Request
from toolshed.sdk import identity

FRESH = itertools.count(1)


def pids(toolkit):
    return [replica["pid"] for replica in status(toolkit)["replicas"]]


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    return tmp_path_factory.mktemp("marks")


@pytest.fixture(scope="module")
def three(start_tools, marks):
    return start_tools({"breakable": model("FakeBreakable", num_actors=3, args={"cache": str(marks)})})


async def break_one_and_call(toolkit, marks, method, how="error"):
    """The results of 200 calls, and by how much `suspect_errors` has risen once the replica is replaced."""
    await until(lambda: all(pids(toolkit)))
    before, broken = status(toolkit), pids(toolkit)[0]
    (marks / str(broken)).write_text(how)
    results = await asyncio.gather(*(start(toolkit, "breakable", method, next(FRESH)) for _ in range(200)))
    await until(lambda: broken not in pids(toolkit))
    assert status(toolkit)["restarts"] == before["restarts"] + 1
    return results, status(toolkit)["suspect_errors"] - before["suspect_errors"]


@pytest.mark.slow
def test_an_error_that_every_replica_gives_is_an_answer(three):
    for _ in range(10):
        result = three.breakable.pure(0)
        assert (result.outcome, result.info.attempts) == ("tool_error", 3)
    assert {three.breakable.impure(0).outcome for _ in range(30)} == {"tool_error"}
    assert status(three)["restarts"] == 0
    assert {three.breakable.impure(1).outcome for _ in range(30)} == {"ok"}


@pytest.mark.slow
async def test_errors_with_side_effects_are_few_and_counted(three, marks):
    await until(lambda: all(pids(three)))
    results, suspect = await break_one_and_call(three, marks, "impure")
    errors = sum(result.is_error for result in results)
    assert 0 < errors <= 25 and suspect >= errors
    assert {result.info.attempts for result in results} == {1}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["error", "fault"])
async def test_a_broken_replica_fails_no_pure_call_and_is_replaced(three, marks, how):
    results, _ = await break_one_and_call(three, marks, "pure", how)
    assert {result.outcome for result in results} == {"ok"}


@pytest.mark.slow
def test_a_lone_replica_that_stops_working_is_replaced_and_its_errors_counted(start_tools_once, marks):
    toolkit = start_tools_once({"breakable": model("FakeLone", args={"cache": str(marks)})})
    assert toolkit.breakable.pure(100).value == 1
    (marks / str(pids(toolkit)[0])).touch()
    outcomes = [toolkit.breakable.pure(x).outcome for x in range(1, 11)]
    assert outcomes == ["tool_error"] * 7 + ["ok"] * 3
    assert status(toolkit)["suspect_errors"] == 7


@pytest.mark.parametrize("rate", [0.02, 0.3, 0.9])
def test_replicas_that_fail_alike_are_not_condemned_and_a_broken_one_is(rate):
    draw, judge, replicas = random.Random(0), Judge(), [Health() for _ in range(3)]

    def call(broken=None):
        health = draw.choice([each for each in replicas if not judge.rests(each)] or replicas)
        (judge.failed if health is broken or draw.random() < rate else judge.succeeded)(health, "m")

    for _ in range(20_000):
        call()
    assert not any(health.condemned for health in replicas)
    for _ in range(500):
        call(broken=replicas[0])
    assert [bool(health.condemned) for health in replicas] == [rate < 0.5, False, False]


def load(args, cache=None):
    worker = Worker()
    return worker, worker.load(tool_source("m", parse_tool_configs({"m": model(args=args)})["m"], cache))


@pytest.mark.parametrize("file", ["weights.pt", "weights.txt", "run/checkpoint-500/weights.safetensors"])
def test_the_disk_cache_does_not_outlive_retraining(tmp_path, file):
    def answer():
        worker, loaded = load({"checkpoint": str(tmp_path / "model")}, tmp_path / "cache")
        return worker.run([Request(loaded.spec.methods["answer"], {}, 0).to_call(0, None)]).answers[0]

    train(tmp_path / "model", "old", file)
    assert [answer().from_disk, answer().from_disk] == [False, True]
    train(tmp_path / "model", "newer", file)
    assert b"newer" in answer().body


def test_replicas_must_agree_on_weights_but_not_on_a_log_or_a_touch(tmp_path):
    args = train(tmp_path, "old", "deep/er/weights.npy")
    worker, first = load(args)
    train(tmp_path, "old", "deep/er/weights.npy")
    assert load(args)[1].revision == first.revision
    train(tmp_path, "new", "deep/er/weights.npy")
    changed = ["files.checkpoint/deep/er/weights.npy"]
    assert identity.differences(first.contents, load(args)[1].contents) == changed == worker.changes()[:1]
    named = {"log_file": str(tmp_path / "deep/er")}
    assert identity.contents(Worker, named, {"files.log_file": "a", "code.m": "b"}) == {"code.m": "b"}
    for name, data in {"seen": b"a line\n", "seen.csv": b"", "model": b"\0\1", "model.yaml": b"a: 1"}.items():
        (tmp_path / name).write_bytes(data)
        is_compared = bool(identity.contents(Worker, {"file": str(tmp_path / name)}, {"files.file": "a"}))
        assert is_compared == name.startswith("model")


@pytest.mark.slow
def test_no_worker_is_started_from_changed_weights(start_tools_once, tmp_path):
    toolkit = start_tools_once({"model": model(num_actors=2, args=train(tmp_path, "old"))})
    train(tmp_path, "new")
    kill(pids(toolkit)[0])
    assert "files.checkpoint" in wait_until(lambda: status(toolkit)["load_error"])
    assert {toolkit.model.answer(x).value for x in range(20)} == {"old"}
    kill(status(toolkit)["pid"])  # a restarted pool remembers what it ran
    result = toolkit.model.answer(99)
    assert result.outcome == "fault" and "have changed" in result.text
    assert toolkit.update({"model": model(args={"checkpoint": str(tmp_path)})}).reloaded == ["model"]
    assert toolkit.model.answer(99).value == "new"
