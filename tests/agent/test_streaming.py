"""Streamed turns and the advice in errors, through the real SDKs."""

import asyncio
import re
import socket
import threading
from importlib import resources

import pytest

from tests.agent.fake_apis import Say
from tests.agent.fake_server import KEY, FakeModelServer
from tests.agent.fake_tools import play
from toolshed import ConfigError, ToolFault
from toolshed._util.host.proxies import is_loopback, without_loopback_proxy
from toolshed.agent import Message, RequestRejected, Usage, create_provider
from toolshed.agent.providers import ContextFull, QuotaSpent

HELLO = [Message("user", "Hello")]
each_api = pytest.mark.parametrize("name", ["openai", "anthropic", "bedrock", "compatible", "sglang"])


class Listener(list):
    def __call__(self, piece, kind):
        self.append((kind, piece, threading.current_thread()))

    def joined(self, wanted):
        return "".join(piece for kind, piece, _ in self if kind == wanted)


@each_api
async def test_a_streamed_episode_equals_a_whole_one(server, name):
    calls = [("scene__segment", {"image_index": 0, "rows": 2}), ("scene__area", {"mask": "$mask"})]
    server.script = [Say("First a mask, é.", [*calls, ("scene__echo", "")]), Say("<answer>80</answer>")]
    provider, heard = server.provider(name), Listener()
    whole, streamed = await play(provider), await play(provider, options={"on_text": heard})
    assert [(m.text, m.reasoning, m.finish) for m in streamed.messages] == [
        (m.text, m.reasoning, m.finish) for m in whole.messages
    ]
    assert streamed.usage == whole.usage == Usage(200, 20, 80)
    assert server.seen[3].thoughts == server.seen[1].thoughts  # signed thinking survives the joining
    assert re.fullmatch(r"(?s)First a mask, é\..*<answer>80</answer>", heard.joined("text"))
    assert heard.joined("reasoning") == "".join(turn.reasoning for turn in whole.turns)
    assert len(heard) > 10 and {thread for *_, thread in heard} == {threading.current_thread()}


@each_api
async def test_text_arrives_before_the_reply_has_ended(server, name):
    server.script, server.stream_may_end = [Say("One two three")], threading.Event()
    first = asyncio.Event()
    turn = asyncio.create_task(server.provider(name).complete(HELLO, on_text=lambda *_: first.set()))
    await asyncio.wait_for(first.wait(), 60)
    assert not turn.done()
    server.stream_may_end.set()
    assert (await turn).text == "One two three"


@each_api
async def test_a_stream_that_ends_early_is_a_fault_and_no_short_answer(server, name):
    server.script, server.stream_ending = [Say("<answer>12345</answer>")], []
    with pytest.raises(ToolFault, match="ended before"):
        await server.provider(name).complete(HELLO, on_text=Listener())


@pytest.mark.parametrize("name", ["openai", "anthropic", "sglang"])
@pytest.mark.parametrize(("said", "kind"), [("Overloaded", ToolFault), ("prompt is too long", ContextFull)])
async def test_an_error_inside_a_stream_is_sorted_like_any_other(server, name, said, kind):
    error = {"message": said} if name == "openai" else {"error": {"message": said}}
    server.script, server.stream_ending = [Say("Well now")], [{"type": "error", **error}]
    with pytest.raises(kind, match=said):
        await server.provider(name).complete(HELLO, on_text=Listener())


@pytest.mark.parametrize("trouble", [(400, "You must be verified to stream this model"), b'{"choices": []}'])
async def test_a_model_that_cannot_stream_gives_its_turn_in_one_piece(server, trouble):
    server.script, server.troubles = [Say("Hello there")], [trouble]
    for provider in (server.provider("compatible"), create_provider("scripted", replies=["Hello there"])):
        await provider.complete(HELLO, on_text=(heard := Listener()))
        assert [piece for _, piece, _ in heard] == ["Hello there"]


