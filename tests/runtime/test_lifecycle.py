"""Toolkits and private clusters come and go, and leave nothing behind."""

import gc
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
import urllib.request
import uuid

import psutil
import pytest
import ray

from tests.runtime.fake_tools import fake, wait_until
from tests.runtime.test_faults import is_gone
from tests.runtime.test_segments import blocks
from toolshed import ConfigError, get_toolkit, shutdown_toolkit, start_toolkit
from toolshed.errors import StartError


class Programs:
    """Runs Python programs, and finds all their descendants by a mark in the environment."""

    def __init__(self):
        self.mark = uuid.uuid4().hex

    def start(self, code, prefix=(), **variables):
        preamble = f"from tests.runtime.fake_tools import *; import toolshed; NAME = {self.mark!r}\n"
        return subprocess.Popen(
            [*prefix, sys.executable, "-c", preamble + textwrap.dedent(code)],
            env=os.environ | {"TEST_MARK": self.mark, "SPT_NOENV": "1"} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, code, **options):
        process = self.start(code, **options)
        output = process.communicate(timeout=400)[0]
        assert process.returncode == 0, output
        return output

    def alive(self):
        found = psutil.process_iter(["environ"])
        return [each for each in found if (each.info["environ"] or {}).get("TEST_MARK") == self.mark]


@pytest.fixture
def programs():
    programs = Programs()
    yield programs
    for process in programs.alive():
        process.kill()


def test_an_owned_toolkit_stops_with_its_handle_and_its_name_can_be_used_again(ray_cluster):
    toolkit = start_toolkit({"fake": fake()}, "owned")
    client = get_toolkit("owned")
    worker = client.get_tool_status()["fake"]["replicas"][0]["pid"]
    with pytest.raises(StartError, match="already runs"):
        start_toolkit({"fake": fake()}, "owned")
    del toolkit
    gc.collect()
    wait_until(lambda: is_gone(worker))
    assert "toolkit has stopped" in client.fake.double(1).text
    with pytest.raises(StartError, match="No toolkit named 'owned'"):
        get_toolkit("owned")
    with start_toolkit({"fake": fake()}, "owned"):
        assert client.fake.double(1).value == 2  # the old client finds the new toolkit
        assert shutdown_toolkit("owned")
    assert not shutdown_toolkit("owned")


def test_resources_that_the_cluster_lacks_are_refused(ray_cluster):
    with pytest.raises(ConfigError, match="resource 'arm'"):
        start_toolkit({"fake": fake(resources={"resources": {"arm": 1}})}, "refused")
    with pytest.raises(ConfigError, match="do not fit the GPUs"):
        start_toolkit({"fake": fake(num_actors=999, resources={"num_gpus": 1})}, "refused")


def test_two_tools_of_one_name_serve_programs_but_not_models(start_tools_once):
    toolkit = start_tools_once({"fake": fake(), "mock": fake(args={"offset": 1})})
    assert (toolkit.fake.double(1).value, toolkit.mock.double(1).value) == (2, 3)
    with pytest.raises(ConfigError, match="cannot tell 'mock' from 'fake'"):
        toolkit.episode()


def test_workers_run_in_the_users_placement_group(start_tools_once):
    group = ray.util.placement_group([{"memory": 1e6}])
    try:
        toolkit = start_tools_once({"fake": fake()}, placement_group=group)
        worker = toolkit.get_tool_status()["fake"]["replicas"][0]["pid"]
    finally:
        ray.util.remove_placement_group(group)
    wait_until(lambda: is_gone(worker))


HOLD = """
    toolkit = toolshed.start_toolkit({"fake": fake(resources={"num_cpus": 64})}, NAME, ray_address="local")
    print(toolkit.fake.double(2).value, flush=True)
    try:
        input()
    except KeyboardInterrupt:
        pass
"""


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["exit", "ctrl-c", "kill -9"])
def test_a_private_cluster_listens_on_loopback_and_ends_with_its_program(programs, ending):
    process = programs.start(HOLD)
    assert process.stdout.readline() == "4.0\n"
    listening = [
        line.laddr.ip
        for each in programs.alive()
        for line in each.net_connections()
        if line.status == "LISTEN"
    ]
    assert len(listening) > 3 and set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    if ending == "exit":
        assert programs.run("print(toolshed.get_toolkit(NAME).fake.double(3).value)") == "6.0\n"
        process.communicate("\n")
    else:
        os.killpg(process.pid, signal.SIGINT if ending == "ctrl-c" else signal.SIGKILL)
        process.wait()
    wait_until(lambda: not programs.alive(), 30)


@pytest.mark.slow
def test_a_detached_toolkit_outlives_its_starter_until_it_is_shut_down(programs):
    programs.run(
        """
        class Mine(BaseTool):
            def get_name(self):
                return "mine"

            @tool_method
            def greet(self, name: str):
                return ToolResult(f"hello {name}")

        toolshed.start_toolkit({"mine": {"import_path": "__main__:Mine"}}, NAME, "toolshed", "local", True)
        """
    )
    output = programs.run(
        "print(toolshed.get_toolkit(NAME).mine.greet('you'), toolshed.shutdown_toolkit(NAME))"
    )
    assert output == "hello you True\n"
    wait_until(lambda: not programs.alive(), 30)


