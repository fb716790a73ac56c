"""The core of the adapters, without a trainer."""

import asyncio
import json
import multiprocessing.pool

import numpy as np
import pytest

from tests.integration.scripts import call, photo, write_tools
from tests.tracing.records import episode
from tests.tracing.stub import Stub
from toolshed.agent import Message, Usage
from toolshed.errors import ConfigError, InputError, ToolFault
from toolshed.integration._groups import Groups
from toolshed.integration._problem import Problem, read_prompt
from toolshed.integration._rollouts import Rollouts, TooManyFaults
from toolshed.integration._tools import SingleCalls, Tools
from toolshed.records import RunFolder
from toolshed.records.shared import SharedWriter
from toolshed.tracing.steps import summarize

LAYER = call("painter.red", image_index=0)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("toolshed.runtime.episode.retry.FIRST_PAUSE_S", 0)


@pytest.fixture
def fuse(tmp_path):
    def make(faults):
        (tmp_path / "fuse").write_text(str(faults))
        return str(tmp_path / "fuse")

    return make


def problem(**fields):
    return Problem([Message("user", "<image>Is it red?", [photo(9)])], "Yes", **fields)


def saying(*turns):
    async def play(rollout):
        replies = []
        await rollout.start()
        for turn in turns:
            if (reply := await rollout.reply_to(turn)) is None:
                break
            replies += reply[1]
        return replies

    return play


async def test_a_fault_is_played_again_in_a_new_episode(toolkit, fuse):
    play = saying(LAYER, call("reader.read", layer="$layer", fuse=fuse(2)), "<answer>Yes</answer>")
    rollout, replies = await Rollouts.of(toolkit).run(problem(), play)
    assert (rollout.attempts, rollout.reward) == (3, 1.0)
    assert "The value is 9." in replies[1] and "Earlier values" not in replies[0]


async def test_a_lasting_fault_has_no_reward_and_too_many_stop_the_run(toolkit, fuse, tmp_path):
    rollouts = Rollouts.of(toolkit, out=tmp_path / "run", retries=1, max_fault_rate=0.25, fault_window=4)
    failing = saying(LAYER, call("reader.read", layer="$layer", fuse=fuse(99)))
    for _ in range(2):  # a fault that has left the window does not count
        rollout, replies = await rollouts.run(problem(), failing)
        assert rollout.reward is None and rollout.attempts == 2 and "fuse" not in str(replies)
        for _ in range(3):
            await rollouts.run(problem(), saying("<answer>No</answer>"))
    await rollouts.run(problem(), failing)
    with pytest.raises(TooManyFaults, match=r"2 of the last 4 .* the fuse blew"):
        await rollouts.run(problem(), failing)
    with pytest.raises(TooManyFaults):
        rollouts.begin(problem())
    rollouts.close()
    run = RunFolder(tmp_path / "run")
    assert all(("scores" in record) == (record["status"] == "ok") for record in run.records())
    assert run.summary()["headline"]["faults"] == 4


async def test_a_single_call_is_repeated_unless_it_acted_or_another_relied_on_it(toolkit, fuse):
    calls = SingleCalls(Tools(toolkit).open([photo(9)]))
    await calls.call("painter.red", {"image_index": 0})
    assert (await calls.call("reader.read", {"layer": "$layer", "fuse": fuse(2)})).text == "The value is 9."
    read = calls.call("reader.read", {"layer": "$layer", "fuse": fuse(1)})
    first, _ = await asyncio.gather(
        read, calls.call("painter.red", {"image_index": 0}), return_exceptions=True
    )
    assert isinstance(first, ToolFault)
    with pytest.raises(ToolFault, match="the fuse blew"):
        await calls.call("painter.red", {"image_index": 0})
    calls.episode.close()

    with pytest.raises(ToolFault, match="the fuse blew"):
        await SingleCalls(Tools(toolkit).open([])).call("reader.act", {"fuse": fuse(1)})


async def test_errors_count_towards_the_fault_rate(toolkit):
    async def play(rollout):
        raise InputError("too large")

    rollouts, problem = Rollouts.of(toolkit, max_fault_rate=0.01), Problem([Message("user", "Red?")])
    with pytest.raises(InputError):
        await rollouts.run(problem, play)
    with pytest.raises(TooManyFaults, match="too large"):
        await rollouts.run(problem, play)


async def test_the_token_limit_ends_a_trajectory_before_its_next_turn(toolkit):
    rollouts = Rollouts.of(toolkit, limits={"max_total_tokens": 100})
    problem = Problem([Message("user", "Red?", [photo(1)])])
    rollout, replies = await rollouts.run(
        problem, lambda rollout: rollout.reply_to(LAYER, usage=Usage(90, 10))
    )
    assert replies is None and rollout.trajectory.stop_reason == "max_total_tokens"


