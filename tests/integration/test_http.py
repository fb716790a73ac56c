"""Episodes over HTTP."""

import asyncio
import http.client
import subprocess
import sys
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.integration.scripts import call, photo
from tests.runtime.fake_tools import wait_until
from toolshed.agent import Message
from toolshed.errors import ConfigError, InputError, StartError, ToolFault
from toolshed.geometry import Camera
from toolshed.images import attach_depth
from toolshed.integration._problem import Problem
from toolshed.integration._rollouts import Rollouts
from toolshed.integration._sharing import shared
from toolshed.serving import http_connection, http_protocol
from toolshed.serving.http_client import RemoteToolkit
from toolshed.serving.http_server import EpisodeServer
from toolshed.values import safe as wire

TOKEN = "a token"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(http_connection, "RESEND_AFTER_S", (0,))


@pytest.fixture(scope="module")
def server(toolkit):
    with EpisodeServer(toolkit, TOKEN) as server:
        yield server


@pytest.fixture(scope="module")
def remote(server):
    return RemoteToolkit(server.url, TOKEN)


def send(server, body, name=None, method="POST", **headers):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    path = f"/v1/episodes/{name or uuid.uuid4().hex}"
    connection.request(method, path, body, {"Authorization": f"Bearer {TOKEN}"} | headers)
    with connection.getresponse() as response:
        status, answer = response.status, response.read()
    connection.close()
    return status, answer


async def test_it_answers_as_a_local_episode_does(toolkit, remote):
    image = attach_depth(photo(7), np.ones((150, 200)), Camera.centred(100, 200, 150))
    calls = [
        ("painter.red", {"image_index": 0}),
        ("adder.add", '{"layer": "$layer", "amount": 2}'),
        ("reader__read", {"layer": "$sum"}),
        ("painter.swatch", {"colour": [1, 2, 3]}),
        ("painter.size", {"image_index": 1}),
        ("painter.size", {"image_index": 0}),
        ("painter.size", None),
        ("reader.act", {"fuse": "\ud800"}),
    ]
    allowed = {name.replace("__", ".") for name, _ in calls[:-1]}
    seen = []
    for tools in (toolkit, remote):
        async with tools.episode([image], allowed=allowed) as episode:
            results = await asyncio.gather(*(episode.acall(*each) for each in calls))
            said = [(r.outcome, r.text, list(r.variables), [i.tobytes() for i in r.image]) for r in results]
            seen.append((episode.schemas(), said, [result.info.worker for result in results]))
    assert seen[0] == seen[1]
    assert [results[index].text for index in (2, 5)] == ["The value is 9.", "200x150, depth: True"]
    wait_until(lambda: remote.describe()["open_episodes"] == 0)


def test_a_request_that_is_sent_again_runs_once(server, tmp_path):
    (fuse := tmp_path / "fuse").write_text("5")
    name, batch = uuid.uuid4().hex, {"number": 0, "calls": [("reader.act", f'{{"fuse": "{fuse}"}}')]}
    first, second = (send(server, wire.dumps(batch), name) for _ in range(2))
    assert first == second and wire.loads(first[1])["had_side_effects"] and fuse.read_text() == "4"
    assert send(server, wire.dumps(batch | {"number": 5}), name)[0] == 409
    assert send(server, None, name, "DELETE")[0] == 204
    assert send(server, wire.dumps(batch | {"number": 1}), name)[0] == 410


async def test_a_slow_call_outlasts_a_request(remote, monkeypatch):
    monkeypatch.setattr(http_protocol, "POLL_S", 0)
    async with remote.episode([photo(3)]) as episode:
        await episode.acall("painter.red", {"image_index": 0})
        assert (await episode.acall("adder.add", {"layer": "$layer", "amount": 1})).text == "Stored $sum."


async def test_an_idle_episode_expires_and_a_lost_server_is_a_fault(toolkit):
    with EpisodeServer(toolkit, TOKEN) as server:
        remote = RemoteToolkit(server.url, TOKEN)
        episode = remote.episode([photo(3)])
        await episode.acall("painter.red", {"image_index": 0})
    with pytest.raises(ToolFault, match="does not answer"):
        await episode.acall("painter.red", {"image_index": 0})
    assert not episode.had_side_effects
    with pytest.raises(ToolFault):
        await episode.acall("reader.act", {"fuse": ""})
    assert episode.had_side_effects, "nobody knows whether it ran"
    with pytest.raises(StartError, match="toolshed serve"):
        RemoteToolkit(server.url, TOKEN)

    with EpisodeServer(toolkit, TOKEN, expiry_s=0.5) as server:
        remote = RemoteToolkit(server.url, TOKEN)
        episode = remote.episode()
        await episode.acall("no.such")
        wait_until(lambda: remote.describe()["open_episodes"] == 0)
        with pytest.raises(ToolFault, match=r"idle for 0\.5 s"):
            await episode.acall("no.such")


async def test_a_server_that_comes_back_with_a_new_token_costs_one_retry(toolkit, tmp_path):
    with shared(toolkit, tmp_path, ["painter.red"], retries=1) as path:
        assert (tmp_path / "token").stat().st_mode & 0o077 == 0
        rollouts = Rollouts.from_file(path)
        first = rollouts.begin(task := Problem([Message("user", "Red?", [photo(1)])]))
        await first.reply_to(call("painter.red", image_index=0))
    (tmp_path / "token").write_text("\ufeffnew\r\n")
    with EpisodeServer(toolkit, "new", port=int(rollouts.tools.toolkit.url.rpartition(":")[2])):
        attempts = [first, *(rollouts.begin(task) for _ in range(4))]  # all are refused at once
        lost, *new = await asyncio.gather(
            *(each.reply_to(call("painter.red", image_index=0)) for each in attempts)
        )
        assert lost is None and "restarted" in first.fault and all(new)
        second, replies = await rollouts.run(
            task, lambda attempt: attempt.reply_to(call("painter.red", image_index=0))
        )
        assert not second.fault and "Stored $layer." in replies[1][0]


def test_the_token_is_needed(server, tmp_path):
    with pytest.raises(ConfigError, match="refused the token"):
        RemoteToolkit(server.url, "another")
    with pytest.raises(ConfigError, match="TOOLSHED_TOKEN"):
        RemoteToolkit(server.url, token_file=tmp_path / "missing")
    assert (
        send(server, b"", Authorization="")[0]
        == send(server, None, None, "DELETE", Authorization="é")[0]
        == 401
    )


async def test_the_limits_are_stated(server, remote, monkeypatch):
    status, text = send(server, None, **{"Content-Length": str(http_protocol.MAX_BODY + 1)})
    assert status == 413 and str(http_protocol.MAX_BODY).encode() in text
    status, text = send(server, wire.dumps({"number": 0, "calls": [("a", "")] * 129}))
    assert status == 400 and b"128" in text
    monkeypatch.setattr(http_protocol, "MAX_EPISODES", 0)
    with pytest.raises(ToolFault, match="episodes are open already"):
        await remote.episode().acall("no.such")
    monkeypatch.setattr(wire, "MAX_DATA", 1000)
    with pytest.raises(InputError, match="too large"):
        await remote.episode([photo(1)]).acall("no.such")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.binary(max_size=40) | st.recursive(st.none() | st.text(max_size=3), st.lists).map(wire.dumps))
def test_any_other_body_is_refused(server, body):
    assert send(server, body)[0] == 400


def test_the_client_and_the_core_load_no_ray():
    code = "import sys, toolshed.serving.http_client, toolshed.integration._rollouts\n"
    code += "print('ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