@pytest.mark.slow
def test_a_private_cluster_contacts_no_outside_address(programs, tmp_path):
    """In a network of its own, so that a packet could go nowhere even if this failed."""
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    traced = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto", "-o", str(tmp_path / "calls")]
    code = """
        toolkit = toolshed.start_toolkit({"fake": fake()}, NAME)
        print(toolkit.fake.cloud(1).outcome)
        time.sleep(5)
    """
    assert programs.run(code, prefix=isolated + traced, HOME=str(tmp_path)) == "ok\n"
    calls = (tmp_path / "calls").read_text()
    assert set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', calls)) - {"::1"} == {
        "127.0.0.1"
    }
    assert "htons(53)" not in calls


@pytest.mark.slow
def test_an_episodes_objects_are_freed_when_its_process_dies(programs):
    watcher = programs.start(
        """
        from ray._private.internal_api import get_memory_info_reply, get_state_from_address
        toolkit = toolshed.start_toolkit({"fake": fake()}, NAME, ray_address="local")
        state = get_state_from_address(toolshed.runtime.cluster.connection.connect())
        print("ready", flush=True)
        while input():
            print(get_memory_info_reply(state).store_stats.object_store_bytes_used, flush=True)
        """
    )

    def used():
        print("?", file=watcher.stdin, flush=True)
        return int(watcher.stdout.readline())

    assert watcher.stdout.readline() == "ready\n"
    user = programs.start(
        """
        episode = toolshed.get_toolkit(NAME).episode([Image.new("RGB", (1000, 1000))])
        episode.call("fake.crop", {"image_index": 0})
        episode.call("fake.scan")
        print("open", flush=True)
        input()
        """
    )
    assert user.stdout.readline() == "open\n"
    in_segments = len(blocks(user.pid))  # the image, if the local socket was open by then
    assert used() + 3_000_000 * in_segments > 3_800_000
    user.kill()
    wait_until(lambda: used() == 0 and not any(blocks(each.pid) for each in programs.alive()))
    watcher.communicate("\n")


@pytest.mark.slow
def test_workers_land_on_the_planned_cards(programs, tmp_path):
    fake_smi = tmp_path / "nvidia-smi"
    fake_smi.write_text("#!/bin/sh\necho 40960; echo 40960\n")
    fake_smi.chmod(0o755)
    output = programs.run(
        """
        def cards(sizes, **options):
            tools = {name: fake(gpu_memory_gb=size, args={"name": name}) for name, size in sizes.items()}
            with toolshed.start_toolkit(tools, NAME, ray_address="local", **options) as toolkit:
                seen = [toolkit.call_tool(name, "environment", "CUDA_VISIBLE_DEVICES") for name in sizes]
                return [result.value["CUDA_VISIBLE_DEVICES"] for result in seen]

        a, b, c, d = cards({"a": 10, "b": 10, "c": 30, "d": 30})  # as they come, the last would not fit
        print(a != b, c != d)
        a, b, cpu = cards({"a": 1, "b": 1, "cpu": 0}, placement_group_size="2")
        print({a, b} == {"0", "1"}, cpu == "")
        for sizes, size in (({"a": 30, "b": 30, "c": 20}, "auto"), ({"a": 1}, 8)):
            try:
                cards(sizes, placement_group_size=size)
            except toolshed.ConfigError as error:
                print(error)
        """,
        RAY_OVERRIDE_RESOURCES='{"GPU": 2}',
        PATH=f"{tmp_path}:{os.environ['PATH']}",
    )
    assert output.startswith("True True\nTrue True\n")
    assert "80 GB in all" in output and "2 × 40 GB" in output and "no node has over 2 GPUs free" in output


@pytest.mark.slow
def test_the_status_is_exported_to_prometheus(programs):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = programs.start(HOLD, TOOLSHED_METRICS_PORT=str(port), RAY_AUTH_SKIP_METRICS="1")
    assert process.stdout.readline() == "4.0\n"

    def exported():
        try:
            page = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        except OSError:
            return None
        return re.search(r'ray_toolshed_calls_total\{.*outcome="ok".*tool="fake".*\} 1', page) and page

    page = wait_until(exported)
    for name in (
        "replicas",
        "queued_calls",
        "wait_seconds",
        "run_seconds",
        "mean_batch_size",
        "answers_total",
    ):
        assert f"ray_toolshed_{name}{{" in page
    process.communicate("\n")


@pytest.mark.slow
def test_a_value_lost_with_its_node_is_made_again(programs, tmp_path):
    output = programs.run(
        """
        import ray.cluster_utils
        from toolshed.runtime.cluster.ray_internals import silence_ray

        silence_ray()
        cluster = ray.cluster_utils.Cluster(True, True, {"num_cpus": 1, "include_dashboard": False})
        doomed = cluster.add_node(num_cpus=1, resources={"arm": 1})
        log = os.environ["LOG"]
        with toolshed.start_toolkit({"fake": fake(resources={"resources": {"arm": 1}})}, NAME) as toolkit:
            made = toolkit.fake.cloud(3, log=log)
            cluster.add_node(num_cpus=1, resources={"arm": 1})
            cluster.remove_node(doomed, allow_graceful=False)
            print(toolkit.fake.total(made.handle("cloud")).value, toolkit.fake.cloud(3, log=log).info.source)
        """,
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_health_check_period_ms="200",  # so that Ray misses the node sooner
        LOG=str(tmp_path / "log"),
    )
    assert "300000.0 cache\n" in output
    assert (tmp_path / "log").read_text() == "3\n3\n"
