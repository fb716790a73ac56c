"""TRL's real trainers on a tiny Qwen2.5-VL with live tools. Where a test needs certain calls, only
`generate` is scripted."""

import json
from importlib import resources

import pytest
from PIL import Image

from tests.integration.fake_tools import TOOLS
from tests.integration.scripts import call
from tests.sessions import fakes as with_state
from toolshed.agent import Checkpoint, Limits, Message, create_provider, hermes, run_episode
from toolshed.datasets.sharegpt import read_sharegpt, write_sharegpt
from toolshed.errors import ConfigError, InputError
from toolshed.formats import build_training_example
from toolshed.integration._rollouts import TooManyFaults
from toolshed.integration.trl import Environment, train_grpo, train_sft
from toolshed.integration.trl._sft import IGNORED, Collator
from toolshed.pipelines.dirl.tiny.model import save_random_model
from toolshed.pipelines.dirl.tiny.task import png
from toolshed.records import RunFolder

pytestmark = pytest.mark.slow

SYSTEM = "Be brief."
STEP = {"max_steps": 1, "per_device_train_batch_size": 4, "num_generations": 2, "max_completion_length": 1500}


RED = call("painter.red", image_index=0)
ADD = call("adder.add", layer="$layer", amount=1)


@pytest.fixture(scope="module")
def toolkit(start_tools):
    return start_tools(TOOLS)


@pytest.fixture(scope="module")
def model(tmp_path_factory, toolkit):
    folder = tmp_path_factory.mktemp("model")
    save_random_model(folder, [hermes.render_system(SYSTEM, toolkit.episode().schemas())], 0, 32, 1)
    return folder


@pytest.fixture(scope="module")
def questions(tmp_path_factory):
    """Image 0 is 10 red and its answer A. Image 1 is 20 red and its answer B."""
    folder = tmp_path_factory.mktemp("questions")
    with (folder / "q.jsonl").open("w") as file:
        for red, answer in ((10, "A"), (20, "B")):
            Image.new("RGB", (40, 40), (red, 0, 0)).save(folder / f"{red}.png")
            row = {"system": SYSTEM, "question": "Which?", "image": f"{red}.png", "answer": answer}
            print(json.dumps(row), file=file)
    return folder / "q.jsonl"


@pytest.fixture
def script(monkeypatch, model):
    """Sets what the model writes, as a function of the text so far. Returns the token lists that it saw."""
    import torch
    import transformers

    tokenizer = transformers.AutoProcessor.from_pretrained(model).tokenizer

    def install(write):
        seen = []

        def generate(self, input_ids, attention_mask, **_):
            written = []
            for ids, mask in zip(input_ids, attention_mask, strict=True):
                seen.append(ids[mask.bool()].tolist())
                text = tokenizer.decode(seen[-1])
                turn = write(text.count("<|im_start|>assistant") - 1, text)
                written.append(torch.tensor(tokenizer.encode(turn + "<|im_end|>")))
            padded = torch.nn.utils.rnn.pad_sequence(written, True, tokenizer.pad_token_id)
            return torch.cat([input_ids, padded], dim=1)

        monkeypatch.setattr(transformers.Qwen2_5_VLForConditionalGeneration, "generate", generate)
        return seen

    return install


@pytest.fixture
def grpo(model, questions, toolkit, tmp_path):
    """Trains, and returns the rollouts' records and the steps' metrics."""

    def run(settings=(), **options):
        given = {"model": str(model), "data": questions, "toolkit": toolkit} | options
        train_grpo(out=tmp_path, settings=STEP | dict(settings), **given)
        return list(RunFolder(tmp_path / "rollouts").records()), curves(tmp_path)

    return run