async def test_a_cancelled_trajectory_is_closed(toolkit):
    called = asyncio.get_running_loop().create_future()

    async def play(rollout):
        await rollout.reply_to(LAYER)
        called.set_result(rollout.episode.inner)
        await asyncio.Event().wait()

    running = asyncio.create_task(Rollouts.of(toolkit).run(problem(), play))
    assert "layer" in (await called).variables
    running.cancel()
    await asyncio.wait([running])
    assert running.cancelled() and not (await called).variables


async def test_only_the_listed_functions_are_shown_and_callable(toolkit):
    rollouts = Rollouts.of(toolkit, ["painter.red", "adder.add"], system_prompt="Be brief.")
    rollout, replies = await rollouts.run(problem(functions=["adder.add"]), saying(LAYER))
    (system,) = (await rollout.opening())[0][1]
    assert system.startswith("Be brief.\n\n# Tools") and "adder.add" in system and "painter" not in system
    assert "Unknown tool 'painter.red'. Valid: adder.add." in replies[0]
    with pytest.raises(ConfigError, match=r"Did you mean 'painter\.red'"):
        Rollouts.of(toolkit, ["painter.rde"])


def test_a_rows_tool_selection_narrows_the_functions(toolkit):
    selection = np.array(["adder.add", "reader.read", "web.search"])
    rollouts = Rollouts.of(toolkit, ["painter.red", "adder.add"])
    rollout = rollouts.begin(problem(extra={"tool_selection": selection}))
    assert [schema["function"]["name"] for schema in rollout.schemas] == ["adder.add"]


async def test_a_file_gives_its_own_words_and_settings(toolkit, tmp_path, caplog):
    path = write_tools(tmp_path / "tools.yaml", toolkit, limits={"max_turns": 1}, retries=5)
    path.write_text(path.read_text().replace("Store the red", "Keep the red"))
    rollouts = Rollouts.from_file(path, retries=0)
    assert "describes painter.red in other words" in caplog.text and rollouts.settings.retries == 0
    rollout, _ = await rollouts.run(problem(), saying(LAYER))
    assert "Keep the red" in (await rollout.opening())[0][1][0]
    assert rollout.trajectory.stop_reason == "max_turns"
    assert Rollouts.from_file(path).tools.toolkit is rollouts.tools.toolkit
    for wrong, message in [({"retrys": 1}, "Did you mean 'retries'"), ({"tracing": "weave"}, "set `out`")]:
        with pytest.raises(ConfigError, match=message):
            Rollouts.from_file(path, **wrong)


