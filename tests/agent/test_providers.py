"""Every provider through its real SDK, against the fake APIs."""

import asyncio
import dataclasses
import json
from importlib import resources

import numpy as np
import pytest
from omegaconf import OmegaConf
from PIL import Image

from tests.agent.fake_apis import Say
from tests.agent.fake_server import KEY
from tests.agent.fake_tools import BLUE, GREEN, RED, FakeScene, photo, play
from toolshed import ConfigError, Episode, ToolFault
from toolshed.agent import (
    Limits,
    Message,
    RequestRejected,
    ToolCall,
    Usage,
    create_provider,
    provider_from_config,
    run_episode,
)

APIS = [("openai", {}), ("anthropic", {}), ("compatible", {}), ("sglang", {})]
EVERY = [
    *APIS,
    ("bedrock", {}),
    ("bedrock", {"model": "us.anthropic.claude-sonnet-4-5-20250929-v1:0"}),
    ("llm_gateway_openai", {}),
    ("sglang", {"tool_calls": "native"}),
    ("vllm", {}),
    ("vllm", {"tool_calls": "native"}),
]
each_api = pytest.mark.parametrize("name", [name for name, _ in APIS])
HELLO = [Message("user", "Hello")]


def colours(images):
    return [tuple(int(round(value, -1)) for value in image.getpixel((5, 5))) for image in images]


@pytest.mark.parametrize(("name", "settings"), EVERY)
async def test_an_episode_with_images_survives_outages(server, monkeypatch, name, settings):
    sdk = "anthropic" if name in ("anthropic", "bedrock") else "openai"
    monkeypatch.setattr(f"{sdk}._base_client.INITIAL_RETRY_DELAY", 0.01, raising=False)  # only saves time
    server.script = [
        Say(
            "First a mask.",
            [("scene__segment", {"image_index": 0, "rows": 2}), ("scene__area", {"mask": "$mask"})],
        ),
        Say("", [("scene__segment", {"image_index": 3}), ("scene__echo", ""), ("scene__fail", {})]),
        Say("<answer>80</answer>"),
    ]
    server.troubles = ["cut", 429, 500, None, "cut in the body", 503]
    provider = server.provider(name, **settings)

    trajectory = await play(provider, images=[photo(), photo(colour=BLUE)])

    assert (trajectory.response, trajectory.stop_reason) == ("<answer>80</answer>", "answered")
    assert trajectory.usage == Usage(input_tokens=300, output_tokens=30, cached_tokens=120)
    assert (len(server.times), len(server.seen)) == (8, 3)
    last = server.seen[-1]
    assert colours(last.images) == [RED, BLUE, GREEN, BLUE, GREEN, BLUE]
    assert last.replies == [reply.text for reply in trajectory.replies]
    assert [text.splitlines()[0] for text in last.replies] == [
        "Stored $mask of 40x30.",
        "80",
        "Stored $mask of 30x10.",
        "nothing",
        "KeyError: 'oops'",
    ]
    assert "Be exact." in json.dumps(last.body)
    assert last.thoughts == (2 if name in ("openai", "anthropic", "bedrock") else 0)
    assert KEY not in repr(trajectory.to_record()) + repr(provider)
    provider.close()


@pytest.mark.parametrize("name", ["openai", "anthropic"])
async def test_the_servers_back_off_is_kept(server, name):
    server.script, server.troubles = [Say("Hi")], [(429, "Slow down", 0.7)]  # the SDKs' own is under 0.5 s
    await server.provider(name).complete(HELLO)
    assert server.times[1] - server.times[0] >= 0.7


@pytest.mark.parametrize("name", ["openai", "anthropic", "bedrock", "sglang"])
@pytest.mark.parametrize("trouble", [429, 500, "cut", b"<html>Sign in</html>", b'{"id": ', b"{}"])
async def test_a_lasting_outage_is_a_fault(server, name, trouble):
    server.troubles = [trouble] * 3
    with pytest.raises(ToolFault, match=name):
        await play(server.provider(name, model="m", max_retries=2 if isinstance(trouble, int) else 0))
    assert len(server.times) == (3 if isinstance(trouble, int) else 1)


