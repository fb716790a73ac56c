"""ToolAgent as programs use it, on a Ray-hosted tool."""

import asyncio
import base64
import json
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.agent.fake_apis import Say
from tests.agent.fake_tools import BLUE, SCENE, call, photo
from toolshed import ConfigError, ToolFault, prompts
from toolshed.agent import ScriptedProvider, create_tool_agent
from toolshed.errors import InputError
from toolshed.tracing import Recorder

MEASURE = [
    ["Let me measure.", call("segment", image_index=0, rows=2), call("area", mask="$mask")],
    "80 pixels",
]


def asked(toolkit, replies, **options):
    agent = create_tool_agent(toolkit, "scripted", replies=replies, **options)
    session = agent.create_session("s")
    session.add_system_message("Be exact.")
    session.add_user_message("How large?", [photo()])
    return agent, session


def test_a_conversation_keeps_its_images_and_variables(toolkit, server):
    server.script = [
        Say("", [("scene__segment", {"image_index": 0, "rows": 2})]),
        Say("Masked."),
        Say("", [("scene__area", {"mask": "$mask"}), ("scene__segment", {"image_index": 3})]),
        Say("80 pixels"),
    ]
    agent = create_tool_agent(toolkit, model="gpt-5", **server.settings("openai"))
    session = agent.create_session("s", initial_images=[photo()])
    session.add_system_message("Be exact.")
    session.add_user_message("Mask it.", images=[photo()])
    assert agent.get_response("s")["response"] == "Masked."
    session.add_user_message("How large? And this one?", [photo((7, 7), BLUE)])

    assert agent.get_response("s", max_tokens=99) == {
        "response": "80 pixels",
        "iterations": 2,
        "tool_calls_made": 2,
        "session_id": "s",
        "stop_reason": "answered",
        "usage": {"input_tokens": 200, "output_tokens": 20, "cached_tokens": 80, "reasoning_tokens": 0},
    }
    last = server.seen[-1]
    assert (last.body["model"], last.body["max_output_tokens"], last.replies[1]) == ("gpt-5", 99, "80")
    assert last.body["instructions"] == f"Be exact.\n\n{prompts.VARIABLE_HANDLING_BASE_PROMPT}"
    assert (
        [image.width for image in last.images]
        == [image.width for image in session.images]
        == [40, 20, 30, 7, 20, 30]
    )
    assert len(session.get_tool_generated_images()) == 4
    assert {name: mask.shape for name, mask in agent.get_session_variables("s").items()} == {
        "mask": (7, 7),
        "mask_1": (30, 40),
    }
    history = json.loads(json.dumps(agent.get_session_history("s")))
    assert (history["session_id"], history["num_images"], len(history["messages"])) == ("s", 6, 10)
    assert history["messages"][3]["tool_call_id"] == history["messages"][2]["tool_calls"][0]["id"]
    agent.close()
    assert (agent.sessions, agent.get_session("s"), session.get_variables()) == ({}, None, {})


@pytest.mark.parametrize("awaited", [False, True])
async def test_the_six_steps(toolkit, awaited):
    heard = []

    async def listen(step):
        await asyncio.sleep(0)
        heard.append(step)

    agent, _ = asked(toolkit, MEASURE)
    result = await agent.get_response_async(
        "s", track_steps=True, step_callback=listen if awaited else heard.append
    )

    assert json.loads(json.dumps(heard)) == result["steps"]
    assert all({"type", "iteration", "status", "timestamp"} <= set(step) for step in heard)
    reasoning, decision, _, executing, pictured, plain, _, complete = heard
    assert [(step["type"], step["iteration"]) for step in heard] == [
        ("reasoning", 1),
        ("tool_decision", 1),
        *[("tool_executing", 1)] * 2,
        *[("tool_result", 1)] * 2,
        ("synthesizing", 1),
        ("complete", 2),
    ]
    assert (reasoning["word_count"], reasoning["char_count"], result["reasoning"]) == (
        3,
        15,
        "Let me measure.",
    )
    assert decision["tool_calls"][1] == {"name": "scene.area", "arguments": {"mask": "$mask"}}
    assert (executing["tool_index"], executing["arguments"]) == (2, '{"mask": "$mask"}')
    assert pictured["has_image"]
    assert base64.b64decode(pictured["image_data"]).startswith(b"\xff\xd8")
    assert (plain["tool_name"], plain["result"], "image_data" in plain) == ("scene.area", "80", False)
    assert (plain["full_result"], complete["message"]) == ("80", "80 pixels")


async def test_the_sync_methods_work_inside_a_running_loop(toolkit):
    agent, _ = asked(toolkit, MEASURE)
    assert agent.get_response("s")["response"] == "80 pixels"
    assert agent.quick_query("How large?", [photo()], "Be exact.") == "80 pixels"
    assert list(agent.sessions) == ["s"]


async def test_an_interrupt_inside_a_running_loop_stops_the_work():
    ended = threading.Event()

    async def endless(messages):
        try:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            await asyncio.sleep(3600)
        finally:
            ended.set()

    agent, session = asked(None, endless, delay=0.1)
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)  # as a notebook's stop button does
    try:
        with pytest.raises(KeyboardInterrupt):
            agent.get_response("s")
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert ended.is_set()
    assert session.messages[-1].role == "user"


