"""Run by test_trainers.py, in verl's environment."""

import asyncio
import contextlib
import gc
import os
import re
from types import SimpleNamespace

import pytest
import ray
import torch
import transfer_queue as tq
from verl.experimental.agent_loop import AgentLoopManager
from verl.tools.tool_registry import initialize_tools_from_config
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopWorkerTQ
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer, ReplayBufferAsync
from verl.utils import tensordict_utils as tu
from verl.utils.import_utils import load_class_from_fqn
from verl.utils.rollout_trace import rollout_trace_attr

from tests.integration.fake_tools import SUM_BYTES
from tests.integration.scripts import (
    DIALOGUE,
    Chain,
    call,
    crashing,
    in_turn,
    photo,
    save_processor,
    tokens_in_evaluation,
    write_tools,
)
from tests.integration.stored import Stored
from tests.integration.verl_bench import batch_for, config_for, rows_for, worker_for
from tests.runtime.fake_tools import wait_until
from toolshed.errors import ConfigError, ToolFault
from toolshed.integration._rollouts import TooManyFaults
from toolshed.integration._sharing import shared
from toolshed.integration._tools import connect
from toolshed.integration.verl import _stop_signal, compute_score, get_toolshed_tool_wrappers
from toolshed.records import RunFolder
from toolshed.tools_yaml import Place, read_tools_yaml
from toolshed.tracing.steps import summarize

