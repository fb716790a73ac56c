"""The prompt spec, a checkpoint's file, and the turn loop driven by hand."""

import itertools
import json
import random
from types import SimpleNamespace

import pytest

from tests.agent.fake_tools import FakeScene, photo
from tests.evaluation.tables import evaluate, letters
from tests.integration.scripts import call
from toolshed import ConfigError, Episode
from toolshed._util.host.versions import check_version
from toolshed.agent import (
    Checkpoint,
    Limits,
    Message,
    PromptSpec,
    RequestRejected,
    Rollout,
    ScriptedProvider,
    create_tool_agent,
    hermes,
)
from toolshed.errors import InputError
from toolshed.integration._tokens import count_until_stop
from toolshed.prompts import SYSTEM_PROMPT, VARIABLE_HANDLING_BASE_PROMPT
from toolshed.sdk.schema import describe

SCHEMAS = Episode(None, local_tools=[FakeScene()]).schemas()
TRAINED = PromptSpec(
    system_prompt="As trained.", stop=("STOP",), hide_tool_images=True, limits=Limits(3, max_image_pixels=300)
)


class FakeCheckpoint(ScriptedProvider):
    """Tells what it was shown, and goes on past both stop strings."""

    def __init__(self, model, **_):
        super().__init__(self.describe, model=str(model))

    @property
    def checkpoint(self):
        return self.model

    def describe(self, messages):
        return f"{messages[0].text[:11]} {messages[-1].images[0].size} <answer>A</answer> STOP and more"


@pytest.fixture
def trained(tmp_path):
    Checkpoint.trained_with(TRAINED, SCHEMAS).save(tmp_path)
    return tmp_path


def test_the_system_text():
    default = PromptSpec().system_text(SCHEMAS)
    assert default == f"{SYSTEM_PROMPT}\n\n{VARIABLE_HANDLING_BASE_PROMPT}"
    assert PromptSpec().system_text(SCHEMAS, SYSTEM_PROMPT) == default
    assert PromptSpec().system_text(SCHEMAS, "The row's.") == "The row's."
    assert PromptSpec(system_prompt="Mine.").system_text(SCHEMAS, "The row's.") == "Mine."
    assert PromptSpec().system_text([]).endswith("Answer from the image alone.")
    assert PromptSpec(system_prompt="").with_system(SCHEMAS, [Message("system", "The row's.")]) == []


def test_a_checkpoints_file_holds_the_whole_spec(trained):
    assert Checkpoint.read(trained).changed() == TRAINED


@pytest.mark.parametrize("text", ["Point.", SYSTEM_PROMPT])
def test_a_file_of_the_first_release_means_what_it_did(tmp_path, text):
    saved = {"schema_hash": "b6aaa2995716e3fc", "functions": {"a.b": "0123"}, "system_prompt": text}
    (tmp_path / "toolshed.json").write_text(json.dumps(saved))
    old = Checkpoint.read(str(tmp_path))
    assert old.system_text(SCHEMAS, "The row's.") == PromptSpec().system_text(SCHEMAS, text)
    assert (old.limits, old.tools_prompt, old.hide_tool_images) == (Limits(), hermes.TOOLS_PROMPT, False)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"limits": {"max_turn": 2}}, "max_turns"), ({"tools_prompt": "x"}, "{tools}"), ({"stop": "x"}, "stop")],
)
def test_a_wrong_field_is_named_with_its_file(trained, wrong, message):
    path = trained / "toolshed.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | wrong))
    with pytest.raises(InputError, match=rf"toolshed\.json.*{message}"):
        Checkpoint.read(trained)


def test_reworded_replies_are_other_tools(tmp_path):
    from toolshed.tools.calculator import CalculatorTool

    (wording := tmp_path / "wording.yaml").write_text("replies: {calculator.add: {ok: Added.}}")
    plain, reworded = (
        SimpleNamespace(specs={"calculator": describe(CalculatorTool(**options))})
        for options in ({}, {"wording": str(wording)})
    )
    schemas = plain.specs["calculator"].openai_schemas(True)
    checkpoint = Checkpoint.trained_with(PromptSpec(), schemas, reworded)
    checkpoint.check_tools("It", schemas, reworded, "")
    with pytest.raises(ConfigError, match=r"another wording of the replies of calculator\.add\."):
        checkpoint.check_tools("It", schemas, plain, "")


