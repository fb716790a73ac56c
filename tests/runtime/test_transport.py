"""The transport interface, its messages, and the versions that must agree."""

import dataclasses
import pickle
import tomllib
from pathlib import Path

import numpy as np
import pytest
import ray

from tests.runtime.fake_tools import fake
from toolshed import get_toolkit
from toolshed.errors import ConfigError, StartError
from toolshed.runtime import discovery
from toolshed.runtime.cluster import ray_internals
from toolshed.runtime.transport.base import Transport
from toolshed.runtime.transport.messages import (
    Answer,
    Blob,
    Call,
    ExchangeRequest,
    RunResponse,
    flatten,
    unflatten,
)

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def toolkit(start_tools):
    return start_tools({"fake": fake()})


def test_a_transport_is_one_class_with_one_method(toolkit):
    class Recording(Transport):
        def call(self, method, *args):
            methods.append(method)
            return real.call(method, *args)

    client, methods = get_toolkit(toolkit.router_name), []
    real, client._pools["fake"].transport = client._pools["fake"].transport, Recording()
    cloud = client.fake.cloud(3, 300_000)
    assert type(cloud.stored[0].ref) is ray.ObjectRef  # nothing says that it shares the pool's memory
    assert client.fake.total(cloud.handle("cloud")).value == 900_000
    assert client.fake.total(np.ones(300_000)).value == 300_000
    assert client.get_tool_status()["fake"]["outcomes"]["ok"] == 3
    assert set(methods) - {"heartbeat"} == {"exchange_remote", "status"}


def test_messages_arrive_with_their_fields_named():
    def sent(message, item_kind):
        return unflatten(type(message), item_kind, pickle.loads(pickle.dumps(flatten(message))))

    call = Call(7, "add", "key", {"a": (b"1", ())}, 1, None, None)
    request = sent(ExchangeRequest([call], "mailbox", True, [3], False), Call)
    assert (request.calls[0].method, request.calls, request.cancelled) == ("add", [call], [3])
    response = sent(RunResponse([Answer("ok", b"", (Blob("k", 0, 9),))], 0.5), Answer)
    assert (response.answers[0].blobs[0].size, response.seconds) == (9, 0.5)


def test_a_toolkit_of_another_protocol_is_refused(toolkit, monkeypatch):
    listing, pools = discovery.look_up(toolkit.router_name, toolkit.namespace)
    older = dataclasses.replace(listing)
    del vars(older)["protocol"]  # as the first release pickled it
    monkeypatch.setattr(discovery, "look_up", lambda *name: (older, pools))
    with pytest.raises(StartError, match="started by another version"):
        get_toolkit(toolkit.router_name)


def test_an_untested_ray_is_refused_with_the_range_that_the_package_asks_for(monkeypatch):
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"ray>={ray_internals.LOWEST},<{ray_internals.BELOW}" in needed
    monkeypatch.setattr(ray_internals, "BELOW", ray.__version__)
    ray_internals.check_ray.cache_clear()
    with pytest.raises(ConfigError, match=r"private parts of ray.*pip install"):
        ray_internals.free_resources()


def test_one_module_has_all_of_rays_private_names():
    sources = [path for part in ("toolshed", "launch") for path in (ROOT / part).rglob("*.py")]
    marks = ("ray._", "ray.autoscaler._", "ray.scripts", "ray.experimental")
    users = [path.name for path in sources if any(f" {mark}" in path.read_text() for mark in marks)]
    assert users == ["ray_internals.py"]