@each_api
async def test_calls_left_in_the_text_are_run_and_bad_ones_answered(server, name):
    text = """Looking. <tool_call>{"name": "scene.echo", "arguments": {"text": "\\ud800"}}</tool_call>
        <tool_call>{"name": "scene.echo", "arguments": {"text": NaN}}</tool_call>
        <tool_call>not JSON</tool_call> <tool_call>{"name": "no such/tool"}</tool_call>
        <tool_call>{"name": "scene.echo", "arguments": {"text": ""}}"""
    server.script = [Say(text), Say("Done")]
    trajectory = await play(server.provider(name))
    assert trajectory.turns[0].text == "Looking."
    assert [reply.outcome for reply in trajectory.replies] == ["ok", "ok", "bad_call", "bad_call", "ok"]
    assert len(server.seen[-1].replies) == 5


@pytest.mark.parametrize("name", ["openai", "compatible"])
async def test_broken_native_calls_do_not_spoil_the_history(server, name):
    server.script = [
        Say("", [("scene__echo", '{"text": "cu'), ("multi_tool_use.parallel", "{}")]),
        Say("Done"),
    ]
    await play(server.provider(name))
    broken, made_up = server.seen[-1].replies
    assert "not valid JSON" in broken
    assert "Unknown tool" in made_up


@each_api
@pytest.mark.parametrize(("finish", "reason"), [("length", "max_tokens"), ("refusal", "refusal")])
async def test_a_turn_that_ends_early_runs_nothing_and_can_be_followed(server, name, finish, reason):
    server.script = [Say("Well", [("scene__move", {})], finish), Say("Hi")]
    provider = server.provider(name)
    trajectory = await play(provider)
    assert trajectory.stop_reason == reason
    assert trajectory.replies[0].text.startswith("Not run")
    assert (await provider.complete([*trajectory.messages, *HELLO])).text == "Hi"


@each_api
async def test_an_empty_turn_can_be_followed(server, name):
    server.script = [Say("")] * 2
    provider = server.provider(name)
    trajectory = await play(provider, text="")
    await provider.complete([*trajectory.messages, Message("user", " ")])
    assert len(server.seen) == 2


@each_api
async def test_a_full_context_stops_the_episode(server, name):
    server.script = [Say("", [("scene__echo", {})])]
    too_long = (400, "prompt is too long" if name == "anthropic" else "maximum context length is 8192 tokens")
    server.troubles = [None, too_long, too_long]
    provider = server.provider(name)
    assert (await play(provider)).stop_reason == "context_full"
    with pytest.raises(RequestRejected, match="400"):  # the model had no turn, so there is nothing to score
        await play(provider)


@pytest.mark.parametrize("name", ["openai", "anthropic", "compatible"])
async def test_the_fakes_reject_a_call_without_a_reply_and_dotted_names(server, name):
    unanswered = [*HELLO, Message("assistant", tool_calls=[ToolCall("scene.echo", id="call_1")]), *HELLO]
    with pytest.raises(RequestRejected, match="tool"):
        await server.provider(name).complete(unanswered)
    with pytest.raises(RequestRejected, match="does not match pattern"):
        await play(server.provider(name, keep_dots_in_tool_names=True))


async def test_long_and_odd_function_names_come_back_whole(server):
    schema = FakeScene().get_openai_schemas()[0]
    names = [f"{'long' * 20}.{end}" for end in "ab"] + ["my tool.é"]
    tools = [schema | {"function": schema["function"] | {"name": name}} for name in names]
    provider = server.provider("openai")
    server.script = [Say("", [(provider.wire_name(name), {}) for name in names])]
    assert [call.name for call in (await provider.complete(HELLO, tools)).tool_calls] == names


@pytest.mark.parametrize(
    ("name", "settings", "fix"),
    [
        ("openai", {}, "OPENAI_API_KEY"),
        ("anthropic", {}, "ANTHROPIC_API_KEY"),
        ("llm_gateway_openai", {}, "OPENAI_API_KEY"),
        ("bedrock", {"aws_region": "us-east-1"}, "AWS_ACCESS_KEY_ID"),
        ("bedrock", {"aws_profile": "absent"}, "absent"),
        ("bedrock", {"api_key": KEY}, "AWS_REGION"),
        ("vllm", {"api_key_env": "OPENAI_ENGINE_KEY"}, "OPENAI_ENGINE_KEY"),
        ("compatible", {"base_url": None}, "base_url"),
        ("vllm", {"base_url": "127.0.0.1:1/v1"}, "http://"),
        ("vllm", {"max_token": 5}, "Did you mean 'max_tokens'"),
        ("vllm", {"tool_calls": "xml"}, "'native' or 'hermes'"),
        ("vllm", {"max_tokens": "many"}, "max_tokens"),
        ("opnai", {}, "Did you mean 'openai'"),
    ],
)
def test_bad_settings_are_named_before_any_request(server, name, settings, fix):
    with pytest.raises(ConfigError, match=fix):
        create_provider(name, **{"base_url": server.url} | settings).check()
    assert not server.times