def curves(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def weights(folder):
    from safetensors.torch import load_file

    return load_file(folder / "model.safetensors")


def chain(fuse=""):
    def write(turn, text):
        read = call("reader.read", layer="$sum", fuse=str(fuse))
        return [f"{RED}\n{ADD}", read, f"<answer>{'A' if 'is 11.' in text else 'B'}</answer>"][turn]

    return write


def test_rollouts_chain_three_tools_and_keep_their_own_variables(grpo, script):
    script(chain())
    records, steps = grpo({"max_steps": 2}, scoring={"task": f"{__name__}:red_first"})
    assert [step["reward"] for step in steps] == [0.25, 0.25]
    assert sorted((r["step"], r["group"], r["calls"][-1]["text"]) for r in records) == [
        (step, group, f"The value is {value}.")
        for step in (1, 2)
        for group, value in (("q/00000", 11), ("q/00001", 21))
        for _ in range(2)
    ]


def test_rollouts_in_cells_have_sessions_of_their_own(
    grpo, script, start_tools_once, model, tmp_path, monkeypatch
):
    import transformers
    import trl

    toolkit, masks = start_tools_once(with_state.TOOLS), []
    compute_loss = trl.GRPOTrainer.compute_loss

    def noting(self, model, inputs, *args, **kwargs):
        masks.extend(
            zip(inputs["completion_ids"], inputs["completion_mask"] * inputs["tool_mask"], strict=True)
        )
        return compute_loss(self, model, inputs, *args, **kwargs)

    monkeypatch.setattr(trl.GRPOTrainer, "compute_loss", noting)
    script(lambda turn, _: [*with_state.WALK_TURNS, "Said after the end."][turn])
    options = {"scoring": {"task": "tests.sessions.fakes:reached"}, "rollouts": {"interface": "code"}}
    records, steps = grpo(toolkit=toolkit, data=with_state.write_walks(tmp_path, 2), **options)
    assert sorted(record["output"]["answer"] for record in records) == ["13", "13", "23", "23"]
    assert steps[0]["reward"] == 1 and Checkpoint.read(tmp_path / "model").interface == "code"
    tokenizer = transformers.AutoProcessor.from_pretrained(model).tokenizer
    assert {tokenizer.decode(ids[mask.bool()]) for ids, mask in masks} == {"".join(with_state.WALK_CELLS)}


@pytest.mark.parametrize("template", ["qwen2_5_vl", "qwen3_vl"])
async def test_sft_rollout_and_eval_show_the_same_tokens(template, model, toolkit, grpo, script, tmp_path):
    import transformers

    turns = [
        f"<think>Look.</think>\n{RED}\n{call('painter.swatch', colour=[0, 0, 255])}",
        f"{call('no.such')}\n<tool_call>\n{{broken\n</tool_call>",
        "<answer>A</answer>",
    ]
    options = {"chat_template": (resources.files("trl") / f"chat_templates/{template}.jinja").read_text()}
    processor = transformers.AutoProcessor.from_pretrained(model, **options)
    policy = create_provider("local", model=str(model), processor_options=options)
    image = Image.new("RGB", (40, 40), (10, 0, 0))

    async def evaluate():
        seen = script(lambda turn, _: turns[turn])
        async with toolkit.episode(images=[image]) as episode:
            prompt = [Message("system", SYSTEM), Message("user", "Which?", [image])]
            trajectory = await run_episode(policy, episode, prompt, Limits())
            return seen, trajectory, hermes.render_system(SYSTEM, episode.schemas())

    in_eval, trajectory, system = await evaluate()
    assert [reply.outcome for reply in trajectory.replies] == ["ok", "ok", "bad_call", "bad_call"]
    shown = processor.decode(in_eval[-1])
    assert shown.count('"name": "adder.add"') == 1
    assert shown.count("<|vision_start|>") == 2

    in_rollout = script(lambda turn, _: turns[turn])
    grpo(processor_options=options)
    assert {tuple(ids) for ids in in_rollout} == {tuple(ids) for ids in in_eval}

    turns[1] = call("no.such")  # a trace with broken JSON never reaches SFT
    in_eval, trajectory, system = await evaluate()
    images = [png(image) for message in trajectory.messages for image in message.images]
    example = build_training_example(trajectory.messages, save_image=str) | {
        "system": system,
        "images": images,
    }
    batch = Collator(processor, read_sharegpt(write_sharegpt([example], tmp_path)), None)([{"number": 0}])
    assert batch["input_ids"][0, : len(in_eval[-1])].tolist() == in_eval[-1]
    labels = batch["labels"][0]
    assert processor.decode(labels[labels != IGNORED]) == "".join(f"{turn}<|im_end|>" for turn in turns)


def calls_made(sample):
    return len(sample.calls) / 4


def test_a_users_scorer_gives_the_reward_and_the_model_keeps_its_prompt(grpo, script, tmp_path):
    script(chain())
    _, (step,) = grpo(scoring={"task": "tests.integration.test_trl:calls_made"}, limits={"max_turns": 5})
    assert step["reward"] == 0.75
    trained = Checkpoint.read(tmp_path / "model")
    assert (trained.system_prompt, trained.limits.max_turns) == (SYSTEM, 5)


def test_a_passing_fault_is_retried_with_the_earlier_variables(grpo, script, tmp_path):
    (fuse := tmp_path / "fuse").write_text("1")
    seen = script(chain(fuse))
    records, (step,) = grpo()
    assert (step["reward"], step["faults"], fuse.read_text()) == (1, 0, "0")
    assert max(record["attempts"] for record in records) == 2
    assert len(seen) == 12


def test_a_lasting_fault_is_neither_shown_nor_a_low_reward(grpo, script, model, tmp_path):
    import transformers

    (fuse := tmp_path / "fuse").write_text("99")
    first = iter([call("reader.act", fuse=str(fuse))])
    right = chain()
    seen = script(lambda turn, text: next(first, None) or right(turn, text))
    records, (step,) = grpo()
    assert sorted(record["status"] for record in records) == ["fault", "ok", "ok", "ok"]
    assert fuse.read_text() == "98"  # what has acted never runs again
    assert (step["reward"], step["faults"], step["grad_norm"]) == (1, 0.25, 0)
    tokenizer = transformers.AutoProcessor.from_pretrained(model).tokenizer
    assert not any("blew" in tokenizer.decode(ids) for ids in seen)


def test_too_many_faults_stop_the_run(grpo, script, tmp_path):
    (fuse := tmp_path / "fuse").write_text("99")
    script(chain(fuse))
    with pytest.raises(TooManyFaults, match="fuse blew"):
        grpo(rollouts={"retries": 0, "max_fault_rate": 0.01})
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("settings", "limits", "reason", "calls"),
    [
        ({}, {"max_turns": 2}, "max_turns", 1),
        ({"max_tool_calling_iterations": 3}, {"max_turns": 2}, "max_turns", 1),
        ({"max_completion_length": 100}, {}, "context_full", 1),
    ],
)
def test_a_model_that_never_answers_meets_the_limits(grpo, script, settings, limits, reason, calls):
    script(lambda *_: RED)
    records, (step,) = grpo(settings, limits=limits)
    assert step["reward"] == 0
    ran = {(r["stop_reason"], sum(each["outcome"] == "ok" for each in r["calls"])) for r in records}
    assert ran == {(reason, calls)}


