"""A server's gateway, in front of a toolkit on the shared cluster."""

import asyncio
import contextlib
import gc
import os
import socket
import threading

import numpy as np
import psutil
import pytest

from tests.runtime.fake_sessions import with_sessions
from tests.slurm.bed import wait_for
from toolshed import get_toolkit
from toolshed._util.event_loop import background_loop, run_blocking
from toolshed._util.files import write_json
from toolshed.errors import StartError
from toolshed.launch.commands.manage import status
from toolshed.launch.export_schemas import main as export_schemas
from toolshed.runtime import discovery
from toolshed.runtime.cluster.addresses import has_node_of, token_environment
from toolshed.runtime.cluster.server_record import ServerRecord
from toolshed.runtime.config import NAMESPACE, SERVER_VERSION
from toolshed.runtime.discovery import Attachment
from toolshed.runtime.registry import look_up
from toolshed.runtime.transport import gateway, gateway_uploads
from toolshed.runtime.transport.payloads import pack
from toolshed.runtime.transport.segments import Segment

TOOLS = {"squarer": {"import_path": "tests.launch.fakes:FakeSquarer", "timeout": 300}}
COUNT = 200_000
TOTAL = sum(n * n for n in range(COUNT))


@pytest.fixture(scope="module")
def toolkit(start_tools):
    return start_tools(TOOLS)


@pytest.fixture(scope="module")
def walking(start_tools):
    return start_tools({"walk": with_sessions()})


class Served:
    """The toolkit under the name `far`, with this process as its server."""

    def __init__(self, toolkit):
        self.record, self._toolkit = ServerRecord("far"), toolkit
        self.record.folder.mkdir(parents=True)
        token_environment(self.record.token_path)
        me = {"host": socket.gethostname(), "pid": os.getpid(), "born": psutil.Process().create_time()}
        write_json(self.record.info_path, me | {"log": "", "tools": TOOLS})
        self.open()

    def open(self, **changes):
        self.gateway = gateway.GatewayServer(
            *look_up(self._toolkit.router_name, NAMESPACE), self.record.token(), "127.0.0.1"
        )
        self.place = {
            "host": "127.0.0.1",
            "port": self.gateway.port,
            "node": socket.gethostname(),
            "version": SERVER_VERSION,
        }
        write_json(self.record.connection_path, self.place)