@pytest.mark.parametrize("name", ["openai", "anthropic"])
async def test_a_wrong_key_is_not_retried_or_quoted(server, name):
    with pytest.raises(ConfigError, match="Check the API key") as raised:
        await server.provider(name, api_key="sk-wrong-secret").complete(HELLO)
    assert "sk-wrong-secret" not in str(raised.value)
    assert len(server.times) == 1


async def test_an_engine_never_gets_the_openai_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.script = [Say("Hi")]
    await server.provider("vllm", api_key=None).complete(HELLO)
    assert KEY not in str(server.headers[0])


async def test_an_engine_gets_the_training_prompt_and_its_own_options(server):
    server.script = [Say("<answer>B</answer> and more")]
    trajectory = await play(server.provider("sglang"), options={"top_k": 5, "max_tokens": 64})
    body = server.seen[0].body
    assert (body["model"], body["temperature"], body["max_tokens"], body["top_k"]) == ("fake-model", 0, 64, 5)
    assert '<tools>\n{"type": "function", "function": {"name": "scene.area"' in body["messages"][0]["content"]
    assert "tools" not in body
    assert (trajectory.response, trajectory.model) == ("<answer>B</answer>", "fake-model")

    server.models = ["one", "two"]
    with pytest.raises(ConfigError, match="one, two"):
        await play(server.provider("sglang"))


async def test_openai_takes_chat_style_options_and_refuses_unknown_ones(server):
    server.script = [Say("Hi")]
    provider = server.provider("openai")
    turn = await provider.complete(HELLO, max_tokens=99, reasoning_effort="low", seed=1)
    assert (server.seen[0].body["max_output_tokens"], server.seen[0].body["reasoning"]) == (
        99,
        {"effort": "low"},
    )
    assert turn.reasoning == "Let me see."
    with pytest.raises(ConfigError, match="Did you mean 'temperature'"):
        await provider.complete(HELLO, temprature=1)


@pytest.mark.parametrize(
    ("model", "mode", "sent"),
    [
        ("claude-sonnet-5-5", None, None),
        ("claude-sonnet-4-6", "false", {"type": "disabled"}),
        ("claude-sonnet-4-6", "true", {"type": "adaptive"}),
        ("claude-haiku-4-5-20251001", True, {"type": "enabled", "budget_tokens": 16000}),
    ],
)
async def test_claudes_thinking_mode(server, model, mode, sent):
    server.script = [Say("Hi")]
    await server.provider("anthropic", model=model).complete(HELLO, thinking_mode=mode, max_tokens=32000)
    assert server.seen[0].body.get("thinking") == sent


async def test_options_that_claude_rejects_are_dropped_with_a_warning(server):
    server.script = [Say("Hi")]
    provider = server.provider("anthropic", model="claude-sonnet-5-6")
    with pytest.warns(UserWarning, match="temperature"):
        await provider.complete(HELLO, temperature=0)
    with pytest.warns(UserWarning, match="cannot turn thinking off"):
        await provider.complete(HELLO, thinking_mode="false")
    await provider.complete(HELLO, thinking_mode="false")
    assert (len(server.times), len(server.seen)) == (4, 3)


async def test_claudes_thinking_is_left_out_once_the_tools_have_changed(server):
    server.script = [Say("", [("scene__echo", {})]), Say("One")] * 2
    provider = server.provider("anthropic")
    first = await play(provider)
    with Episode(None, local_tools=[FakeScene()], allowed=["scene.echo"]) as episode:
        await run_episode(provider, episode, [*first.messages, *HELLO])
    assert [seen.thoughts for seen in server.seen] == [0, 1, 0, 1]


async def test_images_are_fitted_to_claudes_limits(server):
    server.script = [Say("Hi")]
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1200, 1200, 3), dtype=np.uint8))
    odd = [photo().convert(mode) for mode in ("RGBA", "P", "L", "CMYK", "1", "F")]
    limits = dataclasses.replace(Limits(), max_image_pixels=None)
    await play(server.provider("anthropic", image_format="png"), limits, [noise, photo((9000, 20)), *odd * 4])
    assert len(server.seen[0].images) == 26
    assert 1000 < server.seen[0].images[0].width < 1200


