"""Episodes over HTTP."""

import asyncio
import contextlib
import http.client
import subprocess
import sys
import threading
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.integration.scripts import call, photo
from tests.runtime.fake_sessions import with_sessions
from tests.runtime.fake_tools import lines, wait_until
from toolshed._util.event_loop import background_loop
from toolshed.agent import Message
from toolshed.errors import ConfigError, InputError, StartError, ToolFault
from toolshed.geometry import Camera
from toolshed.images import attach_depth
from toolshed.integration._problem import Problem
from toolshed.integration._rollouts import Rollouts
from toolshed.integration._sharing import shared
from toolshed.runtime.transport.payloads import Handle
from toolshed.serving import http_connection, http_protocol, http_server, image_store, routes, uploads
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


def send(server, body, name=None, method="POST", route="episodes", **headers):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    path = f"/v1/{route}/{name or uuid.uuid4().hex}"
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


@pytest.mark.parametrize("way", ["toolkit", "remote"])
async def test_a_copy_of_an_open_episodes_image_is_told_from_one_that_has_changed(request, way):
    async def seen(episode):
        await episode.acall("painter.red", {"image_index": 0})
        red = await episode.acall("reader.read", {"layer": "$layer"})
        return red.text, (await episode.acall("painter.size", {"image_index": 0})).text.split()[-1]

    tools, image = request.getfixturevalue(way), photo(7)
    with_depth = attach_depth(image.copy(), np.ones((150, 200)), Camera.centred(100, 200, 150))
    episodes = [tools.episode([each]) for each in (image, image.copy(), with_depth)]
    answers = await asyncio.gather(*map(seen, episodes))
    image.putpixel((0, 0), (9, 0, 0))
    episodes.append(tools.episode([image]))
    assert [*answers, await seen(episodes[-1])] == [
        ("The value is 7.", "False"),
        ("The value is 7.", "False"),
        ("The value is 7.", "True"),
        ("The value is 9.", "False"),
    ]
    for episode in episodes:
        episode.close()


async def test_a_cancelled_call_does_not_replace_a_variable(remote, monkeypatch):
    async def cancel_the_second(path, chunks):
        calls[1].cancel()
        return await post(path, chunks)

    async with remote.episode([photo(3), photo(8)]) as episode:
        post = episode._post
        monkeypatch.setattr(episode, "_post", cancel_the_second)
        calls = [
            asyncio.create_task(episode.acall("painter.red", {"image_index": index})) for index in (0, 1)
        ]
        await calls[0]
        assert (await episode.acall("reader.read", {"layer": "$layer"})).text == "The value is 3."


@pytest.mark.parametrize("way", ["toolkit", "remote"])
async def test_an_image_whose_file_was_closed_unread_is_bad_input(request, way, tmp_path):
    photo(3).save(tmp_path / "photo.png")
    with Image.open(tmp_path / "photo.png") as image:
        episode = request.getfixturevalue(way).episode([image])
    with contextlib.closing(episode), pytest.raises(InputError, match=r"cannot be read.*load\(\)"):
        await episode.acall("painter.red", {"image_index": 0})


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
        await remote.episode([Image.new("RGB", (41, 43))]).acall("no.such")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.binary(max_size=40) | st.recursive(st.none() | st.text(max_size=3), st.lists).map(wire.dumps))
def test_any_other_body_is_refused(server, body):
    assert send(server, body)[0] == 400


def test_the_client_and_the_core_load_no_ray():
    code = "import sys, toolshed.serving.http_client, toolshed.integration._rollouts\n"
    code += "print('ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


async def test_a_group_sends_its_image_once_and_the_server_keeps_a_handle(server, remote, monkeypatch):
    stored, store = [], routes._store
    monkeypatch.setattr(routes, "_store", lambda key, *rest: stored.append(key) or store(key, *rest))
    other, image = RemoteToolkit(server.url, TOKEN), Image.new("RGB", (700, 500), (41, 0, 0))
    group = [tools.episode([image.copy()]) for tools in (remote, other, remote, other, remote)]
    for name, arguments in (("painter.red", {"image_index": 0}), ("reader.read", {"layer": "$layer"})):
        replies = await asyncio.gather(*(each.acall(name, arguments) for each in group))
    assert {reply.text for reply in replies} == {"The value is 41."} and len(stored) == 1
    assert isinstance(server._episodes.images.handle(stored[0]), Handle)
    picture = (await group[0].acall("painter.swatch", {"colour": [1, 2, 3], "side": 900})).image[0]
    assert picture.tobytes() == bytes([1, 2, 3]) * 900**2
    hosted = server._episodes.find(group[0]._path.rpartition("/")[2])
    (kept,) = hosted.answer.result()["replies"][0]["images"]
    assert isinstance(kept, Handle) and kept.buffers[0]._view is None
    for each in group:
        each.close()
    other.close()


async def test_an_episode_waits_for_room_for_its_images(toolkit, monkeypatch):
    monkeypatch.setattr(http_protocol, "POLL_S", 0.05)
    size = ("painter.size", {"image_index": 0})
    with EpisodeServer(toolkit, TOKEN, image_gb=100_000 / 2**30) as server:  # room for one photo
        remote = RemoteToolkit(server.url, TOKEN)
        first, sibling, second = (remote.episode([photo(red)]) for red in (1, 1, 2))
        await first.acall(*size)
        waiting = asyncio.create_task(second.acall(*size))
        await asyncio.to_thread(wait_until, server._episodes.images._turn.locked)
        await sibling.acall(*size)
        assert not waiting.done() and remote.describe()["image_bytes"] < 100_000
        first.close(), sibling.close()
        assert (await waiting).outcome == "ok"
        with pytest.raises(InputError, match="image_gb"):
            await remote.episode([photo(3), photo(4)]).acall(*size)
        monkeypatch.setattr(uploads, "ROOM_WAIT_S", 0.2)
        with pytest.raises(ToolFault, match="no room"):
            await remote.episode([photo(5)]).acall(*size)
        remote.close()