@pytest.fixture
def served(toolkit, tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLSHED_HOME", str(tmp_path / "home"))
    served = Served(toolkit)
    yield served
    served.record.mark_stopped("the test has ended")
    served.gateway.close()


@pytest.fixture
def traffic(monkeypatch):
    """The large buffers that cross the gateway."""
    crossed = []
    for name in ("put", "begin_upload", "get"):
        original = getattr(gateway._Session, name)
        monkeypatch.setattr(
            gateway._Session,
            name,
            lambda *x, name=name, original=original: crossed.append(name) or original(*x),
        )
    return crossed


def test_a_large_value_crosses_only_when_it_must_and_only_once(served, traffic):
    far = get_toolkit("far")
    made = far.squarer.squares(COUNT)
    assert far.squarer.total(made.handle("squares")).value["total"] == TOTAL
    assert traffic == []
    assert made.variables["squares"][-1] == (COUNT - 1) ** 2
    ones = np.ones(COUNT, int)
    first, second = far.squarer.total(ones), far.squarer.total(ones)
    assert (first.value["total"], second.info.source) == (COUNT, "cache")
    assert traffic == ["get", "begin_upload"]


def test_on_the_servers_machine_inputs_and_results_skip_the_object_store(served):
    far, count = get_toolkit("far"), COUNT + 17
    assert far.squarer.square(3).value["square"] == 9
    wait_for(lambda: all(each.socket for each in session_of(served)._transports.values()), "the local socket")
    made, ones = far.squarer.squares(count), pack(np.ones(count, int))
    assert far.squarer.total(ones).value["total"] == count
    assert [type(ref) for ref in session_of(served)._refs.values()] == [Segment, Segment]
    assert np.array_equal(made.variables["squares"], np.arange(count) ** 2)


def session_of(served):
    [session] = [
        each
        for each in gc.get_objects()
        if type(each) is gateway._Session and each._gateway is served.gateway
    ]
    return session


def test_what_a_client_drops_is_freed(served, monkeypatch):
    monkeypatch.setattr(gateway_uploads, "KEPT_S", 0.5)
    far = get_toolkit("far")
    results = [far.squarer.squares(COUNT + n) for n in range(1, 4)]
    assert [far.squarer.total(np.full(COUNT, n)).value["total"] for n in (2, 3)] == [2 * COUNT, 3 * COUNT]
    session = session_of(served)
    assert len(session._refs) >= 3
    del results
    wait_for(lambda: gc.collect() >= 0 and not session._refs, "all results and uploads to be freed", 60)
    assert not served.gateway.uploads


def test_an_input_stays_while_it_is_held_and_two_clients_send_it_once(served, traffic, monkeypatch):
    monkeypatch.setattr(gateway_uploads, "KEPT_BYTES", 1)
    far, held = get_toolkit("far"), [pack(np.full(COUNT, n)) for n in (11, 12, 13)]
    for _ in range(2):
        assert [far.squarer.total(each).value["total"] // COUNT for each in held] == [11, 12, 13]
    assert traffic == ["begin_upload"] * 3
    other = Attachment(served.record)
    (stored,) = held[0].buffers
    assert other.ask("begin_upload", -1, stored.key, COUNT * 8) is False and other.ask("end_upload", -1)


async def test_an_upload_that_waits_for_room_holds_no_other_call(served):
    far, budget = get_toolkit("far"), served.gateway.receiving
    budget.used = budget.limit
    large = asyncio.create_task(far.acall_tool("squarer", "total", np.full(COUNT, 14)))
    await asyncio.to_thread(wait_for, lambda: served.gateway.uploads, "the upload to begin")
    assert (await far.acall_tool("squarer", "square", 5)).value["square"] == 25 and not large.done()
    budget.used = 0
    background_loop(gateway._LOOP).call_soon_threadsafe(budget._freed.set)
    assert (await large).value["total"] == 14 * COUNT


def test_a_value_of_several_pieces_crosses_whole_in_both_directions(served):
    far, numbers = get_toolkit("far"), np.arange(700_001)
    assert far.squarer.total(numbers).value["total"] == numbers.sum()
    assert np.array_equal(far.squarer.squares(len(numbers)).variables["squares"], numbers**2)


def test_a_frozen_server_fails_its_callers_and_serves_them_again_when_it_thaws(served, monkeypatch):
    far, thaw = get_toolkit("far"), threading.Event()
    monkeypatch.setattr(discovery, "PING_S", 0.02)
    background_loop(gateway._LOOP).call_soon_threadsafe(thaw.wait, 120)
    try:
        for result in (far.squarer.square(3), far.squarer.total(np.full(COUNT, 15))):
            assert result.outcome == "fault" and "does not answer" in result.text
    finally:
        monkeypatch.setattr(discovery, "PING_S", 1.0)
        thaw.set()
    wait_for(lambda: far.squarer.square(3).outcome == "ok", "the server to answer again", 120)


@pytest.mark.parametrize("is_restarting", [False, True])
def test_looking_for_a_stopped_server_joins_no_cluster(served, monkeypatch, is_restarting):
    served.record.mark_stopped("by the test")
    if is_restarting:
        served.record.info_path.unlink()
    monkeypatch.setattr(discovery.ray, "is_initialized", lambda: False)
    monkeypatch.setattr(discovery.cluster, "connect", lambda *_, **__: pytest.fail("It joined a cluster."))
    with pytest.raises(StartError, match="The server 'far' has stopped"):
        discovery.locate("far", NAMESPACE, may_join=True)


def test_sessions_get_their_context_and_give_their_facts(served, walking):
    served.gateway.update(*look_up(walking.router_name, NAMESPACE))
    far = get_toolkit("far")
    with far.episode(context={"start": 3}) as one, far.episode(context={"start": 20}) as other:
        assert [each.call("walk.step").value[0] for each in (one, other, one)] == [4, 21, 5]
        assert run_blocking(one.aclose_sessions()) == {"walk": {"end": 5}}


def test_a_value_goes_from_a_server_to_a_toolkit_of_ones_own(served, toolkit):
    made = get_toolkit("far").squarer.squares(COUNT + 9)
    assert toolkit.squarer.total(made.handle("squares")).value["total"] == sum(
        n * n for n in range(COUNT + 9)
    )


def test_a_client_follows_a_server_that_moves_and_is_told_when_it_stops(served):
    far = get_toolkit("far")
    made = far.squarer.squares(COUNT - 1)
    served.gateway.close()
    served.open()
    assert far.squarer.total(made.handle("squares")).value["total"] == TOTAL - (COUNT - 1) ** 2
    served.record.mark_stopped("by the test")
    served.gateway.close()
    result = far.squarer.square(3)
    assert result.outcome == "fault" and "stopped" in result.text


def test_a_client_without_the_token_is_refused_before_anything_is_read(served):
    with socket.create_connection(("127.0.0.1", served.gateway.port)) as line, line.makefile("rb") as replies:
        line.sendall(bytes(64))
        with contextlib.suppress(ConnectionResetError):
            assert replies.read()[32:] == bytes(32)
    served.record.token_path.write_text("another")
    with pytest.raises(StartError, match="refused the token"):
        get_toolkit("far")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"node": "elsewhere"}, "listens only to elsewhere"), ({"version": "0.0"}, "runs Toolshed 0.0")],
)
def test_a_server_that_cannot_be_used_says_why(served, change, message):
    write_json(served.record.connection_path, served.place | change)
    with pytest.raises(StartError, match=message):
        get_toolkit("far")