def test_one_provider_serves_many_loops_and_episodes(server):
    async def many():
        return await asyncio.gather(*(play(provider) for _ in range(4)))

    server.script = [Say("", [("scene__echo", {})]), Say("Hi")]
    provider = server.provider("openai", max_retries=0)
    for _ in range(2):
        assert [trajectory.response for trajectory in asyncio.run(many())] == ["Hi"] * 4
    provider.close()
    assert asyncio.run(play(provider)).response == "Hi"


@pytest.mark.parametrize("name", ["openai", "anthropic", "bedrock", "compatible", "sglang", "vllm"])
async def test_each_policy_file_builds_a_working_provider(server, monkeypatch, name):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"):
        monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    policy = OmegaConf.create((resources.files("toolshed.conf") / "policy" / f"{name}.yaml").read_text())
    policy.base_url = server.settings(name)["base_url"]
    server.script = [Say("Hi")]
    provider = provider_from_config(policy)
    assert (provider.name, (await play(provider)).response) == (name, "Hi")


NEUTRAL = {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0}


@pytest.mark.parametrize(
    ("name", "owner", "is_engine"),
    [("vllm", "", True), ("sglang", "", True), ("compatible", "vllm", True), ("compatible", "a host", False)],
)
async def test_engines_get_every_sampling_setting_and_other_servers_none(server, name, owner, is_engine):
    server.script, server.models = [Say("Hi")], [{"id": "m", "owned_by": owner}]
    await server.provider(name, model="m", temperature=0).complete(HELLO, stop=["</answer>"])
    body = server.seen[0].body
    assert {key: body[key] for key in NEUTRAL if key in body} == (NEUTRAL if is_engine else {})
    assert "stop" not in body


async def test_transformers_serve_gets_them_as_a_generation_config(server):
    server.script = [Say("Hi")]
    await server.provider("transformers", options={"top_k": 5}).complete(HELLO, temperature=0.7)
    body = server.seen[0].body
    assert body.keys() == {"model", "messages", "max_tokens", "generation_config"}
    wanted = {"do_sample": True, "temperature": 0.7, "top_k": 5, "top_p": 1, "repetition_penalty": 1}
    assert json.loads(body["generation_config"]).items() > wanted.items()


def tagged(text):
    return f'<tool_call>{{"name": "scene.echo", "arguments": {{"text": "{text}"}}}}</tool_call>'


@pytest.mark.parametrize(
    ("content", "reasoning", "extracted", "expected"),
    [
        (None, f"Not {tagged('a')}, but\n{tagged('b')}", "", ["b"]),
        (None, f"Perhaps {tagged('a')}, or not.", "", ["refused"]),
        ("<answer>A</answer>", f"Perhaps {tagged('a')}", "", []),
        ("<think>I could send ", None, "ab", ["refused"] * 2),
        (f"<think>Not {tagged('a')}.</think>", None, "ab", ["b"]),
        ("<answer>A", f"Not {tagged('a')}.", "a", []),
        (None, f"I will send {tagged('a')}.", "a", ["a"]),
    ],
)
async def test_calls_that_a_servers_parsers_misplace(server, content, reasoning, extracted, expected):
    functions = [{"name": "scene.echo", "arguments": f'{{"text": "{text}"}}'} for text in extracted]
    said = {"content": content, "reasoning": reasoning, "tool_calls": [{"function": f} for f in functions]}
    server.troubles = [json.dumps({"choices": [{"message": said}]}).encode()]
    turn = await server.provider("vllm").complete(HELLO, FakeScene().get_openai_schemas())
    assert ["refused" if call.problem else call.arguments["text"] for call in turn.tool_calls] == expected


@pytest.mark.parametrize("name", ["anthropic", "vllm"])
async def test_the_request_and_the_unparsed_text_are_kept(server, name):
    server.script = [Say(written := f"Hm. {tagged('a')}<answer>A</answer> No, B.")]
    provider, tools = server.provider(name), FakeScene().get_openai_schemas()
    turn = await provider.complete([Message("user", "Hi", [photo()])], tools, stop=["</answer>"])
    assert (turn.raw, turn.text, len(turn.tool_calls)) == (written, "Hm. <answer>A</answer>", 1)
    request = json.dumps(provider.first_request)
    assert ("<tools>" if name == "vllm" else "input_schema") in request and '"<image>"' in request


def test_a_subclass_may_keep_its_own_checkpoint_attribute():
    from toolshed.agent import ScriptedProvider

    provider = ScriptedProvider(["Yes"])
    provider.checkpoint = "step-85"
    assert provider.checkpoint == "step-85"
