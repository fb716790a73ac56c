"""A server's gateway, in front of a toolkit on the shared cluster."""

import contextlib
import gc
import os
import socket

import numpy as np
import psutil
import pytest

from tests.slurm.bed import wait_for
from toolshed import get_toolkit
from toolshed._util.files import write_json
from toolshed.errors import StartError
from toolshed.launch.commands.manage import status
from toolshed.launch.export_schemas import main as export_schemas
from toolshed.runtime.cluster.addresses import has_node_of, token_environment
from toolshed.runtime.cluster.server_record import ServerRecord
from toolshed.runtime.config import NAMESPACE, SERVER_VERSION
from toolshed.runtime.registry import look_up
from toolshed.runtime.transport import gateway
from toolshed.runtime.transport import gateway_client as connection

TOOLS = {"squarer": {"import_path": "tests.launch.fakes:FakeSquarer", "timeout": 300}}
COUNT = 200_000
TOTAL = sum(n * n for n in range(COUNT))


@pytest.fixture(scope="module")
def toolkit(start_tools):
    return start_tools(TOOLS)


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
    for name in ("put", "get"):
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
    assert traffic == ["get", "put"]


def test_what_a_client_drops_is_freed(served, monkeypatch):
    monkeypatch.setattr(connection, "UPLOADS_KEPT_BYTES", 1)
    far = get_toolkit("far")
    results = [far.squarer.squares(COUNT + n) for n in range(1, 4)]
    assert [far.squarer.total(np.full(COUNT, n)).value["total"] for n in (2, 3)] == [2 * COUNT, 3 * COUNT]
    [session] = [
        each
        for each in gc.get_objects()
        if type(each) is gateway._Session and each._gateway is served.gateway
    ]
    assert len(session._refs) >= 4
    del results
    wait_for(lambda: gc.collect() >= 0 and len(session._refs) == 1, "all but the last upload to be freed", 60)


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
        StartError, match=r"runs Toolshed 0\.2\.0, and this is .*protocol 2.*toolshed down far"
    ):
        get_toolkit("far")
    assert status(["far"]) == 0
    shown = capsys.readouterr()
    assert "far: ready" in shown.out and "0.2.0" in shown.err
