import asyncio
import json

import pytest

from tests.agent.fake_tools import FakeScene, call, photo, play
from toolshed import ConfigError, Episode, ToolFault
from toolshed._util.files import plain
from toolshed.agent import (
    Limits,
    Message,
    PromptSpec,
    RequestRejected,
    Rollout,
    ScriptedProvider,
    ToolCall,
    Usage,
    provider_from_config,
)
from toolshed.records import Call, Turn

SEGMENT = call("segment", image_index=0)


def watching(*replies):
    """A scripted model, and the conversations that it was shown."""
    shown = []

    async def script(messages):
        shown.append(messages)
        return replies[len(shown) - 1]

    return ScriptedProvider(script), shown


def texts(trajectory):
    return [reply.text for reply in trajectory.replies]


async def test_a_turns_calls_run_together():
    assert texts(await play(ScriptedProvider([[call("meet"), call("meet")], "Done"]))) == ["met", "met"]


async def test_a_call_waits_for_its_variable_and_earlier_values_stay():
    turn = [SEGMENT, call("area", mask="$mask"), call("segment", image_index=0, rows=3)]
    turn += [call("area", mask="$mask"), call("area", mask="$mask_1")]
    replies = texts(await play(ScriptedProvider([turn, "Done"])))
    assert [replies[index] for index in (1, 3, 4)] == ["40", "120", "40"]


async def test_every_call_gets_one_reply():
    turn = [
        ToolCall("scene.ecko"),
        call("echo", txt=1),
        call("area", mask="$nope"),
        ToolCall("scene.echo", "{"),
    ]
    turn += [call("echo", text="It costs $5."), call("fail"), call("move")]
    trajectory = await play(ScriptedProvider([SEGMENT, turn, "Done"]), Limits(max_calls_per_turn=6))
    calls = [each for made in trajectory.turns for each in made.tool_calls]
    assert [reply.call for reply in trajectory.replies] == calls
    assert len({each.id for each in calls}) == 8
    expected = [
        "scene.segment",
        "Valid: text",
        "Valid: $mask",
        "JSON",
        "It costs $5.",
        "oops",
        "at most 6 calls",
    ]
    for text, part in zip(texts(trajectory)[1:], expected, strict=True):
        assert part in text


@pytest.mark.parametrize(("run_last_calls", "last"), [(False, "Not run"), (True, "moved")])
async def test_the_limit_on_turns(run_last_calls, last):
    limits = Limits(max_turns=2, run_last_calls=run_last_calls)
    trajectory = await play(ScriptedProvider(lambda messages: ["Again.", call("move")]), limits)
    assert (trajectory.stop_reason, len(trajectory.turns), trajectory.response) == ("max_turns", 2, "Again.")
    assert texts(trajectory)[1].startswith(last)


async def test_the_limit_on_tokens():
    turn = Message("assistant", tool_calls=[call("echo")], usage=Usage(90, 10))
    trajectory = await play(ScriptedProvider(lambda messages: turn), Limits(max_total_tokens=250))
    assert (trajectory.stop_reason, trajectory.usage) == ("max_total_tokens", Usage(270, 30))


async def test_the_model_gets_smaller_images_than_the_tools_and_never_only_some():
    provider, shown = watching(SEGMENT, SEGMENT, "Done")
    limits = Limits(max_image_pixels=1200, max_total_pixels=2000)
    trajectory = await play(provider, limits, [photo((400, 300))])
    assert [image.size for message in shown[-1] for image in message.images] == [(40, 30), (20, 10), (30, 10)]
    assert "400x300" in texts(trajectory)[0]
    assert (trajectory.stop_reason, len(shown)) == ("max_total_pixels", 2)
    with pytest.raises(RequestRejected, match="max_total_pixels"):
        await play(provider, limits, [photo(), photo()])


