"""Run by test_trainers.py, in OpenRLHF's environment. The tools are over HTTP, on another version of Ray."""

import asyncio
import importlib.metadata
import json
import os
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from openrlhf.datasets.prompts_dataset import preprocess_data
from openrlhf.utils.agent import AgentExecutorBase

from tests.integration.scripts import (
    DIALOGUE,
    Chain,
    call,
    crashing,
    in_turn,
    photo,
    save_processor,
    tokens_in_evaluation,
)
from tests.runtime.fake_tools import wait_until
from tests.sessions.fakes import WALK_CELLS, WALK_TURNS
from toolshed.errors import ConfigError
from toolshed.integration._rollouts import TooManyFaults
from toolshed.integration._tools import connect
from toolshed.integration.openrlhf import executor_for
from toolshed.records import RunFolder
from toolshed.tools_yaml import openrlhf_agent, read_tools_yaml

TOOLS_YAML = Path(os.environ["TEST_TOOLS_YAML"])


class FakeEngine:
    """vLLM's part: tokens in and out. The text has no end token, and each image needs its tokens."""

    def __init__(self, policy, processor):
        self.policy, self.tokenizer = policy, processor.tokenizer

    async def generate(self, prompt_ids, sampling_params, multi_modal_data=None):
        transcript = self.tokenizer.decode(prompt_ids)
        assert transcript.count("<|vision_start|><|image_pad|>") == len(multi_modal_data["image"])
        text = await self.policy(transcript)
        whole = self.tokenizer.encode(text + self.tokenizer.eos_token)
        ids = whole[: sampling_params.max_tokens]
        logprobs = [{token: SimpleNamespace(logprob=-0.5)} for token in ids]
        reason = "stop" if ids == whole else "length"
        output = SimpleNamespace(token_ids=ids, text=text, finish_reason=reason, logprobs=logprobs)
        return SimpleNamespace(outputs=[output])


@pytest.fixture(scope="module")
def processor(tmp_path_factory):
    return save_processor(tmp_path_factory.mktemp("model"))


@pytest.fixture
def remote():
    return connect(read_tools_yaml(TOOLS_YAML).place)


@pytest.fixture
def generate(processor, tmp_path):
    async def generate(executor, policy, red, samples, max_length=8192, label="Yes"):
        """As `RolloutRayActor.generate_responses`, whose module needs vLLM."""
        photo(red).save(path := tmp_path / f"{red}.png")
        row = {"input": f"<image>Is the red {red}?", "label": label}
        prompt, label = preprocess_data(row, label_key="label")
        params, engine = SimpleNamespace(max_tokens=None, logprobs=1), FakeEngine(policy, processor)
        given = prompt, label, params, max_length, processor, engine, [str(path)]
        responses = await asyncio.gather(*(executor.execute(*given) for _ in range(samples)))
        assert params.max_tokens is None and {response["prompt"] for response in responses} == {prompt}
        return responses

    return generate


def images_match_their_tokens(processor, response, max_length):
    grids = response["mm_train_inputs"]["image_grid_thw"]
    kept = response["observation_tokens"][:max_length]
    assert kept.count(processor.image_token_id) == grids.prod(-1).sum() // 4
    assert len(response["rollout_log_probs"]) == len(response["observation_tokens"])
    return len(grids)


async def test_concurrent_trajectories_chain_three_tools_and_leave_nothing(
    generate, processor, remote, tmp_path
):
    (agent := tmp_path / "agent.py").write_text(openrlhf_agent(TOOLS_YAML))
    kind = runpy.run_path(str(agent))["AgentExecutor"]
    assert issubclass(kind, AgentExecutorBase)
    executor, held = kind(), []
    policy = Chain(12, then=lambda: held.append(remote.describe()["open_episodes"]))
    groups = await asyncio.gather(*(generate(executor, policy, red, 4) for red in (10, 20, 30)))
    responses = [response for group in groups for response in group]
    assert [response["reward"] for response in responses] == [1.0] * 12
    texts = [processor.decode(response["observation_tokens"]) for response in responses]
    values = [int(re.search(r"value is (\d+)", text)[1]) for text in texts]
    assert [value % 1000 for value in values] == [10] * 4 + [20] * 4 + [30] * 4 and len(set(values)) == 12
    assert held == [12]
    wait_until(lambda: remote.describe()["open_episodes"] == 0)
    assert "ray" not in sys.modules
    assert importlib.metadata.version("ray") != os.environ["TEST_SERVER_RAY"]


def quarter_a_call(sample):
    return len(sample.calls) / 4 * (sample.answer == sample.truth)


async def test_a_users_scorer_gives_the_reward(generate):
    executor = executor_for(TOOLS_YAML, task=f"{__name__}:quarter_a_call")()
    policy = in_turn(call("painter.red", image_index=0), "<answer>Yes</answer>")
    assert [response["reward"] for response in await generate(executor, policy, 10, 1)] == [0.25]