def test_the_trace_flags_choose_a_folder_and_weave(toolkit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    named = {"project_name": "spatial", "experiment_name": "first"}
    tracing = Rollouts.from_file(write_tools(tmp_path / "tools.yaml", toolkit, named)).settings.tracing
    assert (tracing.project, tracing.name, tracing.backends) == ("spatial", "first", ["weave"])
    assert RunFolder(tmp_path / "outputs/rollouts/first").exists()


async def test_the_neutral_reward_waits_for_the_group():
    groups = Groups()

    async def member(key, reward, delay):
        with groups.join(key) as me:
            for _ in range(delay):
                await asyncio.sleep(0)
            if reward == "raise":
                raise RuntimeError
            return await me.neutral_reward() if reward is None else me.report(reward)

    plan = [("a", None, 1), ("a", 1.0, 5), ("a", "raise", 7), ("a", 0.0, 9), ("a", None, 3), ("b", 0.2, 2)]
    found = await asyncio.gather(*(member(*each) for each in plan), return_exceptions=True)
    assert found[0] == found[4] == 0.5 and groups.is_idle
    assert await member("alone", None, 0) == pytest.approx(0.4)


@pytest.mark.parametrize(("others", "alone"), [([], False), ([True, True], True), ([True, False], False)])
async def test_a_rollout_learns_whether_all_others_of_its_group_faulted(others, alone):
    groups = Groups()
    with groups.join("a") as me:
        for faulted in others:
            with groups.join("a") as other:
                other.report(None, faulted)
        me.report(1.0)
        assert await me.all_others_faulted() is alone


def test_prompts_read_alike_in_every_layout(tmp_path):
    photo(5).save(path := tmp_path / "a.png")
    parts = [
        {"type": "text", "text": "In "},
        {"type": "image", "image": photo(5)},
        {"type": "text", "text": "?"},
    ]
    for prompt, images in [
        ("In <image>?", [str(path)]),
        ([{"role": "user", "content": "In <image>?"}], [{"bytes": path.read_bytes()}]),
        (np.array([{"role": "user", "content": parts}]), []),
    ]:
        (message,) = read_prompt(prompt, images)
        assert message.text == "In <image>?" and message.images[0].getpixel((0, 0)) == (5, 0, 0)
    assert read_prompt("Unmarked", [photo(1)])[0].parts()[1] == "Unmarked"
    np.save(tmp_path / "depth.npy", np.ones((150, 200), np.float32))
    camera = {"fx": 100, "fy": 100, "cx": 100, "cy": 75, "width": 200, "height": 150}
    depth = [{"path": str(tmp_path / "depth.npy"), "camera": camera}]
    assert "depth" in read_prompt("<image>", [str(path)], depth)[0].images[0].info
    assert "depth" in read_prompt("<image>", [photo(1)], depth)[0].images[0].info
    with pytest.raises(InputError, match="not audio"):
        read_prompt([{"role": "user", "content": [{"type": "audio"}]}])


def test_many_writers_share_a_folder_and_mend_a_torn_line(tmp_path):
    run = RunFolder(tmp_path)

    def write(name):  # each has a lock of its own, as a process would
        writer = SharedWriter(run, {}, {"settings": {"pipeline": "rollouts"}})
        for number in range(20):
            writer.append({"id": f"{name}-{number}", "status": "ok", "text": "x" * 20_000})

    write("first")
    with (tmp_path / "records.jsonl").open("ab") as file:
        file.write(b'{"id": "killed", "text": "' + b"x" * 100_000)
    with multiprocessing.pool.ThreadPool(4) as threads:
        threads.map(write, "abcd")
    assert len({record["id"] for record in run.records()}) == 100
    with pytest.raises(ConfigError, match="holds a run with other settings"):
        SharedWriter(run, {}, {"settings": {"pipeline": "eval"}})


def test_the_figures_of_a_step(tmp_path):
    writer = SharedWriter(RunFolder(tmp_path), {}, {})
    for step, group, reward in [(1, "a", 1), (1, "a", 1), (1, "b", 0), (1, "b", 1), (2, "a", 0)]:
        record = episode("x", reward) | {"status": "ok", "attempts": 1, "step": step, "group": group}
        record["calls"][1]["started_at"] -= 0.75  # it overlaps the first for 0.5 s
        writer.append(record)
    first, second = summarize(writer.run)["table"]
    assert (first["reward"], first["equal_reward_groups"], first["tool_wait_s"]) == (0.75, 0.5, 2.5)
    assert first["cache_hit_rate"] == first["bad_call_rate"] == 1 / 3 and "equal_reward_groups" not in second


@pytest.mark.slow
async def test_one_of_many_writers_traces_rollouts_by_step_and_group(toolkit, fuse, tmp_path, monkeypatch):
    tracing = {"weave": True, "wandb": True, "patience_s": 120}
    with Stub() as stub:
        for name, value in stub.environment(tmp_path).items():
            monkeypatch.setenv(name, value)
        leader, other = (Rollouts.of(toolkit, out=tmp_path / "run", tracing=tracing, retries=0) for _ in "12")
        for step, group, answers in [(1, "a", "Yes Yes"), (1, "b", "Yes No"), (2, "a", "No No")]:
            for rollouts, answer in zip((leader, other), answers.split(), strict=True):
                await rollouts.run(
                    problem(step=step, group=group), saying(LAYER, f"<answer>{answer}</answer>")
                )
        await other.run(problem(step=2, group="a"), saying(call("reader.act", fuse=fuse(1))))
        other.close()
        leader.close()
    places = [
        (each["attributes"]["step"], each["attributes"]["rollout_group"]) for each in stub.named("episode")
    ]
    assert places == [(1, "a")] * 2 + [(1, "b")] * 2 + [(2, "a")] * 3
    assert len(stub.named("painter.red")) == 6 and not stub.named("Evaluation.evaluate") and not stub.outside
    rows = [row for row in stub.streamed("wandb-history.jsonl") if "training_step" in row]
    keys = ("reward", "faults", "equal_reward_groups")
    assert [[row["training_step"], *(row[f"rollouts/{key}"] for key in keys)] for row in rows] == [
        [1, 0.75, 0, 0.5],
        [2, 0, 1, 1],
    ]
    assert rows[0]["rollouts/tool_wait_s"] > 0 and "rollouts/cache_hit_rate" in rows[0]
    assert json.loads((tmp_path / "run/summary.json").read_text())["headline"]["rollouts"] == 7