async def test_a_long_reply_keeps_both_ends():
    provider = ScriptedProvider([call("echo", text=f"start {'x' * 5000} end"), "Done"])
    (text,) = texts(await play(provider, Limits(max_reply_chars=100)))
    assert (len(text), text[:5], text[-3:]) == (100, "start", "end")


async def test_hidden_images_are_still_recorded():
    provider, shown = watching(SEGMENT, "Done")
    trajectory = await play(provider, hide_tool_images=True)
    assert (len(shown[-1][-1].images), len(trajectory.replies[0].images)) == (0, 2)


async def test_a_fault_is_raised_and_leaves_only_answered_calls():
    scene = FakeScene()
    provider = ScriptedProvider([[call("fail", fault=True), call("move")]])
    rollout = Rollout(Episode(None, local_tools=[scene]), [Message("user", "Go")], PromptSpec())
    with pytest.raises(ToolFault, match="unplugged"):
        await rollout.run(provider)
    _, turn, reply = rollout.trajectory.messages
    assert (turn.tool_calls, reply.text, scene.moves) == ([reply.call], "moved", 1)
    assert rollout.trajectory.stop_reason is None


async def test_cancelling_leaves_no_call_without_a_reply():
    scene, provider = FakeScene(), ScriptedProvider([[call("echo"), call("meet")]])

    def cancel(step):
        if step["type"] == "tool_result":
            task.cancel()

    episode = Episode(None, local_tools=[scene])
    rollout = Rollout(episode, [Message("user", "Go")], PromptSpec(), on_step=cancel)
    task = asyncio.create_task(rollout.run(provider))
    with pytest.raises(asyncio.CancelledError):
        await task
    scene.barrier.abort()
    _, turn, reply = rollout.trajectory.messages
    assert turn.tool_calls == [reply.call]


async def test_the_record_has_the_shape_that_viewers_read():
    image = photo()
    episode = Episode(None, [image], local_tools=[FakeScene()])
    provider = ScriptedProvider([["Hm.", SEGMENT, SEGMENT], "<tool_call>broken", "Done"])
    trajectory = await Rollout(episode, [Message("user", "Go", [image])], PromptSpec()).run(provider)
    record = json.loads(json.dumps(plain(trajectory.to_record(episode.images), lambda image: image.width)))

    assert record["images"] == [40, 20, 30, 20, 30]
    assert record["messages"] == [{"role": "user", "text": "Go", "images": [0]}]
    assert [
        (each["turn"], each["outcome"], each["images"], each["variables"]) for each in record["calls"]
    ] == [
        (0, "ok", [1, 2], ["mask"]),
        (0, "ok", [3, 4], ["mask"]),
        (1, "bad_call", [], []),
    ]
    first, second = record["turns"][:2]
    assert set(record["calls"][0]) == set(Call.__annotations__) - {"traceback"}
    assert set(first) <= set(Turn.__annotations__)
    assert (
        first["started_at"] <= first["ended_at"] <= record["calls"][0]["started_at"] <= second["started_at"]
    )
    assert record["stop_reason"] == "answered"


@pytest.mark.parametrize(
    "settings", [{"max_turns": 0}, {"max_turns": None}, {"max_reply_chars": "9"}, {"turns": 1}]
)
def test_bad_limits_are_named(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        Limits.parse(settings)


def shout(messages):
    return messages[-1].text.upper()


async def test_scripts_from_a_config():
    assert provider_from_config({"name": "none"}) is None
    policy = {"_target_": "toolshed.agent.ScriptedProvider", "replies": "tests.agent.test_rollout:shout"}
    assert (await play(provider_from_config(policy), text="hi")).response == "HI"
    with pytest.raises(ConfigError, match="turn 2"):
        await play(provider_from_config(policy | {"replies": [{"name": "scene.echo"}]}))
    with pytest.raises(ConfigError, match="module:function"):
        provider_from_config(policy | {"replies": "Hello there"})
    with pytest.raises(ConfigError, match="Did you mean 'delay'"):
        provider_from_config(policy | {"delai": 1})
