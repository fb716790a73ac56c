"""Pipelines as jobs on a real Slurm."""

import json
import re
import subprocess
import sys

import pytest
import skimage.data
from PIL import Image

from tests.slurm.bed import NODES, ON_SLURM, SUMS, TOOLSHED, records, wait_for

pytestmark = pytest.mark.slow


def test_two_nodes_annotate_as_one_machine_does(bed):
    """With the real detector, downloaded first, as the bed has no network."""
    common = ["annotate", "tools=fake_segmenter", "data.path=photos"]
    subprocess.run([*TOOLSHED, "download", common[1]], check=True, env=bed.environment)
    (bed.folder / "photos").mkdir()
    for name in ("chelsea", "coffee"):
        Image.fromarray(getattr(skimage.data, name)()).save(bed.folder / f"photos/{name}.png")
    local = bed.toolshed(*common, "out=local", HF_HUB_OFFLINE="1")

    layout = ["cluster.nodes=2", "cluster.offline=true", "tools.detector.num_actors=2"]
    layout += ["tools.detector.resources.num_cpus=1"]
    job = bed.toolshed(*common, *ON_SLURM, *layout, "out=slurm")
    for node in NODES:
        job.until(lambda node=node: has_loaded_torch(bed, node), f"a model's worker on {node}")
    job.finish()
    local.finish()

    def results(out):
        return {
            record["id"]: (
                record["status"],
                record["output"],
                sorted((c["name"], c["text"]) for c in record["calls"]),
            )
            for record in records(bed.folder / out)
        }

    assert results("slurm") == results("local")
    assert len(records(bed.folder / "slurm")) == 2 and "cat" in json.dumps(results("slurm"))
    bed.assert_clean()


def has_loaded_torch(bed, node):
    workers = [pid for pid, args in bed.processes(node).items() if args.startswith("ray::Worker")]
    return any(bed.on(node, "sh", "-c", f"grep -l libtorch /proc/{pid}/maps || true") for pid in workers)


def test_tools_take_neither_the_trainers_gpus_nor_the_pipelines_and_secrets_are_not_saved(bed):
    tools = [f"tools.squarer.{line}" for line in ("num_actors=2", "resources.num_gpus=1", "args.loads=loads")]
    secret = "tools.squarer.env_vars.FAKE_API_KEY=fake-0123456789"
    layout = [
        "cluster=paper",
        "cluster.gpus_per_node=2",
        "cluster.cpus_per_node=4",
        "cluster.mem_gb=4",
        "cluster.tmp_dir=/var/tmp",
    ]
    bed.toolshed(*SUMS, *layout, *tools, secret, "pipeline.gpus=1", "out=run").finish()
    assert sorted((bed.folder / "loads").read_text().splitlines()) == ["node2 0", "node2 1"]
    outputs = [record["output"] for record in records(bed.folder / "run")]
    assert {(each["key"], *each["cards"]) for each in outputs} == {(15, "1")}
    files = [path for path in bed.folder.rglob("*") if path.is_file()]
    assert any(path.name.endswith("submission.sh") for path in files)
    assert [path for path in files if b"fake-0123456789" in path.read_bytes()] == []


def test_a_sharded_sweep_outgrows_one_array_and_merges_with_nobody_waiting(bed):
    assert "accounting storage is disabled" in bed.start("sacct").finish(code=1)
    sweep = [
        *SUMS,
        *ON_SLURM,
        "~tools",
        "-m",
        "pipeline.scale=1,2",
        "shard.count=2",
        "data.count=5",
        "out=sweep",
    ]
    sweep += ["data.gate=gate", "cluster.wait=false"]
    job = bed.toolshed(*sweep)
    job.finish()
    jobs = re.search(r"Submitted: job (\d+ \d+)\.", job.text)[1]  # the bed's arrays hold 3 of the 4 tasks
    assert f"Already submitted: job {jobs}." in bed.toolshed(*sweep).finish()
    assert len(bed.on("login", "squeue", "-h", "--array").splitlines()) == 4
    (bed.folder / "gate").touch()
    wait_for((bed.folder / "sweep/sweep.json").exists, "the sweep's table")
    runs = json.loads((bed.folder / "sweep/sweep.json").read_text())["runs"]
    assert [(run["status"], run["sum"]) for run in runs] == [("ok", 30), ("ok", 60)]
    assert sorted(record["id"] for record in records(runs[0]["out"])) == list("01234")


def test_slurms_refusal_is_shown_as_it_was_given(bed):
    refusals = {
        "cluster.partition=nowhere": "invalid partition specified: nowhere",
        "cluster.gpus_per_node=3": "Requested node configuration is not available",
        "cluster.nodes=3": "3 node(s)",
    }
    pyxis = bed.toolshed(*SUMS, *ON_SLURM, "cluster.container=ubuntu:24.04", "out=pyxis")
    commands = [bed.toolshed(*SUMS, *ON_SLURM, line, f"out=run-{n}") for n, line in enumerate(refusals)]
    for command, words in zip(commands, refusals.values(), strict=True):
        text = command.finish(code=1)
        assert words in text and "Traceback" not in text
    assert "srun has no pyxis plug-in" in pyxis.finish(code=2)
    assert not bed.on("login", "squeue", "-h")


def test_without_the_precheck_slurm_queues_a_job_that_cannot_start(bed):
    job = bed.toolshed(*SUMS, *ON_SLURM, "cluster.nodes=3", "cluster.precheck=false", "out=run")
    job.until(lambda: bed.job_field(job.job(), "Reason").startswith("Partition"), "Slurm's reason")
    bed.on("login", "scancel", job.job())
    assert "cancelled" in job.finish(code=1).lower()


def test_a_failure_on_any_node_fails_the_job_and_is_explained(bed):
    """Four jobs at once, since each mostly waits."""
    bed.on("node1", "mkdir", "-p", "/var/tmp/only-here")
    (bed.folder / "hang").mkdir()
    (bed.folder / "hang/sitecustomize.py").write_text(
        "import socket, time\nif socket.gethostname() == 'node2':\n    time.sleep(600)\n"
    )
    hang = f"cluster.setup='export PYTHONPATH={bed.folder}/hang:$PYTHONPATH'"
    two_nodes = [*SUMS, *ON_SLURM, "cluster.nodes=2"]
    erring = bed.toolshed(*two_nodes, "cluster.tmp_dir=/var/tmp/only-here", "out=erring")
    absent = bed.toolshed(*two_nodes, "cluster.join_timeout=2", hang, "out=absent")
    early = bed.toolshed(*SUMS, *ON_SLURM, f"cluster.setup='{sys.executable}-missing || exit 3'", "out=early")
    unplugged = bed.toolshed(*SUMS, *ON_SLURM, "cluster.interface=ib7", "out=unplugged")

    assert "cluster.interface is ib7, but those with an IPv4 address are lo" in unplugged.finish(code=1)
    text = erring.finish(code=1)
    assert "failed on node2: FileNotFoundError" in text and f"{erring.job()}_1_log.out" in text
    assert "did not join within cluster.join_timeout (2 s): node2 (log: " in absent.finish(code=1)
    text = early.finish(code=1)
    assert "ended without a result: failed" in text and "-missing: No such file" in text
    assert [bed.job_field(job.job(), "State") for job in (erring, absent)] == ["FAILED"] * 2
    bed.assert_clean()
