"""The cases of test_agreement.py, and their way through verl and OpenRLHF.

Those two have environments of their own: `python -m tests.integration.agreement TRAINER TOOLS_YAML FOLDER`
leaves what it saw in `FOLDER/seen.json`.
"""

import asyncio
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from tests.integration.scripts import call, photo, save_processor
from toolshed.records import RunFolder

END = "<|im_end|>"
ROOM = 700  # tokens, of which a byte is one
SETTINGS = {
    "tools_prompt": "You may call these:\n<tools>\n{tools}\n</tools>",
    "limits": {"max_image_pixels": 10_000, "max_total_pixels": 25_000},
}
SWATCH = call("painter.swatch", colour=[0, 9, 0], side=400)
THOUGHT = "<think>Perhaps <answer>B</answer>? No.</think><answer>A</answer>"


class Case(NamedTuple):
    turns: list[str]
    stop: str
    reward: float
    trained: str | None  # the text that gets a loss; None where the trainer's own limit decides


#: The truth is always A, and the question's image is always over `max_image_pixels`.
CASES = {
    "right first": Case(
        ["<answer>A</answer> No, wait. <answer>B</answer>"], "answered", 1, "<answer>A</answer>"
    ),
    "wrong first": Case(
        ["<answer>B</answer> No, wait. <answer>A</answer>"], "answered", 0, "<answer>B</answer>"
    ),
    "thinks of answering": Case([THOUGHT], "answered", 1, THOUGHT + END),
    "calls after answering": Case([f"<answer>A</answer>{SWATCH}"], "answered", 1, "<answer>A</answer>"),
    "answers after calling": Case(
        [f"{SWATCH}<answer>B</answer> Or not.", "<answer>A</answer>"],
        "answered",
        1,
        f"{SWATCH}<answer>B</answer><answer>A</answer>{END}",
    ),
    "cut off": Case([f"{SWATCH} It is A{'.' * ROOM}"], "max_tokens", 0, None),
    "cut off after answering": Case([f"<answer>A</answer>{'.' * ROOM}"], "answered", 1, "<answer>A</answer>"),
    "too many images": Case([2 * SWATCH], "max_total_pixels", 0, 2 * SWATCH + END),
}
#: This question has three images, which are over `max_total_pixels` together.
OVERSIZED = 3 * "<image>" + "Which?"


def question(name):
    return f"<image>Which, in the case '{name}'?"


def case_of(text):
    return re.search(r"in the case '(.*?)'", text)[1]


class Model:
    """Writes the cases' turns, and notes each prompt that it gets, as its decoded tokens."""

    def __init__(self):
        self.prompts = {name: [] for name in CASES}

    def __call__(self, prompt):
        if prompt not in (seen := self.prompts[case_of(prompt)]):
            seen.append(prompt)
        return [*CASES[case_of(prompt)].turns, ""][prompt.count("<|im_start|>assistant") - 1]


def stops_in(folder):
    ended = (record for record in RunFolder(folder).records() if record["status"] == "ok")
    return {case_of(record["input"]["question"]): record["stop_reason"] for record in ended}


async def refusal(work):
    try:
        await work
    except Exception as error:
        return f"{type(error).__name__}: {error}"


async def through_verl(tools_yaml, folder, model):
    from tests.integration.verl_bench import batch_for, config_for, worker_for

    async def policy(prompt):
        return model(prompt)

    own = f"+toolshed.out={folder}/run", f"data.max_response_length={ROOM}"
    save_processor(folder / "model")
    worker = worker_for(config_for(folder / "model", tools_yaml, *own), policy)
    rows = [(question(name), photo(10), "A") for name in CASES]
    batch = (await worker.generate_sequences(batch_for(worker, folder, rows, 1))).batch
    trained = [ids[mask.bool()] for ids, mask in zip(batch["responses"], batch["response_mask"], strict=True)]
    oversized = batch_for(worker, folder, rows[:1], 1)
    (asked,) = oversized.non_tensor_batch["raw_prompt"][0]
    asked["content"] = 3 * asked["content"][:1] + asked["content"][1:]
    refused = await refusal(worker.generate_sequences(oversized))
    return batch["rm_scores"].sum(-1).tolist(), list(map(worker.tokenizer.decode, trained)), refused


async def through_openrlhf(tools_yaml, folder, model):
    from toolshed.integration.openrlhf import executor_for

    processor, executor = save_processor(folder / "model"), executor_for(tools_yaml, out=folder / "run")()

    async def generate(prompt_ids, *_, **__):
        whole = processor.tokenizer.encode((text := model(processor.decode(prompt_ids))) + END)
        ids, reason = whole[:ROOM], "stop" if len(whole) <= ROOM else "length"
        logprobs = [{token: SimpleNamespace(logprob=-0.5)} for token in ids]
        output = SimpleNamespace(token_ids=ids, text=text, finish_reason=reason, logprobs=logprobs)
        return SimpleNamespace(outputs=[output])

    def execute(text):
        images, engine = [photo(10)] * text.count("<image>"), SimpleNamespace(generate=generate)
        params = SimpleNamespace(max_tokens=None, logprobs=1)
        return executor.execute(text, "A", params, 8192, processor, engine, images)

    responses = [await execute(question(name)) for name in CASES]
    assert all(len(one["rollout_log_probs"]) == len(one["observation_tokens"]) for one in responses)
    trained = [
        "".join(processor.decode(one["observation_tokens"][start:end]) for start, end in one["action_ranges"])
        for one in responses
    ]
    return [one["reward"] for one in responses], trained, await refusal(execute(OVERSIZED))


if __name__ == "__main__":
    trainer, tools_yaml, folder, model = *sys.argv[1:3], Path(sys.argv[3]), Model()
    through = {"verl": through_verl, "openrlhf": through_openrlhf}[trainer]
    rewards, trained, refused = asyncio.run(through(tools_yaml, folder, model))
    seen = {"prompts": model.prompts, "stops": stops_in(folder / "run"), "refusal": refused}
    seen |= {
        "rewards": dict(zip(CASES, rewards, strict=True)),
        "trained": dict(zip(CASES, trained, strict=True)),
    }
    (folder / "seen.json").write_text(json.dumps(seen))
