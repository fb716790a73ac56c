"""Runs and sweeps on this machine. With no tools, no Ray starts."""

import csv
import json

from toolshed.records import RunFolder


def test_the_same_command_resumes_and_other_settings_get_their_own_folder(sums, tmp_path):
    assert sums("~tools").code == 0
    [folder] = (tmp_path / "outputs").iterdir()
    first = (folder / "records.jsonl").read_bytes()
    assert sums("~tools", "pipeline.concurrency=1").code == 0
    assert list((tmp_path / "outputs").iterdir()) == [folder]
    assert (folder / "records.jsonl").read_bytes() == first
    assert sums("~tools", "pipeline.scale=2").code == 0
    assert len(list((tmp_path / "outputs").iterdir())) == 2


def test_a_sweep_ends_in_one_table_even_if_a_run_fails(sums, tmp_path):
    ran = sums("~tools", "-m", "pipeline.scale=1,13,2", "out=sweep")
    assert ran.code == 1
    table = [line.split() for line in ran.out.splitlines() if line.startswith(("run ", "pipeline"))]
    assert table[:4] == [
        ["run", "status", "samples", "failed", "sum"],
        ["pipeline.scale=1", "ok", "4", "0", "14"],
        ["pipeline.scale=13", "failed", "-", "-", "-"],
        ["pipeline.scale=2", "ok", "4", "0", "28"],
    ]
    assert "pipeline.scale=13: RuntimeError: 13 is unlucky" in ran.out
    rows = json.loads((tmp_path / "sweep/sweep.json").read_text())["runs"]
    assert RunFolder(rows[2]["out"]).summary()["headline"]["sum"] == 28
    assert RunFolder(rows[2]["out"]).config()["tracing"]["group"] == "sweep"


def test_a_sweep_with_one_more_value_keeps_the_runs_it_has(sums, tmp_path):
    sums("~tools", "-m", "pipeline.scale=1,2")
    before = {path: path.read_bytes() for path in tmp_path.glob("outputs/*/*/records.jsonl")}
    sums("~tools", "-m", "pipeline.scale=1,2,3")
    after = {path: path.read_bytes() for path in tmp_path.glob("outputs/*/*/records.jsonl")}
    assert len(before) == 2 and len(after) == 3 and after.items() >= before.items()


def test_swept_values_stay_text_and_stay_inside_the_folder(sums, tmp_path):
    assert sums("~tools", "-m", "+data.note='../../x','../..?x','[red]${oc.env:HOME}'", "out=sweep").code == 0
    with open(tmp_path / "sweep/sweep.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["run"][:12] for row in rows] == ["'+data.note="] * 3
    assert len(list(tmp_path.glob("sweep/*/run.json"))) == 3


def test_shards_run_and_merge(sums, tmp_path):
    assert sums("~tools", "data.count=7", "shard.count=3", "out=all").code == 0
    run = RunFolder(tmp_path / "all")
    assert sorted(record["id"] for record in run.records()) == list("0123456")
    assert run.summary()["headline"]["sum"] == 91


def test_one_shard_runs_alone(sums, tmp_path):
    assert sums("~tools", "data.count=7", "shard.count=3", "shard.index=1", "out=all").code == 0
    assert sorted(record["id"] for record in RunFolder(tmp_path / "all/shards/1-of-3").records()) == [
        "1",
        "4",
    ]
    assert not RunFolder(tmp_path / "all").exists()


def test_a_bad_point_stops_the_sweep_before_any_runs(sums, tmp_path):
    assert sums("~tools", "-m", "data.count=1,-1").code == 2
    assert not (tmp_path / "outputs").exists()
