import asyncio
import json
import os
import signal
import tracemalloc
from collections import Counter

import pytest
from PIL import Image

from tests.pipeline.fakes import Number, squares
from toolshed import BaseTool, ConfigError, ToolFault, ToolResult, tool_method
from toolshed.errors import InputError
from toolshed.pipelines import merge
from toolshed.pipelines.runner import pipeline as runner
from toolshed.records import RunFolder, merge_shards


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("toolshed.runtime.episode.retry.FIRST_PAUSE_S", 0)


def statuses(out):
    return sorted((record["id"], record["status"]) for record in RunFolder(out).records())


def all_ok(count):
    return [(f"n{value:05}", "ok") for value in range(count)]


def failing(error, *values, tries=None):
    async def behave(sample, attempt):
        if tries is not None:
            tries[sample.value] += 1
        if sample.value in values:
            raise error

    return behave


class Arm(BaseTool):
    """A fake arm."""

    def get_name(self):
        return "arm"

    @tool_method(side_effects=True, stores=())
    def move(self, to: int) -> ToolResult:
        """Move.

        Args:
            to: Where.
        """
        return ToolResult(to, text="Moved.", image=Image.new("RGB", (4, 4), "red"))


def test_samples_are_drawn_lazily_and_run_together_up_to_the_limit(tmp_path):
    drawn, ended, ahead, full = [], [], [], asyncio.Event()

    async def behave(sample, attempt):
        ahead.append(len(drawn) - len(ended))
        if len(ahead) == 4:
            full.set()
        await asyncio.wait_for(full.wait(), 30)
        ended.append(sample)

    pipeline = squares(tmp_path, "data.rows=40", "pipeline.concurrency=4", behave=behave)
    pipeline.samples = lambda: (drawn.append(value) or Number(f"n{value:05}", value) for value in range(40))
    summary = pipeline.run(None)
    assert max(ahead) == 4
    assert statuses(tmp_path) == all_ok(40)
    assert summary == RunFolder(tmp_path).summary()
    assert (summary["exit_code"], summary["headline"]) == (0, {"samples": 40, "failed": 0, "sum": 20540})


def test_a_passing_fault_is_rerun_from_a_clean_record(tmp_path):
    seen = set()

    async def behave(sample, attempt):
        if sample.id not in seen:
            seen.add(sample.id)
            attempt.record["output"]["leftover"] = True
            raise ToolFault("worker died")

    assert squares(tmp_path, "data.rows=1", behave=behave).run(None)["complete"]
    (record,) = RunFolder(tmp_path).records()
    assert (record["attempts"], record["output"]) == (2, {"square": 0})


@pytest.mark.parametrize(
    ("error", "status", "attempts"),
    [
        (ToolFault("oh no"), "fault", 3),
        (InputError("oh no"), "bad_input", 1),
        (KeyError("oh no"), "error", 1),
    ],
)
def test_a_failure_is_not_scored_and_only_it_is_tried_on_resume(tmp_path, error, status, attempts):
    tries = Counter()
    summary = squares(tmp_path, behave=failing(error, 3, tries=tries)).run(None)
    (failed,) = [record for record in RunFolder(tmp_path).records() if record["status"] != "ok"]
    assert (failed["status"], tries[3]) == (status, attempts)
    assert "oh no" in failed["error"] and "scores" not in failed
    assert (summary["exit_code"], summary["complete"], summary["samples"][status]) == (1, False, 1)

    tries.clear()
    assert squares(tmp_path, behave=failing(error, tries=tries)).run(None)["exit_code"] == 0
    assert tries == {3: 1}
    assert statuses(tmp_path) == all_ok(5)
    assert json.loads((tmp_path / "retried.jsonl").read_text()) == failed


def test_a_sample_that_moved_a_robot_is_not_rerun_and_keeps_its_trajectory(tmp_path):
    async def behave(sample, attempt):
        episode = attempt.episode(images=[Image.new("RGB", (8, 6))], local_tools=[Arm()])
        await episode.acall("arm.move", {"to": 7})
        raise ToolFault("camera lost")

    assert squares(tmp_path, "data.rows=1", behave=behave).run(None)["tools"] == {"arm.move": {"ok": 1}}
    run = RunFolder(tmp_path)
    (record,) = run.records()
    (call,) = record["calls"]
    assert (record["status"], record["attempts"], record["had_side_effects"]) == ("fault", 1, True)
    assert (call["arguments"], call["outcome"]) == ({"to": 7}, "ok")
    assert record["started_at"] <= call["started_at"] <= call["ended_at"] <= record["ended_at"]
    assert run.blobs.open(record["images"][call["images"][0]]).getpixel((0, 0)) == (255, 0, 0)
    assert squares(tmp_path, "data.rows=1").run(None)["exit_code"] == 1
    assert list(run.records()) == [record]
    assert squares(tmp_path, "data.rows=1", "pipeline.repeat_side_effects=true").run(None)["exit_code"] == 0


def test_a_dead_server_stops_the_run_but_samples_that_always_fail_do_not_bar_the_rest(tmp_path):
    behave = failing(ToolFault("connection refused"), *range(15))
    overrides = ("data.rows=60", "pipeline.concurrency=1")
    with pytest.raises(ToolFault, match=r"10 samples in a row failed: connection refused\n.*same command"):
        squares(tmp_path, *overrides, behave=behave).run(None)
    assert RunFolder(tmp_path).summary()["samples"]["total"] == runner.GIVE_UP_AFTER
    assert squares(tmp_path, *overrides, behave=behave).run(None)["samples"]["ok"] == 45


