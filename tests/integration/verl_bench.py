"""verl's own config, dataset, rollout worker and reward worker in one process. Only the engine is a fake."""

import io
import pickle
import uuid
from types import SimpleNamespace

import numpy as np
import pandas
from hydra import compose, initialize_config_module
from verl import DataProto
from verl.experimental.agent_loop import AgentLoopWorker
from verl.experimental.reward_loop.reward_loop import RewardLoopWorker
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn
from verl.workers.rollout.replica import TokenOutput

from toolshed.tools_yaml import verl_overrides


class FakeEngine:
    """Turns a policy's text into tokens, and checks that each image token has its pixels, as vLLM does."""

    def __init__(self, policy):
        self.policy, self.processor = policy, None

    async def generate(self, prompt_ids, image_data, **_):
        tokenizer = self.processor.tokenizer
        transcript = tokenizer.decode(prompt_ids)
        assert transcript.count("<|vision_start|><|image_pad|>") == len(image_data or ())
        ids = tokenizer.encode(await self.policy(transcript) + tokenizer.eos_token)
        return TokenOutput(token_ids=ids, log_probs=[-0.5] * len(ids))


def config_for(model, tools, *overrides):
    own = [f"actor_rollout_ref.model.path={model}", "actor_rollout_ref.rollout.name=vllm"]
    own += [
        "data.max_prompt_length=6144",
        "data.max_response_length=2048",
        "data.filter_overlong_prompts=false",
    ]
    with initialize_config_module("verl.trainer.config", version_base=None):
        return compose("ppo_trainer", [*own, *verl_overrides(tools), *overrides])


def as_sent(value):
    """A copy, as an actor gets. verl needs one: it changes a reward's input, and loads images in threads."""
    return pickle.loads(pickle.dumps(value))


def worker_for(config, policy, kind=AgentLoopWorker):
    score = RewardLoopWorker(config).compute_score
    rewards = SimpleNamespace(compute_score=SimpleNamespace(remote=lambda data: score(as_sent(data))))
    worker = kind(config, FakeEngine(policy), None, [rewards])
    worker.llm_client.processor = worker.processor
    return worker


def rows_for(worker, folder, questions):
    """(question, image, truth) triples, with any `extra_info` after them, through verl's dataset."""
    rows = []
    for index, (question, image, truth, *extra) in enumerate(questions):
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        row = {"prompt": [{"role": "user", "content": question}], "images": [{"bytes": file.getvalue()}]}
        row |= {
            "data_source": "tests",
            "reward_model": {"ground_truth": truth},
            "extra_info": {"index": index} | dict(*extra),
        }
        rows.append(row)
    pandas.DataFrame(rows).to_parquet(path := folder / f"{uuid.uuid4().hex}.parquet")
    dataset = RLHFDataset(str(path), worker.tokenizer, worker.config.data, worker.processor)
    batch = as_sent(collate_fn([dataset[index] for index in range(len(rows))]))
    return batch | {"uid": np.array([str(uuid.uuid4()) for _ in rows], object)}


def batch_for(worker, folder, questions, repeats, step=1):
    batch = DataProto.from_single_dict(rows_for(worker, folder, questions), meta_info={"global_steps": step})
    return batch.repeat(repeats, interleave=True)