async def test_nothing_stays_after_an_exception(generate, remote, tmp_path):
    with pytest.raises(RuntimeError, match="the engine died"):
        await generate(executor_for(TOOLS_YAML)(), crashing(Chain(4)), 10, 4)
    await asyncio.to_thread(wait_until, lambda: remote.describe()["open_episodes"] == 0)


async def test_a_rollout_has_the_tokens_of_evaluation_and_a_loss_on_its_own_only(generate, processor, remote):
    (response,) = await generate(executor_for(TOOLS_YAML)(), in_turn(*DIALOGUE), 10, 1)
    tokens = response["observation_tokens"]
    assert tokens == await tokens_in_evaluation(
        processor, remote, DIALOGUE, "<image>Is the red 10?", photo(10)
    )
    own = [processor.decode(tokens[start:end]) for start, end in response["action_ranges"]]
    assert own == [f"{turn}<|im_end|>" for turn in DIALOGUE]
    assert '{"name": "adder.add", "description"' in processor.decode(tokens)
    assert images_match_their_tokens(processor, response, 8192) == 2
    assert (response["reward"], response["truncated"]) == (1.0, False)


@pytest.mark.parametrize(
    ("last", "truncated"),
    [
        (3 * call("painter.swatch", colour=[1, 2, 3], side=1400), False),
        ("." * 3000, True),
        ("<|image_pad|>", True),
    ],
)
async def test_images_and_their_tokens_stay_together(generate, processor, last, truncated):
    policy = in_turn(call("painter.swatch", colour=[1, 2, 3]), last, "<answer>Yes</answer>")
    (response,) = await generate(executor_for(TOOLS_YAML)(), policy, 10, 1, max_length=6144)
    assert images_match_their_tokens(processor, response, 6144) == 2
    assert response["truncated"] == truncated and all(start < end for start, end in response["action_ranges"])


async def test_a_fault_is_played_again_then_neutralised_then_stops_the_run(generate, tmp_path):
    executor = executor_for(TOOLS_YAML, out=tmp_path / "run", max_fault_rate=0.01)()
    (fuse := tmp_path / "fuse").write_text("1")
    assert [each["reward"] for each in await generate(executor, Chain(2, {10: [fuse]}), 10, 2)] == [1.0, 1.0]

    fuse.write_text("9")
    acting = call("reader.act", fuse=str(fuse))
    turns = iter([acting, *(f"<answer>{word}</answer>" for word in ("Yes", "No", "Yes", "Yes")), acting])

    async def policy(transcript):
        return next(turns)

    responses = await generate(executor, policy, 10, 5)
    assert [each["reward"] for each in responses if each["extra_logs"]["tool_fault"]] == [0.75]
    with pytest.raises(TooManyFaults, match="the fuse blew"):
        await generate(executor, policy, 10, 1)
    records = list(RunFolder(tmp_path / "run").records())
    assert [record["step"] for record in records] == [1] * 2 + [2] * 5 + [3]
    assert len({record["group"] for record in records}) == 3


async def test_a_prompt_that_has_lost_its_schemas_is_refused(processor):
    params, engine = SimpleNamespace(max_tokens=100, logprobs=None), FakeEngine(None, processor)
    with pytest.raises(ConfigError, match=r"lacks the schema of adder\.add.* raise --data\.max_len"):
        await executor_for(TOOLS_YAML)().execute("Text alone?", "Yes", params, 800, processor, engine)


async def test_a_label_may_name_its_task_and_a_templated_prompt_is_refused(processor):
    executor, params = executor_for(TOOLS_YAML)(), SimpleNamespace(max_tokens=None, logprobs=None)
    engine = FakeEngine(in_turn("<answer>[[0, 0, 0.5, 1]]</answer>"), processor)
    label = json.dumps({"ground_truth": "[(0, 0), (1, 0), (1, 1), (0, 1)]", "task": "boxes"})
    response = await executor.execute("Where?", label, params, 8192, processor, engine, [photo(1)])
    assert response["reward"] == pytest.approx(0.5)
    with pytest.raises(ConfigError, match="apply_chat_template"):
        await executor.execute("<|im_start|>user\nWhere?<|im_end|>", label, params, 8192, processor, engine)


async def test_rollouts_in_cells_have_sessions_of_their_own(generate, processor, tmp_path):
    kind = executor_for(
        os.environ["TEST_CELLS_YAML"], task="tests.sessions.fakes:reached", out=tmp_path / "run"
    )
    label = json.dumps({"ground_truth": "13", "start": 10})
    responses = await generate(kind(), in_turn(*WALK_TURNS), 10, 3, label=label)
    assert [response["reward"] for response in responses] == [1.0] * 3
    assert [record["output"]["answer"] for record in RunFolder(tmp_path / "run").records()] == ["13"] * 3
    tokens = responses[0]["observation_tokens"]
    assert [processor.decode(tokens[start:end]) for start, end in responses[0]["action_ranges"]] == WALK_CELLS
