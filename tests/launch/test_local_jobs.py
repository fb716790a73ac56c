"""`hydra/launcher=submitit_local`: each run is a process of its own."""

import json
import os
import threading

import pytest

from tests.slurm.bed import ROOT, records, wait_for

LOCAL = ("~tools", "-m", "hydra/launcher=submitit_local", "out=sweep")


@pytest.fixture(autouse=True)
def _four_cards(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.mark.slow
def test_runs_overlap_on_cards_of_their_own_and_a_killed_one_stops_no_other(sums, tmp_path):
    def open_the_gate():
        """Neither of the first two runs can end before both have begun."""
        try:
            overlapped.append(wait_for(lambda: all(records(out) for out in outs), "both runs", 200))
        finally:
            (tmp_path / "gate").touch()

    outs, overlapped = [tmp_path / f"sweep/pipeline.scale-{scale}" for scale in (1, 2)], []
    threading.Thread(target=open_the_gate, daemon=True).start()
    cards = ["hydra.launcher.gpus_per_node=2", "pipeline.gpus=2", "cluster.parallel_runs=3"]
    ran = sums(*LOCAL, *cards, "pipeline.scale=1,2,-9", "data.gate=gate", "data.gate_from=1")

    assert ran.code == 1 and overlapped and "3 job(s), up to 2 at once" in ran.out
    runs = json.loads((tmp_path / "sweep/sweep.json").read_text())["runs"]
    assert [run["sum"] for run in runs] == [14, 28, None] and "was killed" in runs[2]["error"]
    first, second = (records(out)[0]["output"] for out in outs)
    assert (first["cards"], second["cards"]) == (["4", "5"], ["6", "7"])
    assert len({first["process"], second["process"], os.getpid()}) == 3


def test_a_run_ends_at_its_time_limit(sums):
    ran = sums("~tools", "cluster.run_minutes=0.02", "data.gate=never", "data.gate_from=0")
    assert ran.code == 1 and "reached its limit of 0.02 minutes" in ran.out


@pytest.mark.parametrize(
    ("overrides", "code", "message"),
    [
        ("cluster.parallel_runs=3", 0, "up to 3 at once"),
        ("cluster.parallel_runs=3 pipeline.gpus=1", 0, "so they take turns"),
        ("hydra.launcher.mem_gb=4", 0, "ignores hydra.launcher.mem_gb"),
        ("cluster=slurm", 0, "has no effect"),
        ("hydra.launcher.gpus_per_node=5", 2, "5 GPU(s), and 4 are visible"),
        ("hydra.launcher.nodes=2", 2, "use cluster=slurm"),
        ("hydra.launcher.tasks_per_node=2", 2, "must be 1"),
    ],
)
def test_no_setting_of_the_launcher_is_dropped_silently(overrides, code, message, sums):
    ran = sums(*LOCAL, "--dry-run", *overrides.split())
    assert ran.code == code and message in ran.out + ran.err