def test_a_trainer_of_ones_own_takes_the_environment(model, questions, toolkit, script, tmp_path):
    import transformers
    import trl

    script(chain())
    processor = transformers.AutoProcessor.from_pretrained(model)
    template = processor.chat_template
    with Environment(toolkit, processor, questions) as environment:
        config = trl.GRPOConfig(tmp_path, use_cpu=True, bf16=False, logging_steps=1, **STEP)
        trainer = trl.GRPOTrainer(str(model), args=config, **environment.arguments)
        trainer.train()
    assert trainer.state.log_history[0]["reward"] == 1
    assert processor.chat_template == template
    policy = create_provider("local", model=str(tmp_path / "checkpoint-1"))
    assert policy._load().processor.chat_template.endswith(template)


@pytest.fixture(scope="module")
def dialogues(tmp_path_factory):
    def example(letter):
        said = [
            "<image>Which?",
            RED,
            "<tool_response>\n<image>\n</tool_response>",
            f"<answer>{letter}</answer>",
        ]
        turns = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(said)]
        images = [png(Image.new("RGB", (40, 40), colour)) for colour in ("red", "blue")]
        return {"system": SYSTEM, "conversations": turns, "images": images}

    return write_sharegpt(map(example, "ABCD"), tmp_path_factory.mktemp("dialogues"))


