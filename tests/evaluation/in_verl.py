"""Run by test_own_scorers.py, in verl's environment, on the table that `toolshed make-rl-data` wrote."""

import os

import numpy as np
import pytest
from verl import DataProto
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn

from tests.evaluation.own_scorers import ROWS, answer_to
from tests.integration.conftest import toolkit  # noqa: F401
from tests.integration.scripts import call, save_processor, write_tools
from tests.integration.verl_bench import as_sent, config_for, worker_for
from toolshed.errors import InputError
from toolshed.grading import InvalidScore
from toolshed.records import RunFolder

OWN = "tests.evaluation.own_scorers"
REWARDS = [reward for *_, reward in ROWS]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save_processor(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture
def step(toolkit, model, tmp_path):  # noqa: F811
    """One rollout of each row, with one tool call. Gives verl's rewards and the records, in order."""

    async def policy(transcript):
        return answer_to(transcript) if "32x24" in transcript else call("painter.size", image_index=0)

    async def run(scorer, *overrides):
        scorers = {"order": f"{OWN}:{scorer}"} if scorer else {}
        tools = write_tools(tmp_path / "tools.yaml", toolkit, scorers=scorers, out=str(tmp_path / "run"))
        worker = worker_for(config_for(model, tools, *overrides), policy)
        table = RLHFDataset(
            os.environ["TEST_RL_TABLE"], worker.tokenizer, worker.config.data, worker.processor
        )
        rows = sorted((table[index] for index in range(len(table))), key=lambda row: row["extra_info"]["id"])
        batch = as_sent(collate_fn(rows)) | {
            "uid": np.array([f"{tmp_path}{n}" for n in range(len(rows))], object)
        }
        output = await worker.generate_sequences(
            DataProto.from_single_dict(batch, meta_info={"global_steps": 1})
        )
        run = RunFolder(tmp_path / "run")
        records = sorted(
            run.records() if run.exists() else (), key=lambda record: record["input"]["question"]
        )
        return output.batch["rm_scores"].sum(-1).tolist(), records

    return run


async def test_the_rewards_are_those_of_evaluation(step):
    rewards, records = await step("ordering")
    assert rewards == [record["scores"]["reward"] for record in records] == REWARDS
    assert [record["scores"]["calls"] for record in records] == [1] * len(ROWS)


async def test_verls_own_loop_gives_them_too(step, tmp_path):
    stock = "actor_rollout_ref.rollout.agent.default_agent_loop=tool_agent"
    named = f"+reward.custom_reward_function.reward_kwargs.tools_config={tmp_path}/tools.yaml"
    assert (await step("ordering", stock))[0] == (await step("ordering", stock, named))[0] == REWARDS
    assert (await step("ordering", stock, f"+toolshed.task={OWN}:short"))[0] == [0, 0, 0, 1]


async def test_a_trainers_own_reward_function_keeps_the_records_scores(step, tmp_path):
    (path := tmp_path / "reward.py").write_text("def compute_score(**_):\n    return 7.0\n")
    rewards, records = await step("ordering", f"reward.custom_reward_function.path={path}")
    assert rewards == [7] * len(ROWS) and [record["scores"]["reward"] for record in records] == REWARDS


async def test_a_table_for_a_scorer_that_is_not_set_is_refused(step):
    with pytest.raises(InputError, match=r"scorers\.order"):
        await step(None)


async def test_a_scorers_exception_is_a_fault(step):
    _, records = await step("broken", "+toolshed.retries=0")
    assert [(record["status"], "scores" in record) for record in records] == [("fault", False)] * len(ROWS)


async def test_a_reward_above_1_stops_the_run(step):
    """This stays last: it stops every worker of the cluster."""
    with pytest.raises(InvalidScore):
        await step("generous")