def test_an_agent_prompts_a_checkpoint_as_it_was_trained(trained):
    agent = create_tool_agent(None, FakeCheckpoint(trained))
    assert agent.quick_query("?", [photo((40, 30))]) == "As trained. (20, 15) <answer>A</answer> STOP"
    assert agent.quick_query("?", [photo((40, 30))], "The user's.").startswith("The user's. (20, 15)")
    agent = create_tool_agent(None, FakeCheckpoint(trained), limits=Limits())
    assert agent.quick_query("?", [photo((40, 30))]).startswith("As trained. (40, 30)")


def test_evaluation_takes_a_checkpoints_spec_unless_it_is_told_otherwise(trained):
    data = "data=table", f"data.path={letters(trained / 'questions/q.jsonl', 1)}"
    policy = (
        "policy=local",
        "policy._target_=tests.agent.test_prompt.FakeCheckpoint",
        f"policy.model={trained}",
    )

    def run(name, *more):
        status, folder = evaluate(trained / name, *data, *policy, *more, script=None)
        assert status == 0
        return folder.info()["prompt"], next(folder.records())["turns"][0]

    prompt, turn = run("changed", "pipeline.limits.max_turns=5")
    assert (prompt["limits"]["max_turns"], prompt["hide_tool_images"]) == (5, True)
    assert turn["text"].endswith("(20, 15) <answer>A</answer> STOP") and turn["raw"].endswith("and more")
    prompt, turn = run("ignored", "pipeline.checkpoint_prompt=false")
    assert turn["text"].endswith("(32, 24) <answer>A</answer>") and not prompt["hide_tool_images"]


async def test_the_loop_can_be_driven_a_turn_at_a_time():
    def rollout(*images):
        spec = PromptSpec(limits=Limits(max_image_pixels=300, max_total_pixels=500))
        return Rollout(Episode(None, local_tools=[FakeScene()]), [Message("user", "Go", list(images))], spec)

    one = rollout(photo((40, 30)))
    assert [image.size for image in (await one.start())[0].images] == [(20, 15)]
    assert [reply.text for reply in await one.step(call("scene__echo", text="hi"))] == ["hi"]
    assert await one.step("<answer>A</answer> No, wait. <answer>B", cut_off=True) is None
    assert (one.trajectory.response, one.trajectory.stop_reason) == ("<answer>A</answer>", "answered")
    with pytest.raises(RequestRejected, match="max_total_pixels"):
        await rollout(photo((40, 30)), photo((40, 30))).start()


def test_a_trainer_keeps_the_fewest_tokens_that_hold_the_turn():
    pieces = [
        "<think>",
        "</think>",
        "<answer>",
        "</answer>",
        "A",
        " ",
        "\n",
        call("scene.echo", text="</answer>"),
    ]
    tokenizer, rng, cut = SimpleNamespace(decode=lambda ids, **_: "".join(ids)), random.Random(0), 0
    for _ in range(300):
        text = "".join(rng.choices(pieces, k=8))
        ends = [0, *sorted(rng.sample(range(1, len(text)), 5)), len(text)]
        tokens = [text[start:end] for start, end in itertools.pairwise(ends)]
        kept = hermes.cut_at_stop(text.strip(), ["</answer>"], SCHEMAS)
        count = count_until_stop(tokens, tokenizer, SCHEMAS, PromptSpec())
        assert "".join(tokens[:count]).strip().startswith(kept)
        if kept != text.strip():
            cut += 1
            assert not "".join(tokens[: count - 1]).strip().startswith(kept)
    assert cut > 30


@pytest.mark.parametrize(
    ("found", "fits"), [("0.9.1", True), ("0.9.12+cu", True), ("0.9.0", False), ("0.10.0.dev0", False)]
)
def test_a_version_outside_the_tested_range_is_refused(monkeypatch, found, fits):
    monkeypatch.setattr("importlib.metadata.version", lambda _: found)
    if fits:
        check_version("verl", "0.9.1", "0.10")
    else:
        with pytest.raises(ConfigError, match=rf"this is {found}\. Run: pip install 'verl>=0.9.1,<0.10'"):
            check_version("verl", "0.9.1", "0.10")