def test_a_filter_hides_and_blocks_tools(toolkit):
    agent, session = asked(toolkit, [call("move"), "No", call("move"), "Yes"])
    agent.set_tool_filter(lambda schema: schema["function"]["name"] == "scene.echo")
    assert (agent.get_available_tools(), len(agent.get_raw_schemas())) == (["scene.echo"], 6)
    agent.get_response("s")
    assert session.messages[-2].text.endswith("Valid: scene.echo.")
    agent.set_tool_filter(None)
    session.add_user_message("Again")
    agent.get_response("s")
    assert session.messages[-2].text == "moved"


@pytest.mark.parametrize(
    ("options", "reply"),
    [({"enable_variables": False}, "$name"), ({"inject_variable_instructions": False}, "Ada")],
)
def test_variables_and_their_instructions_can_be_turned_off(toolkit, options, reply):
    agent, session = asked(toolkit, [call("echo", text="$name"), "Done"], **options)
    session.store_variables([{"name": "name", "value": "Ada"}])
    agent.get_response("s")
    assert (session.messages[0].text, session.messages[-2].text) == ("Be exact.", reply)


def test_every_question_of_a_session_gets_the_instructions_on_variables(toolkit):
    agent = create_tool_agent(toolkit, ScriptedProvider(lambda messages: messages[0].text))
    session = agent.create_session("s")
    for _ in range(3):
        session.add_user_message("What were you told?")
        assert agent.get_response("s")["response"] == prompts.VARIABLE_HANDLING_BASE_PROMPT


def test_a_session_can_fill_hidden_parameters(toolkit):
    agent = create_tool_agent(toolkit, ScriptedProvider([call("echo"), "Done"]))
    session = agent.create_session("s", context={"_mock_data": "mocked"})
    session.add_user_message("Go")
    agent.get_response("s")
    assert session.messages[-2].text == "mocked"


def test_a_session_carries_on_after_its_limit_and_after_a_fault(toolkit):
    agent, session = asked(toolkit, [call("echo"), [call("fail", fault=True), call("move")], "Done"])
    assert agent.get_response("s", max_iterations=1)["stop_reason"] == "max_turns"
    with pytest.raises(ToolFault, match="unplugged"):
        agent.get_response("s")
    assert agent.get_response("s")["response"] == "Done"
    assert [message.text for message in session.messages if message.role == "tool"] == ["nothing", "moved"]
    (fault,) = session.get_history()["faults"]
    assert (fault["name"], fault["arguments"]) == ("scene.fail", {"fault": True})
    assert "unplugged" in fault["error"] and session.messages[fault["position"]].text == "Done"


def test_a_tracer_records_each_response_and_each_fault(toolkit, tmp_path):
    with Recorder(tmp_path) as recorder:
        agent, session = asked(toolkit, [*MEASURE, call("fail", fault=True)], tracer=recorder)
        agent.get_response("s")
        session.add_user_message("Again")
        with pytest.raises(ToolFault):
            agent.get_response("s")
    answered, failed = recorder.run.records()
    assert (answered["status"], answered["output"]) == ("ok", {"response": "80 pixels"})
    assert [recorder.run.blobs.open(image).width for image in answered["images"]] == [40, 20, 30]
    assert answered["calls"][0]["images"] == [1, 2]
    assert (failed["status"], failed["input"]["question"], len(failed["images"])) == ("fault", "Again", 3)
    assert [(each["name"], each["outcome"]) for each in failed["calls"]] == [("scene.fail", "fault")]


def test_an_agent_without_a_toolkit_takes_any_kind_of_image(tmp_path):
    photo((1, 1)).save(tmp_path / "a.png")
    agent = create_tool_agent(
        None, "scripted", replies=lambda m: str([len(m), *(i.width for i in m[0].images)])
    )
    images = [tmp_path / "a.png", np.zeros((2, 2, 3), np.uint8), photo((3, 3))]
    assert (agent.quick_query("Hi", images), agent.get_available_tools()) == ("[1, 1, 2, 3]", [])
    with pytest.raises(InputError, match=r"b\.png"):
        agent.quick_query("Hi", [tmp_path / "b.png"])


async def test_misuse_is_named():
    agent, _ = asked(None, ["Hi"])
    with pytest.raises(ConfigError, match="Unknown session 'other'"):
        await agent.get_response_async("other")
    first, second = await asyncio.gather(
        *[agent.get_response_async("s") for _ in "12"], return_exceptions=True
    )
    assert (first["response"], "already answering" in str(second)) == ("Hi", True)
    with pytest.raises(ConfigError, match="add_user_message"):
        await agent.get_response_async("s")


def test_importing_the_agent_loads_no_sdk():
    code = "import sys, toolshed.agent; print({'openai', 'anthropic', 'torch', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_example(ray_cluster, server, tmp_path, monkeypatch, capsys):
    from examples.agentic import main

    photo().save(tmp_path / "photo.jpg")
    (tmp_path / "tools.json").write_text(json.dumps(SCENE))
    monkeypatch.setenv("ANTHROPIC_API_KEY", server.settings("anthropic")["api_key"])
    server.script = [Say("Masking.", [("scene__segment", {"image_index": 0})]), Say("<answer>40</answer>")]
    flags = [
        "--provider",
        "anthropic",
        "--model",
        "claude-fake",
        "--base-url",
        server.url,
        "--ray-address",
        "local",
    ]
    files = ["--config", str(tmp_path / "tools.json"), "--image", str(tmp_path / "photo.jpg")]

    assert main([*flags, *files, "How large?"]) == 0

    printed = capsys.readouterr().out
    assert '[1] -> scene.segment {"image_index": 0}\n[1] <- Stored $mask of 40x30.' in printed
    assert printed.endswith("<answer>40</answer>\n")