def test_the_wait_for_a_server_has_a_deadline(served, monkeypatch):
    served.record.connection_path.unlink()
    monkeypatch.setenv("TOOLSHED_SERVER_WAIT_S", "0")
    with pytest.raises(StartError, match="did not answer"):
        get_toolkit("far")


def test_a_run_takes_the_servers_tools_and_refuses_others(served, sums, tmp_path):
    assert sums("cluster=existing", "cluster.server=far", "out=run").code == 0
    assert '"square":9' in (tmp_path / "run/records.jsonl").read_text()
    ran = sums("cluster=existing", "cluster.server=far", "tools.squarer.args.broken=true")
    assert ran.code == 2 and "tools.squarer.args.broken" in ran.err


def test_a_run_attaches_to_a_toolkit_on_an_existing_ray(toolkit, sums, tmp_path):
    assert (
        sums("cluster=existing", f"cluster.router_name={toolkit.router_name}", "data.count=6", "out=run").code
        == 0
    )
    assert '"square":25' in (tmp_path / "run/records.jsonl").read_text()


def test_export_schemas_writes_what_verl_reads(toolkit, tmp_path):
    from omegaconf import OmegaConf

    flags = ["--include-code-executor", "--timeout", "90", "--trace-project", "p", "--trace-experiment", "e"]
    assert (
        export_schemas(["--router-name", toolkit.router_name, "-o", str(tmp_path / "a/tools.yaml"), *flags])
        == 0
    )
    *methods, code = OmegaConf.to_container(OmegaConf.load(tmp_path / "a/tools.yaml"), resolve=True)["tools"]
    assert [entry["tool_schema"] for entry in methods] == toolkit.export_openai_schemas()
    assert "${price}" in methods[0]["tool_schema"]["function"]["description"]
    assert code["config"].items() >= {"timeout": 90, "project_name": "p", "experiment_name": "e"}.items()


def test_a_node_of_one_cluster_is_not_taken_for_a_node_of_another(ray_cluster):
    port = ray_cluster.rpartition(":")[2]
    assert has_node_of(f"localhost:{port}")
    assert not has_node_of(f"192.0.2.1:{port}")  # only compared, never contacted


def test_a_server_of_the_first_release_is_named_as_one_and_still_has_a_status(served, capsys):
    write_json(served.record.connection_path, served.place | {"version": "0.2.0", "url": "http://node:1"})
    with pytest.raises(
        StartError, match=r"runs Toolshed 0\.2\.0, and this is .*protocol .*toolshed down far"
    ):
        get_toolkit("far")
    assert status(["far"]) == 0
    shown = capsys.readouterr()
    assert "far: ready" in shown.out and "0.2.0" in shown.err


def test_a_server_of_another_version_is_not_asked_to_change_its_tools(served, toolshed):
    write_json(served.record.connection_path, served.place | {"version": "0.2.0", "url": "http://node:1"})
    ran = toolshed("serve", "name=far", "tools=minimal")
    assert ran.code == 2 and "up with other tools" in ran.err