@pytest.mark.parametrize("kind", ["sft", "grpo"])
def test_an_interrupted_run_ends_with_the_weights_of_a_whole_one(
    kind, model, dialogues, questions, toolkit, script, tmp_path, monkeypatch
):
    import random

    import torch
    import transformers

    script(lambda *_: f"<answer>{random.choice('AB')}</answer>")
    settings = {"max_steps": 4, "save_steps": 1, "learning_rate": 1e-2, "per_device_train_batch_size": 4}

    def run(out):
        if kind == "sft":
            return train_sft(model=str(model), data=dialogues, out=out, settings=settings)
        in_order = STEP | settings | {"shuffle_dataset": False}  # TRL does not save its shuffling's state
        return train_grpo(model=str(model), data=questions, out=out, toolkit=toolkit, settings=in_order)

    whole, before = weights(run(tmp_path / "whole")), weights(model)
    changed = {name for name in whole if not torch.equal(whole[name], before[name])}
    assert any("language_model" in name or "layers" in name for name in changed)
    trained_vision = {"merger" in name for name in changed if "visual" in name}
    assert trained_vision == ({True} if kind == "grpo" else set())

    steps, optimize = [], transformers.Trainer.training_step

    def counted(self, *arguments):
        steps.append(self.state.global_step)
        if steps == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return optimize(self, *arguments)

    monkeypatch.setattr(transformers.Trainer, "training_step", counted)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut")
    (tmp_path / "cut/checkpoints/checkpoint-3/trainer_state.json").write_text("{")  # killed while it saved
    resumed = weights(run(tmp_path / "cut"))
    assert steps[4:] == [2, 3]
    assert all(torch.allclose(resumed[name], whole[name], atol=1e-6) for name in whole)
    assert [step["step"] for step in curves(tmp_path / "cut")] == [1, 2, 3, 4]
    run(tmp_path / "cut")
    assert steps[6:] == []


def test_a_long_dialogue_loses_whole_exchanges_with_their_images(model, dialogues):
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(model)
    whole = Collator(processor, read_sharegpt(dialogues), None)([{"number": 0}])
    batch = Collator(processor, read_sharegpt(dialogues), whole["input_ids"].shape[1] - 1)([{"number": 0}])
    assert (len(whole["image_grid_thw"]), len(batch["image_grid_thw"])) == (2, 1)
    assert processor.decode(batch["input_ids"][0]).endswith(f"{RED}<|im_end|>\n")


def test_bad_settings_are_named_before_any_step(grpo, model, dialogues, tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'learning_rate'"):
        grpo({"learning_rat": 1})
    with pytest.raises(ConfigError, match="divisible"):
        grpo({"num_generations": 3})
    with pytest.raises(ConfigError, match="takes 4 questions"):
        grpo({"per_device_train_batch_size": 8})
    with pytest.raises(ConfigError, match="Did you mean 'vision'"):
        train_sft(model=str(model), data=dialogues, out=tmp_path, freeze=["vison"])
    with pytest.raises(ConfigError, match="absent"):
        train_sft(model=str(tmp_path / "absent"), data=dialogues, out=tmp_path)
    with pytest.raises(InputError, match="ShareGPT"):
        train_sft(model=str(model), data=tmp_path / "absent", out=tmp_path)


def red_first(sample):
    return 0.25 if (sample.calls[0]["name"], sample.answer) == ("painter.red", sample.truth) else 0.0