def test_bad_files_do_not_stop_the_run_but_a_wrong_setting_does(tmp_path):
    summary = squares(tmp_path / "a", "data.rows=30", behave=failing(InputError("x"), *range(25))).run(None)
    assert summary["samples"]["ok"] == 5
    with pytest.raises(ConfigError, match="no such model"):
        squares(tmp_path / "b", behave=failing(ConfigError("no such model"), 0)).run(None)


def test_ctrl_c_leaves_a_folder_that_resumes(tmp_path):
    async def behave(sample, attempt):
        if sample.value == 10:
            os.kill(os.getpid(), signal.SIGINT)
        if sample.value >= 10:
            await asyncio.sleep(60)

    with pytest.raises(KeyboardInterrupt):
        squares(tmp_path, "data.rows=20", "pipeline.concurrency=1", behave=behave).run(None)
    assert statuses(tmp_path) == all_ok(10)
    assert RunFolder(tmp_path).summary() is None
    squares(tmp_path, "data.rows=20").run(None)
    assert statuses(tmp_path) == all_ok(20)


def test_changed_settings_are_refused_with_the_difference(tmp_path):
    tools = ("tools.sam2.args.model_id=tiny", "policy.model=a", "policy.api_key=first")
    squares(tmp_path, *tools).run(None)
    before = (tmp_path / "config.yaml").read_text()
    changed = squares(
        tmp_path, *tools, "data.rows=6", "tools.sam2.args.model_id=large", "tools.vlm.timeout=1"
    )
    for step in (changed.check, lambda: changed.run(None)):
        with pytest.raises(ConfigError) as refusal:
            step()
        assert str(refusal.value).splitlines()[1:-1] == [
            "  data.rows: 5 -> 6",
            '  tools.sam2.args.model_id: "tiny" -> "large"',
            '  tools.vlm: (not set) -> "on"',
        ]
    assert (tmp_path / "config.yaml").read_text() == before and "first" not in before

    harmless = "cluster.nodes=2 pipeline.concurrency=2 tools.sam2.num_actors=4 tools.sam2.timeout=9"
    harmless += " policy.api_key=second policy.base_url=http://node7 policy.timeout=3 tracing.project=p"
    assert squares(tmp_path, *tools, *harmless.split()).run(None)["complete"]


def test_settings_may_change_while_nothing_has_succeeded(tmp_path):
    squares(tmp_path, "policy.model=typo", behave=failing(ToolFault("404"), *range(5))).run(None)
    assert squares(tmp_path, "policy.model=right").run(None)["complete"]


def test_two_samples_with_one_id_are_refused(tmp_path):
    pipeline = squares(tmp_path)
    pipeline.samples = lambda: [Number("a", 1), Number("a", 2)]
    with pytest.raises(InputError, match="Two samples have the id 'a'"):
        pipeline.run(None)


def test_shards_merge_into_the_run_that_one_job_makes(tmp_path, capsys):
    async def with_picture(sample, attempt):
        attempt.record["images"] = [Image.new("L", (2, 2), sample.value)]

    def shard(index, behave=with_picture):
        overrides = ("data.rows=10", r"data.note=\${text}", f"shard.index={index}", "shard.count=3")
        return squares(tmp_path / "split", *overrides, behave=behave).run(None)

    assert [shard(0)["samples"]["total"], shard(2)["samples"]["total"]] == [4, 3]
    with pytest.raises(InputError, match="have not ended: 1"):
        merge_shards(tmp_path / "split")
    shard(1, failing(ToolFault("lost"), 1, 4, 7))
    assert merge.main([str(tmp_path / "split")]) == 1
    assert "10 samples" in capsys.readouterr().out
    shard(1)
    merge_shards(tmp_path / "split")
    (tmp_path / "split/shards/1-of-3/records.jsonl").unlink()
    shard(1)
    assert merge_shards(tmp_path / "split") == squares(tmp_path / "whole", "data.rows=10").run(None)
    run = RunFolder(tmp_path / "split")
    assert all(record in list(run.records()) for record in RunFolder(run.path / "shards/1-of-3").records())
    assert [run.blobs.open(r["images"][0]).getpixel((0, 0)) for r in run.sorted_records()] == list(range(10))


def test_shards_with_other_settings_or_numbers_are_refused(tmp_path):
    for index in range(2):
        squares(tmp_path, f"data.rows={4 + index}", f"shard.index={index}", "shard.count=2").run(None)
    with pytest.raises(ConfigError, match=r"data\.rows: 4 -> 5"):
        merge_shards(tmp_path)
    with pytest.raises(ConfigError, match="0 <= index < count"):
        squares(tmp_path, "shard.index=2", "shard.count=2").check()


def test_records_are_not_kept_in_memory(tmp_path):
    async def behave(sample, attempt):
        attempt.record["output"]["text"] = f"{sample.value:05}" * 10_000

    squares(tmp_path / "warm").run(None)
    tracemalloc.start()
    try:
        for _ in ("run", "resume"):
            squares(tmp_path / "run", "data.rows=400", behave=behave).run(None)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "run" / "records.jsonl").stat().st_size / 4


def test_progress_in_a_log_is_plain_lines(tmp_path, capsys):
    squares(tmp_path, behave=failing(InputError("a\x1b[2J[red]b"), 2)).run(None)
    lines = capsys.readouterr().err.splitlines()
    assert r"n00002: bad_input: a\x1b[2J[red]b" in lines
    assert lines[-1] == "squares: 5/5 done, 1 failed"


async def test_it_runs_where_a_loop_is_already_running(tmp_path):
    assert squares(tmp_path).run(None)["complete"]
