"""Named servers as jobs on a real Slurm."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.slurm.bed import NODES, ON_SLURM, SUMS, records

pytestmark = pytest.mark.slow

SERVE = ("serve", "tools=fake_squarer", *ON_SLURM)


def connection(bed, name):
    return json.loads((bed.folder / f"home/servers/{name}/connection.json").read_text())


def test_a_server_is_shared_by_sweeps_and_found_again_after_a_requeue(bed):
    # Not a file's own name: once a file in its arguments changes, a tool's lost results are not made again.
    job = bed.toolshed(*SERVE, "name=tools", "tools.squarer.args.loads=loads-HOST")
    job.finish()
    sweeps_share_it_and_its_model_loads_once(bed)
    a_client_follows_it_to_another_node(bed, job)
    it_is_started_anew_right_after_scancel(bed, job)


def sweeps_share_it_and_its_model_loads_once(bed):
    assert "squarer.square" in (bed.folder / "home/servers/tools/tools.yaml").read_text()
    sweep = [*SUMS, "cluster=existing", "cluster.server=tools", "-m", "pipeline.scale=1,2,3"]
    from_login = bed.toolshed(*sweep, "out=login").finish()
    as_array = bed.toolshed(
        *sweep, "out=array", "hydra/launcher=submitit_slurm", "hydra.launcher.exclude=node1"
    ).finish()
    for text in (from_login, as_array):
        rows = re.findall(r"^pipeline.scale=(\d) +ok .* (\d+)$", text, re.MULTILINE)
        assert rows == [("1", "14"), ("2", "28"), ("3", "42")]
    assert re.search(r"Job \d+_2: completed on node2", as_array)
    assert {record["output"]["host"] for record in records(bed.folder / "array/pipeline.scale-3")} == {
        "node1"
    }
    assert [len(path.read_text().splitlines()) for path in bed.folder.glob("loads-*")] == [1]
    status = json.loads(bed.toolshed("status", "tools", "--json").finish())
    assert status["tools"]["squarer"]["outcomes"]["ok"] == 24
    assert "is ready on node1" in bed.toolshed("logs", "tools").finish()


def a_client_follows_it_to_another_node(bed, job):
    client = bed.start(sys.executable, Path(__file__).with_name("client.py"))
    client.until(lambda: "before" in client.text, "its first call")
    bed.on("login", "scontrol", "requeuehold", job.job())
    client.until(lambda: "Waiting for the server" in client.text, "it to miss the server")
    (bed.folder / "moved").touch()
    client.until(lambda: bed.job_field(job.job(), "State") == "PENDING", "the job to be requeued")
    bed.on("login", "scontrol", "update", f"JobId={job.job()}", "ExcNodeList=node1")
    bed.on("login", "scontrol", "release", job.job())
    text = client.finish()
    assert "before {'total': 500000, 'host': 'node1'}" in text
    assert f"after {{'total': {sum(n * n for n in range(500_000))}, 'host': 'node2'}}" in text
    assert f"last {499_999**2}" in text


def it_is_started_anew_right_after_scancel(bed, job):
    """A stopped slurmstepd keeps the job completing for as long as the test needs."""
    steps = [pid for pid, args in bed.processes("node2").items() if args.startswith("slurmstepd")]
    bed.on("node2", "kill", "-STOP", *steps)
    try:
        bed.on("login", "scancel", job.job())
        assert "tools: stopping" in bed.toolshed("status", "tools").finish(code=1)
        again = bed.toolshed(*SERVE, "name=tools")
        again.until(lambda: "Waiting for" in again.text, "it to wait for the old job")
    finally:
        bed.on("node2", "kill", "-CONT", *steps)
    assert "tools: ready" in again.finish()
    assert bed.job_field(job.job(), "State") == "CANCELLED"


def test_two_clusters_share_the_nodes_keep_strangers_out_and_leave_nothing(bed):
    layout = ["cluster.nodes=2", "tools.squarer.num_actors=2", "tools.squarer.resources.num_cpus=1"]
    jobs = {name: bed.toolshed(*SERVE, *layout, f"name={name}") for name in ("first", "second")}
    for job in jobs.values():
        job.finish()
    for node in NODES:
        running = bed.processes(node).values()
        assert (
            sum("/raylet " in args for args in running)
            == sum(a.startswith("ray::Worker") for a in running)
            == 2
        )
        assert not any("dashboard/dashboard.py" in args for args in running)  # it would ask metadata hosts
        assert bed.on(node, "sh", "-c", "stat -c %a /var/tmp/ts-*").split() == ["700", "700"]
    for name in jobs:
        bed.toolshed(*SUMS, "cluster=existing", f"cluster.server={name}", f"out={name}").finish()
    first, second = (Path(connection(bed, name)["token_path"]) for name in jobs)
    assert first.read_text() != second.read_text() and first.stat().st_mode & 0o777 == 0o600

    # Someone who knows where the first server is, but has no token for it, or only the second's.
    stranger = bed.folder / "stranger"
    shutil.copytree(first.parent, stranger / "servers/first")
    shutil.copy(second, stranger / "servers/first/token")
    assert "refused the token" in bed.toolshed("status", "first", TOOLSHED_HOME=str(stranger)).finish(code=1)
    address = connection(bed, "first")["ray_address"]
    ask_ray = f"import ray; ray._raylet.GcsClient({address!r}).internal_kv_get(b'k')"
    for variables in ({"RAY_AUTH_TOKEN_PATH": str(second)}, {"RAY_AUTH_MODE": "disabled"}):
        assert "AuthenticationError" in bed.start(sys.executable, "-c", ask_ray, **variables).finish(code=1)

    # With the token, the login host can run tools of its own on that Ray, though it is no node of it.
    own = [*SUMS, "cluster=existing", f"cluster.address={address}", "out=own"]
    bed.toolshed(*own, RAY_AUTH_TOKEN_PATH=str(first)).finish()
    assert {record["output"]["host"] for record in records(bed.folder / "own")} <= set(NODES)

    bed.toolshed("down", "first").finish()
    bed.toolshed("status", "second").finish()
    bed.on("login", "scancel", jobs["second"].job())
    bed.assert_clean()
    bed.wait_until_idle()
    assert re.findall(r"^(\w+) +stopped", bed.toolshed("status").finish(), re.MULTILINE) == [
        "first",
        "second",
    ]
