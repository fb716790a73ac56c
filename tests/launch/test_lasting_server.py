"""A named server through changes of its tools, the death of its Ray node, and failing replicas."""

import asyncio
import contextlib
import subprocess
import threading

import pytest

from benchmarks import chaos
from benchmarks.step.server import over_http
from tests.slurm.bed import ROOT, TOOLSHED, wait_for
from toolshed import get_toolkit
from toolshed.errors import ToolFault
from toolshed.launch.running.processes import is_alive
from toolshed.runtime.cluster.server_record import ServerRecord

pytestmark = pytest.mark.slow

TOOL = '''
from toolshed import BaseTool, tool_method

class FakeVersioned(BaseTool):
    def get_name(self):
        return "versioned"

    @tool_method(pure=True, stores=())
    def tell(self, number: int):
        """Tell the version."""
        return f"{VERSION} {number}"

VERSION = "NAME"
'''
VERSIONED = "tools=none", "+tools.versioned={import_path:'versioned:FakeVersioned',timeout:300}"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOOLSHED_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{tmp_path}")

    def run(*argv, code=0):
        done = subprocess.run([*TOOLSHED, *argv], capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    yield run
    subprocess.run([*TOOLSHED, "down", "lasting"], capture_output=True)


@contextlib.contextmanager
def calling_all_along(tools):
    """Gives the versions that each of many short episodes saw, or its fault."""

    async def call():
        number = 0
        while not stop.is_set():
            async with tools.episode() as episode:
                try:
                    seen.append({await tell(episode, number := number + 1) for _ in range(2)})
                except ToolFault as fault:
                    seen.append({str(fault)})
            await asyncio.sleep(0.05)

    stop, seen = threading.Event(), []
    (thread := threading.Thread(target=asyncio.run, args=[call()])).start()
    try:
        yield seen
    finally:
        stop.set()
        thread.join()


async def tell(episode, number=0):
    return (await episode.acall("versioned.tell", {"number": number})).text.removesuffix(f" {number}")


async def test_its_tools_change_under_load_and_it_is_started_anew_after_ray_dies(run, tmp_path):
    serve, record = ("serve", "name=lasting", *VERSIONED), ServerRecord("lasting")
    (tmp_path / "versioned.py").write_text(TOOL.replace("NAME", "old"))
    run(*serve)
    gateway, remote, server = get_toolkit("lasting"), over_http("lasting"), record.process()
    earlier = gateway.episode(), remote.episode()
    assert [await tell(episode) for episode in earlier] == ["old", "old"]

    (tmp_path / "versioned.py").write_text(TOOL.replace("NAME", "newer"))
    with calling_all_along(gateway) as through_gateway, calling_all_along(remote) as through_http:
        said = run(*serve, "+tools.calculator={}")
        wait_for(lambda: {"newer"} in through_gateway and {"newer"} in through_http, "the new version")
    assert "versioned" in said and "calculator" in said and record.process() == server
    assert {frozenset(each) for each in through_gateway + through_http} == {
        frozenset([name]) for name in ("old", "newer")
    }
    assert [await tell(episode, -1) for episode in earlier] == ["old", "old"]
    assert "calculator" in record.info()["tools"] and "calculator.add" in record.http_yaml_path.read_text()
    wait_for(lambda: "calculator" in remote.versions(), "the HTTP client to hear of the new tool")

    (tmp_path / "versioned.py").write_text("raise RuntimeError('half saved')\n")
    assert "half saved" in run(*serve, "+tools.versioned.env_vars.A=1", "+tools.calculator={}", code=1)
    assert await tell(remote.episode()) == "newer"
    (tmp_path / "versioned.py").write_text(TOOL.replace("NAME", "newest"))

    family = [server, *server.children(recursive=True)]
    next(each for each in family if each.name() == "raylet").kill()
    assert gateway.versioned.tell(-2).outcome in ("ok", "fault"), "it must not hang"
    wait_for(lambda: not any(map(is_alive, family)), "the server to end")
    assert "its Ray node died" in run("status", "lasting", code=1)
    assert "lasting: ready" in run(*serve)
    assert get_toolkit("lasting").versioned.tell(1).text == "newest 1"
    remote.close()


def test_no_call_goes_wrong_while_replicas_are_broken_frozen_and_killed():
    counts, problems = chaos.run(calls=2000, failures=3, callers=2)
    assert not problems and not counts["repeated"] and not counts["lost"]
    assert counts["gateway"] and counts["http"] and counts["in doubt"] <= 3
