"""The local provider, on real SmolVLM weights."""

import pytest
from PIL import Image
from skimage import data

from tests.agent.fake_tools import FakeScene, call, photo
from toolshed import ConfigError
from toolshed.agent import Message, RequestRejected, create_provider, create_tool_agent


@pytest.fixture(scope="module")
def smolvlm():
    one_tile = {"do_image_splitting": False}
    return create_provider("local", model="HuggingFaceTB/SmolVLM-256M-Instruct", processor_options=one_tile)


@pytest.mark.slow
def test_a_real_model_answers_from_the_image(smolvlm):
    agent = create_tool_agent(None, smolvlm)
    agent.create_session("s").add_user_message("What animal is this?", [Image.fromarray(data.chelsea())])
    result = agent.get_response("s", max_tokens=24)
    assert "cat" in result["response"].lower()
    assert result["stop_reason"] == "answered"
    assert 64 < result["usage"]["input_tokens"] < 100


@pytest.mark.slow
async def test_a_real_model_takes_tools_and_their_images(smolvlm):
    made = call("echo")
    messages = [
        Message("user", "Describe the picture at length."),
        Message("assistant", tool_calls=[made]),
        Message("tool", "A literal <image> mark.", [photo()], call=made),
    ]
    turn = await smolvlm.complete(
        messages, FakeScene().get_openai_schemas()[:1], max_tokens=1, temperature=0.5, seed=0
    )
    assert (turn.finish, turn.usage.output_tokens) == ("length", 1)
    assert turn.usage.input_tokens > 200


async def test_too_long_a_prompt_and_a_missing_model_are_named(smolvlm, tmp_path):
    with pytest.raises(RequestRejected, match="takes 8192"):
        await smolvlm.complete([Message("user", "word " * 9000)])
    with pytest.raises(ConfigError, match="absent"):
        await create_provider("local", model=str(tmp_path / "absent")).complete([Message("user", "Hi")])


@pytest.mark.slow
async def test_a_checkpoints_own_sampling_settings_are_not_inherited(smolvlm, monkeypatch):
    ask = [Message("user", "Repeat this: red red red red red red red red")]
    greedy = await smolvlm.complete(ask, max_tokens=6)
    assert greedy.text != (await smolvlm.complete(ask, max_tokens=6, repetition_penalty=50.0)).text
    for name, value in {"repetition_penalty": 50.0, "no_repeat_ngram_size": 1, "do_sample": True}.items():
        monkeypatch.setattr(smolvlm._load().model.generation_config, name, value)
    monkeypatch.setattr(smolvlm, "first_request", None)
    assert (await smolvlm.complete(ask, max_tokens=6)).text == greedy.text
    assert (
        "Assistant:" in smolvlm.first_request["prompt"] and smolvlm.first_request["repetition_penalty"] == 1
    )
    assert len(smolvlm.identity()["weights"]) == 12


@pytest.mark.slow
async def test_a_real_model_streams_its_turn(smolvlm):
    pieces = []
    ask = [Message("user", "Count from one to ten.")]
    turn = await smolvlm.complete(ask, max_tokens=6, on_text=lambda piece, kind: pieces.append(piece))
    assert len(pieces) > 1 and "".join(pieces) == turn.text