STOCK = "actor_rollout_ref.rollout.agent.default_agent_loop=tool_agent"
REDS = [(f"<image>Is the red {red}?", photo(red), "Yes") for red in (10, 20, 30)]
in_both_loops = pytest.mark.parametrize("loop", [[], [STOCK]], ids=["toolshed_agent", "tool_agent"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save_processor(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture
def make_worker(toolkit, model, tmp_path):
    def make(policy, *overrides, kind=(), **settings):
        tools = write_tools(tmp_path / "tools.yaml", toolkit, **settings)
        config = config_for(model, tools, f"+toolshed.out={tmp_path}/run", *overrides)
        return worker_for(config, policy, *kind)

    return make


@pytest.fixture
def stored(toolkit):
    with Stored(connect(Place(toolkit.router_name)), alone=True) as stored:
        yield stored


def fuse(tmp_path, faults):
    (path := tmp_path / f"fuse-{faults}").write_text(str(faults))
    return path


def rewards(output):
    return output.batch["rm_scores"].sum(-1).tolist()


def tokens(output, row=0):
    return output.batch["input_ids"][row][output.batch["attention_mask"][row].bool()].tolist()


def images_match_their_tokens(worker, output, row=0):
    grids = output.non_tensor_batch["multi_modal_inputs"][row]["image_grid_thw"]
    assert tokens(output, row).count(worker.processor.image_token_id) == grids.prod(-1).sum() // 4
    return len(grids)


@in_both_loops
async def test_concurrent_trajectories_chain_three_tools_and_leave_nothing(
    make_worker, tmp_path, loop, stored
):
    held = []
    worker = make_worker(Chain(12, then=lambda: held.extend([stored.ray_bytes(), stored.segments()])), *loop)
    output = await worker.generate_sequences(batch_for(worker, tmp_path, REDS, 4, step=7))
    assert rewards(output) == [1.0] * 12
    values = [re.search(r"value is (\d+)", worker.tokenizer.decode(tokens(output, i)))[1] for i in range(12)]
    assert [int(value) % 1000 for value in values] == [10] * 4 + [20] * 4 + [30] * 4 and len(
        set(values)
    ) == 12
    assert held[0] >= 12 * SUM_BYTES and held[1] >= 3
    stored.wait_until_empty()
    if not loop:
        records = list(RunFolder(tmp_path / "run").records())
        assert {record["step"] for record in records} == {7} and len(records) == 12
        assert len({(record["group"], record["input"]["index"]) for record in records}) == 3


@in_both_loops
async def test_the_tools_may_be_over_http(toolkit, model, tmp_path, loop):
    with shared(toolkit, tmp_path) as path:
        worker = worker_for(config_for(model, path, *loop), Chain(3))
        assert rewards(await worker.generate_sequences(batch_for(worker, tmp_path, REDS, 1))) == [1.0] * 3
        remote = connect(read_tools_yaml(path).place)
        await asyncio.to_thread(wait_until, lambda: remote.describe()["open_episodes"] == 0)


async def test_validation_is_marked_and_a_row_may_narrow_the_functions(make_worker, tmp_path):
    worker = make_worker(in_turn(call("painter.red", image_index=0), "<answer>Yes</answer>"))
    batch = batch_for(worker, tmp_path, REDS[:1], 1)
    batch.meta_info["validate"] = True
    batch.non_tensor_batch["extra_info"][0]["tool_selection"] = ["adder.add"]
    text = worker.tokenizer.decode(tokens(await worker.generate_sequences(batch)))
    assert "Valid: adder.add." in text and "reader.read" not in text
    assert [row["split"] for row in summarize(RunFolder(tmp_path / "run"))["table"]] == ["validation"]


async def test_a_worker_that_does_not_tell_validation_from_training_is_refused(
    make_worker, tmp_path, monkeypatch
):
    worker = make_worker(in_turn("<answer>Yes</answer>"))
    monkeypatch.setattr("verl.experimental.agent_loop.agent_loop.rollout_trace_attr", rollout_trace_attr)
    with pytest.raises(ConfigError, match="for training or for validation"):
        await worker.generate_sequences(batch_for(worker, tmp_path, REDS[:1], 1))


async def test_nothing_stays_after_an_exception(make_worker, tmp_path, stored):
    worker = make_worker(crashing(Chain(6)))
    with pytest.raises(RuntimeError, match="the engine died") as kept:  # its traceback holds the frames
        await worker.generate_sequences(batch_for(worker, tmp_path, REDS, 2))
    run = RunFolder(tmp_path / "run")
    await asyncio.to_thread(wait_until, lambda: len(list(run.records())) == 6)
    await asyncio.to_thread(stored.wait_until_empty)
    assert kept.tb and {record["status"] for record in run.records()} == {"error"}


async def test_verls_own_loop_frees_what_an_exception_held_once_that_is_collected(
    make_worker, tmp_path, stored
):
    worker = make_worker(crashing(Chain(1)), STOCK)
    with pytest.raises(RuntimeError, match="the engine died") as kept:
        await worker.generate_sequences(batch_for(worker, tmp_path, REDS[:1], 1))
    assert kept.tb and stored.ray_bytes() >= SUM_BYTES and stored.segments()
    del kept
    await asyncio.sleep(0)  # the task still holds the exception that woke it
    gc.collect()
    await asyncio.to_thread(stored.wait_until_empty)


@in_both_loops
async def test_a_trajectory_goes_on_while_another_waits_for_a_tool(make_worker, tmp_path, loop):
    os.mkfifo(pipe := tmp_path / "pipe")  # the reader hangs on it until the other trajectory writes
    ends = []

    async def policy(transcript):
        if "Done." in transcript:
            return "<answer>Yes</answer>"
        if "Is the red 10?" in transcript:
            return call("reader.act", fuse=str(pipe))
        if "200x150" in transcript:
            os.write(ends[0], b"0")
            os.close(ends[0])
            return "<answer>Yes</answer>"
        while not ends:
            with contextlib.suppress(OSError):  # until the reader has it open
                ends.append(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
            await asyncio.sleep(0.01)
        return call("painter.size", image_index=0)

    worker = make_worker(policy, *loop)
    assert rewards(await worker.generate_sequences(batch_for(worker, tmp_path, REDS[:2], 1))) == [1.0, 1.0]


async def test_verls_own_loop_passes_images_in_and_out(make_worker, tmp_path):
    turns = call("painter.swatch", colour=[1, 2, 3]), call("painter.size", image_index=1), "Yes"
    worker = make_worker(in_turn(*turns), STOCK)
    output = await worker.generate_sequences(batch_for(worker, tmp_path, REDS[:1], 1))
    assert images_match_their_tokens(worker, output) == 2
    assert "56x56" in worker.tokenizer.decode(tokens(output))


async def test_a_prompt_that_has_lost_its_schemas_is_refused(make_worker, tmp_path):
    worker = make_worker(in_turn("<answer>Yes</answer>"), "data.max_prompt_length=700")
    batch = batch_for(worker, tmp_path, REDS[:1], 1)
    batch.non_tensor_batch["raw_prompt"][0] = [{"role": "user", "content": "Text alone, which verl cuts?"}]
    with pytest.raises(
        ConfigError, match=r"lacks the schema of adder\.add.* 700 tokens, raise data\.max_prompt"
    ):
        await worker.generate_sequences(batch)


async def test_a_rollout_has_the_tokens_of_evaluation_and_a_loss_on_its_own_only(
    make_worker, toolkit, tmp_path
):
    worker = make_worker(in_turn(*DIALOGUE))
    output = await worker.generate_sequences(batch_for(worker, tmp_path, REDS[:1], 1))
    assert tokens(output) == await tokens_in_evaluation(worker.processor, toolkit, DIALOGUE, *REDS[0][:2])
    text = worker.tokenizer.decode(tokens(output))
    assert text.count('{"name": "adder.add", "description"') == 1 and '"items": {"type": "integer"}' in text
    assert all(said in text for said in ("value is 11", "200x150", "56x56", "not valid JSON", "Did you mean"))
    own = output.batch["responses"][0][output.batch["response_mask"][0].bool()]
    assert worker.tokenizer.decode(own) == "".join(f"{turn}<|im_end|>" for turn in DIALOGUE)
    assert images_match_their_tokens(worker, output) == 2 and rewards(output) == [1.0]


async def test_images_and_their_tokens_stay_together(make_worker, tmp_path):
    small, large = (call("painter.swatch", colour=[1, 2, 3], side=side) for side in (56, 1400))
    worker = make_worker(in_turn(f"{small} <|image_pad|>", 2 * large, "<answer>Yes</answer>"))
    output = await worker.generate_sequences(batch_for(worker, tmp_path, REDS[:1], 1))
    assert images_match_their_tokens(worker, output) == 2 and rewards(output) == [0.0]
    worker.llm_client.policy = in_turn(small, "." * 2048 + small + "<answer>Yes</answer>")
    output = await worker.generate_sequences(batch_for(worker, tmp_path, REDS[:1], 1))
    assert images_match_their_tokens(worker, output) == 2 and rewards(output) == [0.0]
    reasons = [record["stop_reason"] for record in RunFolder(tmp_path / "run").records()]
    assert reasons == ["context_full", "max_tokens"]


async def test_a_fault_is_played_again(make_worker, tmp_path):
    worker = make_worker(Chain(2, {10: [fuse(tmp_path, 1)]}))
    output = await worker.generate_sequences(batch_for(worker, tmp_path, REDS[:1], 2))
    assert rewards(output) == [1.0, 1.0] and output.batch["response_mask"].sum(-1).all()
    assert sorted(record["attempts"] for record in RunFolder(tmp_path / "run").records()) == [1, 2]


async def test_a_lasting_fault_has_no_loss_and_no_advantage(make_worker, tmp_path):
    answers = iter(["Yes", "Yes", "No", "Yes"])
    turns = iter(
        [call("reader.act", fuse=str(fuse(tmp_path, 9))), *(f"<answer>{a}</answer>" for a in answers)]
    )

    async def policy(transcript):
        return next(turns)

    worker = make_worker(policy)
    output = await worker.generate_sequences(batch_for(worker, tmp_path, REDS[:1], 5))
    (faulted,) = output.non_tensor_batch["fault"].nonzero()[0]
    assert rewards(output)[faulted] == 0.75 and not output.batch["response_mask"][faulted].any()
    unmasked = torch.ones_like(output.batch["response_mask"])
    advantages, _ = compute_grpo_outcome_advantage(output.batch["rm_scores"], unmasked, [0] * 5)
    assert not advantages[faulted].any() and advantages.any(-1).sum() == 4
    assert (tmp_path / "fuse-9").read_text() == "8", "a call with side effects was repeated"


async def test_verls_own_loop_never_shows_or_scores_a_fault(make_worker, tmp_path):
    worker = make_worker(in_turn(call("reader.act", fuse=str(fuse(tmp_path, 9)))), STOCK)
    with pytest.raises(ToolFault, match="the fuse blew"):
        await worker.generate_sequences(batch_for(worker, tmp_path, REDS[:1], 1))


async def test_verls_own_loop_never_shows_or_scores_another_failure(make_worker, tmp_path, monkeypatch):
    async def refuse(*_):
        raise ConfigError("refused the token")

    monkeypatch.setattr("toolshed.integration._tools.SingleCalls.call", refuse)
    worker = make_worker(in_turn(call("painter.red", image_index=0), "<answer>Yes</answer>"), STOCK)
    with pytest.raises(ToolFault, match="refused the token"):
        await worker.generate_sequences(batch_for(worker, tmp_path, REDS[:1], 1))


async def test_a_fault_is_no_validation_score(make_worker, tmp_path):
    worker = make_worker(in_turn(call("reader.act", fuse=str(fuse(tmp_path, 9)))))
    batch = batch_for(worker, tmp_path, REDS[:1], 1)
    batch.meta_info["validate"] = True
    with pytest.raises(ToolFault, match="the fuse blew"):
        await worker.generate_sequences(batch)


async def test_a_file_of_the_original_works_alone_and_in_the_loop(toolkit, model, tmp_path):
    (path := tmp_path / "tools.yaml").write_text(f"""
tools:
- class_name: toolshed.integration.verl.ToolshedMethodTool
  config:
    {{type: native, router_name: {toolkit.router_name}, namespace: toolshed, function_name: painter.red}}
  tool_schema: {{type: function, function: {{name: painter.red, description: Red.}}}}
- class_name: toolshed.integration.verl.ToolshedCodeTool
  config: {{type: native, router_name: {toolkit.router_name}, timeout: 30}}
  tool_schema: {{type: function, function: {{name: execute_python, description: Code.}}}}
""")
    red, code = initialize_tools_from_config(path)
    data = SimpleNamespace(image_data=[photo(42)])
    first, _ = await red.create()
    _, reward, metrics = await red.execute(first, {"image_index": 0}, agent_data=data)
    assert (reward, metrics["toolshed_calls"], metrics["variables"][0]["name"]) == (0.1, 1, "layer")
    response, reward, metrics = await red.execute(first, {"image_index": 5}, agent_data=data)
    assert response.text.startswith("Error: There is no image 5") and reward == 0 and metrics["error"]
    assert await red.calc_reward(first) == 0.1
    await red.release(first)
    second, _ = await code.create()
    response, *_ = await code.execute(second, {"code": "result = int(layer[0, 0]) + 1"}, agent_data=data)
    assert "43" in response.text
    await code.release(second)

    turns = call("painter.red", image_index=0), call("execute_python", code="int(layer[0, 0]) * 111"), "Yes"
    worker = worker_for(config_for(model, path), in_turn(*turns))
    output = await worker.generate_sequences(batch_for(worker, tmp_path, REDS[:1], 1))
    assert "1110" in worker.tokenizer.decode(tokens(output))


async def test_each_function_of_a_running_toolkit_gets_a_wrapper(toolkit):
    wrappers = {tool.name: tool for tool in get_toolshed_tool_wrappers(toolkit.router_name)}
    assert wrappers.keys() == {schema["function"]["name"] for schema in toolkit.export_openai_schemas()}
    red = wrappers["painter.red"]
    assert "image_index" in red.tool_schema.function.parameters.properties
    instance, _ = await red.create()
    data = SimpleNamespace(image_data=[photo(42)])
    response, reward, _ = await red.execute(instance, {"image_index": 0}, agent_data=data)
    await red.release(instance)
    assert (response.text, reward) == ("Stored $layer.", 0.1)


def test_the_reward_function_gives_the_same_columns_for_every_task():
    right = compute_score("BLINK", "<tool_response><answer>A</answer></tool_response><answer>B</answer>", "B")
    near = compute_score(
        "RoboSpatial", "<answer>[(0.5, 0.5)]</answer>", "[(0.1, 0.1), (0.2, 0.1), (0.1, 0.2)]"
    )
    assert right["score"] == 1 and 0 < near["score"] < 1 and near["acc"] == 0 and right.keys() == near.keys()


@pytest.fixture
def queue(ray_cluster):
    """The V1 trainers' store of rollouts."""
    config = config_for("model", "tools", "transfer_queue.backend.SimpleStorage.num_data_storage_units=1")
    tq.init(config.transfer_queue)
    yield
    tq.close()
    with contextlib.suppress(ValueError):
        ray.kill(ray.get_actor(_stop_signal._name()))
    _stop_signal._held.clear()


def prompts_for(worker, folder, step, **columns):
    """A batch that is announced in the queue, as the V1 trainers do."""
    batch = tu.get_tensordict(rows_for(worker, folder, REDS) | columns)
    tu.assign_non_tensor_data(batch, "global_steps", step)
    tags = [{"is_prompt": True, "status": "pending", "global_steps": step} for _ in REDS]
    tq.kv_batch_put(keys=list(batch["uid"]), partition_id="train", tags=tags)
    return batch


def manager_for(config):
    kind = load_class_from_fqn(config.actor_rollout_ref.rollout.agent.agent_loop_manager_class)
    return kind.create(config=config, llm_client=None, teacher_client=None, reward_loop_worker_handles=None)


async def test_the_v1_trainer_leaves_a_fault_out_and_stops_after_too_many(
    make_worker, queue, tmp_path, caplog
):
    settings = {"retries": 0, "max_fault_rate": 0.01, "kind": [AgentLoopWorkerTQ.__ray_actor_class__]}
    worker = make_worker(Chain(6, {20: [fuse(tmp_path, 1)]}), "actor_rollout_ref.rollout.n=2", **settings)
    buffer = ReplayBuffer("sync", worker.config.trainer.v1.sync, None, "drop", {}, poll_interval=0.1)

    async def step(number):
        await worker.generate_sequences(await asyncio.to_thread(prompts_for, worker, tmp_path, number))
        await asyncio.gather(*worker.background_tasks)
        return (await asyncio.to_thread(buffer.sample, number, "train", len(REDS)))[0]

    sampled = await step(1)
    scores = await tq.async_kv_batch_get(sampled.keys, "train", ["rm_scores"])
    assert [float(row.sum()) for row in scores["rm_scores"].unbind()] == [1.0] * 4  # nor its sibling

    worker.llm_client.policy = Chain(6, {20: [fuse(tmp_path, 1)]})
    await step(2)
    assert "2 of the last" in _stop_signal.received()
    (tmp_path / "tools.yaml").rename(other := tmp_path / "other.yaml")  # as another worker, with no faults
    worker.config.actor_rollout_ref.rollout.multi_turn.tool_config_path = str(other)
    with pytest.raises(RuntimeError, match="no materializable trajectories"):
        await step(3)
    assert any(entry.exc_info and entry.exc_info[0] is TooManyFaults for entry in caplog.records)


def test_an_asynchronous_trainer_stops_when_too_many_rows_are_unusable(make_worker, queue, tmp_path):
    local = make_worker(None, "actor_rollout_ref.rollout.agent.num_workers=1", max_fault_rate=0.04)
    manager = manager_for(local.config)

    def refill(count):
        manager.generate_sequences(prompts_for(local, tmp_path, 1, depth=[{"camera": {"fx": 1}}] * len(REDS)))

    buffer = ReplayBufferAsync("colocate_async", {}, None, "drop", {}, poll_interval=0.1, refill_fn=refill)
    try:
        refill(len(REDS))
        with pytest.raises(TooManyFaults, match=r"The last fault: Row \d is unusable"):
            buffer.sample(1, "train", len(REDS))
    finally:
        ray.kill(manager.agent_loop_workers[0])


def test_the_older_trainer_keeps_verls_manager(ray_cluster):
    older = "trainer.use_v1=false", "actor_rollout_ref.rollout.agent.num_workers=0"
    assert type(manager_for(config_for("model", "tools", *older))) is AgentLoopManager
