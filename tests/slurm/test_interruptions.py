"""However a job is cut off, it ends with each sample exactly once."""

import pytest

from tests.slurm.bed import ON_SLURM, SUMS, records

pytestmark = pytest.mark.slow


def start_half(bed, out, *overrides):
    """A job that does 4 of its 8 samples, and then waits for the file OUT.gate."""
    data = ["data.count=8", "data.gate_from=4", f"data.gate={out}.gate"]
    job = bed.toolshed(*SUMS, *ON_SLURM, *data, *overrides, f"out={out}")
    job.until(lambda: len(records(bed.folder / out)) == 4, "half of the samples")
    return job


def restarts(bed, job):
    return int(bed.job_field(job.job(), "RestartCnt"))


def kill_ray(bed, node):
    ray = [pid for pid, args in bed.processes(node).items() if "ray_command" in args or "/raylet " in args]
    assert len(ray) == 2
    bed.on(node, "kill", "-KILL", *ray)


def finish(bed, job, out):
    """Each sample's output, in order."""
    (bed.folder / f"{out}.gate").touch()
    job.finish()
    done = sorted(records(bed.folder / out), key=lambda record: record["id"])
    assert [(r["id"], r["status"], r["output"]["square"]) for r in done] == [
        (str(n), "ok", n * n) for n in range(8)
    ]
    assert bed.job_field(job.job(), "State") == "COMPLETED"
    return [record["output"] for record in done]


def test_a_job_finishes_after_a_preemption_and_the_loss_of_its_second_nodes_ray(bed):
    """The first node is the trainer's, so the work can go on only once node2 is back."""
    job = start_half(
        bed, "run", "cluster.nodes=2", "cluster.trainer_nodes=1", "tools.squarer.resources.num_gpus=2"
    )
    bed.on("login", "srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
    assert restarts(bed, job) == 1

    waiting = bed.folder / "run.gate.node2"
    waiting.unlink(missing_ok=True)  # the first attempt's
    job.until(waiting.exists, "a call that runs on node2")
    kill_ray(bed, "node2")
    places = [(each["host"], each["restart"]) for each in finish(bed, job, "run")]
    assert places == [("node2", 0)] * 4 + [("node2", 1)] * 4
    [log] = (bed.folder / "run").glob("slurm/*/*_1_log.out")
    assert "Starting it again" in log.read_text()
    bed.assert_clean()


def test_a_node_that_loses_its_ray_too_often_fails_the_job(bed):
    job = start_half(bed, "run", "cluster.nodes=2", "cluster.max_ray_restarts=0")
    kill_ray(bed, "node2")
    text = job.finish(code=1)
    assert "failed on node2" in text and "after 0 restarts" in text
    bed.assert_clean()


def test_time_limits_and_requeues_resume_with_or_without_a_signal(bed):
    silent = "cluster.sbatch.signal=B:28@1"  # in place of the warning, SIGWINCH, which does nothing
    jobs = {
        "warned": start_half(bed, "warned", "~tools", "cluster.time=1"),
        "unwarned": start_half(bed, "unwarned", "~tools", "cluster.time=1", silent),
        "requeued": start_half(bed, "requeued", "~tools"),
    }
    spent = start_half(bed, "spent", "~tools", "cluster.time=1", "cluster.max_requeues=0")
    bed.on("login", "scontrol", "requeue", jobs["requeued"].job())
    for out in ("requeued", "warned", "unwarned"):
        job = jobs[out]
        job.until(
            lambda out=out: list((bed.folder / out).glob("slurm/*/*.1")), f"the second attempt of {out}"
        )
        assert [output["restart"] > 0 for output in finish(bed, job, out)] == [False] * 4 + [True] * 4
    logs = {out: next((bed.folder / out).glob("slurm/*/*_0_log.out")).read_text() for out in jobs}
    assert [out for out in jobs if "Slurm has warned" in logs[out]] == ["warned"]
    assert "timeout" in jobs["unwarned"].text
    assert "Raise cluster.time or cluster.max_requeues" in spent.finish(code=1)
    assert restarts(bed, spent) == 0