@pytest.mark.parametrize(
    ("name", "status", "said", "kind", "advice"),
    [
        ("openai", 429, "You exceeded your current quota: insufficient_quota", QuotaSpent, "Add credit"),
        ("openai", 429, "Rate limit reached for requests", ToolFault, "Rate limit"),
        ("anthropic", 400, "Your credit balance is too low to access the API.", QuotaSpent, "Add credit"),
        ("anthropic", 400, "image dimensions exceed max allowed size", RequestRejected, "max_image_pixels"),
        ("anthropic", 404, "model: claude-1", ConfigError, "retired.*lists these models: claude-"),
        ("bedrock", 400, "The provided model identifier is invalid.", ConfigError, "model's name"),
        ("bedrock", 400, "Input is too long for requested model.", ContextFull, "Start a new one"),
        ("vllm", 400, "At most 1 image(s) may be provided in one prompt.", RequestRejected, "server's limit"),
        ("sglang", 400, "Input length (9 tokens) exceeds the maximum allowed length", ContextFull, "new one"),
    ],
)
def test_a_refusal_comes_with_the_advice_that_fits(server, name, status, said, kind, advice):
    server.troubles = [(status, said)]
    with pytest.raises(kind, match=advice):
        server.provider(name, model="claude-1", max_retries=0).verify()


def test_verifying_proves_the_key_and_is_not_the_runs_first_request(server):
    server.script = [Say("OK")]
    provider = server.provider("anthropic")
    provider.verify()
    assert len(server.seen) == 1 and provider.first_request is None
    with pytest.raises(ConfigError, match="Check the API key"):
        server.provider("anthropic", api_key="sk-another").verify()


@each_api
@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"api_key": "sk-secret\u200bkey"}, r"Character 10 .* U\+200B \(zero width space\)"),
        ({"api_key": "sk-secret\nkey"}, "line break"),
        ({"base_url": "http://localhost:80a0/v1"}, "bad port"),
        ({"base_url": "http://localhost:80000/v1"}, "bad port"),
        ({"base_url": "http://:8000/v1"}, "no valid host"),
        ({"base_url": "http://[::1/v1"}, "no valid host"),
    ],
)
def test_an_odd_key_or_address_is_named_before_any_request(name, settings, advice):
    with pytest.raises(ConfigError, match=advice) as raised:
        create_provider(name, **{"base_url": "http://127.0.0.1:1", "api_key": KEY} | settings).check()
    assert "secret" not in str(raised.value)


async def test_a_port_that_nothing_listens_on_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(ToolFault, match="server is running, and the host and port"):
            await create_provider("vllm", model="m", base_url=url, max_retries=0).complete(HELLO)


@each_api
async def test_loopback_goes_round_the_proxy(server, monkeypatch, name):
    server.script = [Say("Hi")]
    with FakeModelServer() as proxy:
        for variable in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        try:
            assert (await server.provider(name).complete(HELLO)).text == "Hi"
        finally:
            proxy.shutdown()
    assert not proxy.times


def test_only_this_machine_counts_as_loopback():
    here = ["localhost:1", "LOCALHOST", "127.0.0.2:8", "[::1]:8", "0.0.0.0:30000"]
    others = ["localhost.example.org", "127.0.0.1.example.org", "localhost@example.org", "10.0.0.1"]
    assert [host for host in here + others if is_loopback(f"http://{host}/v1")] == here
    child = without_loopback_proxy({"HTTP_PROXY": "p", "NO_PROXY": "a.org, localhost"})
    assert child["no_proxy"] == child["NO_PROXY"] == "a.org,localhost,127.0.0.1,::1,0.0.0.0"
    assert without_loopback_proxy({"http_proxy": "p", "no_proxy": "*"})["no_proxy"] == "*"


def test_the_default_models_are_ones_that_the_sdks_list_as_served():
    from anthropic._data import DEPRECATED_MODELS
    from openai.types.shared import chat_model

    from toolshed.agent.providers.anthropic_messages import current_models

    text = "".join(path.read_text() for path in resources.files("toolshed.conf").glob("policy/*.yaml"))
    claudes = re.findall(r"(?m)^model: .*?(claude-[\w-]+)", text)
    assert len(claudes) == 3 and set(claudes) <= set(current_models()) - set(DEPRECATED_MODELS)
    assert repr(re.search(r"(?m)^model: (gpt\S+)", text)[1]) in repr(chat_model.ChatModel)