async def test_an_image_that_its_sender_never_brings_is_asked_of_another(server, remote, monkeypatch):
    monkeypatch.setattr(image_store, "CLAIM_S", 0.1)
    key, size = uploads._key_and_size(photo(77))
    status, answer = send(server, wire.dumps({"images": [(key, size)]}), name := uuid.uuid4().hex, "PUT")
    assert (status, wire.loads(answer)) == (200, {"upload": [key]})
    assert send(server, wire.dumps(photo(78)), key, "PUT", route="images")[0] == 400
    async with remote.episode([photo(77)]) as episode:
        await episode.acall("painter.red", {"image_index": 0})
        assert (await episode.acall("reader.read", {"layer": "$layer"})).text == "The value is 77."
    send(server, None, name, "DELETE")


def test_the_first_protocol_still_brings_images_with_its_first_calls(server):
    calls = [("painter.size", '{"image_index": 0}'), ("painter.swatch", '{"colour": [9, 9, 9]}')]
    body = wire.dumps({"number": 0, "calls": calls, "images": [photo(1)], "allowed": None})
    status, answer = send(server, body, name := uuid.uuid4().hex)
    size, swatch = wire.loads(answer)["replies"]
    assert (status, size["text"]) == (200, "200x150, depth: False")
    assert swatch["images"][0].getpixel((0, 0)) == (9, 9, 9)
    send(server, None, name, "DELETE")


@pytest.mark.parametrize("number", [0, 1])
def test_a_first_call_that_comes_again_after_a_long_pause_does_not_run_again(toolkit, tmp_path, number):
    (fuse := tmp_path / "fuse").write_text("5")
    name, calls = uuid.uuid4().hex, [("reader.act", f'{{"fuse": "{fuse}"}}')]
    body = wire.dumps({"number": number, "calls": calls})
    with EpisodeServer(toolkit, TOKEN) as server:
        if number:  # protocol 2 opens an episode with a request of its own
            send(server, wire.dumps({}), name, "PUT")
        assert send(server, body, name)[0] in (200, 202)
        wait_until(lambda: fuse.read_text() == "4")
        server._episodes.find(name).asked_at -= 2 * http_protocol.EXPIRY_S
        wait_until(lambda: name not in server._episodes)
        assert send(server, body, name)[0] == send(server, wire.dumps({}), name, "PUT")[0] == 410
    assert fuse.read_text() == "4"


async def test_a_request_that_is_too_large_costs_only_itself(remote, monkeypatch):
    async with remote.episode([photo(6)]) as episode:
        long = await episode.acall("reader.read", {"layer": "x" * (wire.MAX_TREE + 1)})
        assert long.outcome == "bad_call" and "longer than 1,000,000" in long.text
        await episode.acall("painter.red", {"image_index": 0})
        for module, limit in ((wire, "MAX_TREE"), (http_protocol, "MAX_BODY")):  # the client's; the server's
            with monkeypatch.context() as patch, pytest.raises(InputError):
                patch.setattr(module, limit, 1000)
                await episode.acall("reader.act", {"fuse": "x" * 2000})
            assert (await episode.acall("reader.read", {"layer": "$layer"})).text == "The value is 6."
        assert not episode.had_side_effects


async def test_a_frozen_server_is_a_fault(server, monkeypatch):
    remote, thaw = RemoteToolkit(server.url, TOKEN), threading.Event()
    episode = remote.episode([photo(8)])
    await episode.acall("painter.red", {"image_index": 0})
    background_loop(http_server._LOOP).call_soon_threadsafe(thaw.wait, 120)
    with monkeypatch.context() as patch:
        patch.setattr(http_connection, "MISSED_HEARTBEATS", 1)
        try:
            with pytest.raises(ToolFault, match="no sign of life"):
                await episode.acall("reader.read", {"layer": "$layer"})
        finally:
            thaw.set()
    assert (await episode.acall("adder.add", {"layer": "$layer", "amount": 1})).text == "Stored $sum."
    episode.close()
    remote.close()


async def test_sessions_get_their_context_give_their_facts_and_end_with_their_client(
    start_tools_once, tmp_path, monkeypatch
):
    toolkit = start_tools_once({"walk": with_sessions()})
    with EpisodeServer(toolkit, TOKEN) as server:
        remote = RemoteToolkit(server.url, TOKEN)
        one, other = (remote.episode(context={"start": start}) for start in (3, 12))
        assert await one.aclose_sessions() == {}
        for episode in (one, other, one):
            await episode.acall("walk.step")
        assert await one.aclose_sessions() == await one.aclose_sessions() == {"walk": {"end": 5}}
        with pytest.raises(ToolFault, match="unlucky"):
            await other.aclose_sessions()
        with pytest.raises(InputError, match="context"):
            await remote.episode(context={"start": object()}).acall("walk.step")
        remote.close()

        context = {"start": 40, "log": str(tmp_path / "log")}
        code = f"""import asyncio, os
from toolshed.serving.http_client import RemoteToolkit
episode = RemoteToolkit({server.url!r}, {TOKEN!r}).episode(context={context!r})
asyncio.run(episode.acall("walk.step"))
os.kill(os.getpid(), 9)"""
        assert subprocess.run([sys.executable, "-c", code]).returncode == -9
        monkeypatch.setattr(http_protocol, "CLIENT_GONE_S", 0)
        wait_until(lambda: lines(tmp_path / "log") == ["41"])
        wait_until(lambda: not len(server._episodes) and not toolkit.get_tool_status()["walk"]["sessions"])
