"""SFT's batch in several processes, the processor that it saves, and its use of cards."""

import json
import random

import pytest
from PIL import Image

from toolshed.datasets.sharegpt import write_sharegpt
from toolshed.errors import ConfigError
from toolshed.integration.trl import train_sft
from toolshed.integration.trl._processes import split_batch
from toolshed.integration.trl._training import configure
from toolshed.pipelines.dirl.tiny.model import save_random_model
from toolshed.pipelines.dirl.tiny.task import png


@pytest.mark.parametrize(
    ("given", "processes", "each"), [((1, 8), 8, (1, 1)), ((8, 1), 2, (4, 1)), ((4, 3), 2, (3, 2))]
)
def test_the_processes_share_one_processs_batch(given, processes, each):
    assert tuple(split_batch(*given, processes).values()) == each


def test_a_batch_that_cannot_be_shared_is_refused():
    with pytest.raises(ConfigError, match=r"8 examples.*3 processes.*1, 2, 4, 8 GPUs"):
        split_batch(1, 8, 3)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The answers differ in length, so a mean of each process's mean loss would not be the batch's."""
    folder, rng = tmp_path_factory.mktemp("sft"), random.Random(0)
    save_random_model(folder / "model", [], 0, 32, 1)
    examples = [
        {
            "system": "Be brief.",
            "conversations": [
                {"role": "user", "content": "<image>Which?"},
                {"role": "assistant", "content": "".join(rng.choices("ABC", k=rng.randint(1, 30)))},
            ],
            "images": [png(Image.new("RGB", (40, 40), (20 * number, 0, 0)))],
        }
        for number in range(12)
    ]
    return {"model": str(folder / "model"), "data": write_sharegpt(examples, folder / "set")}


@pytest.mark.slow
def test_two_processes_give_the_loss_and_the_weights_of_one(inputs, tmp_path):
    import torch
    from safetensors.torch import load_file

    settings = {"max_steps": 5, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    settings |= {"learning_rate": 0.1, "optim": "sgd", "use_cpu": True}  # Adam would hide a wrong scale
    one, two = (train_sft(**inputs, out=tmp_path / str(n), settings=settings, processes=n) for n in (1, 2))
    curves = [
        list(map(json.loads, (m.parent / "metrics.jsonl").read_text().splitlines())) for m in (one, two)
    ]
    for name in ("loss", "grad_norm"):
        assert [step[name] for step in curves[1]] == pytest.approx(
            [step[name] for step in curves[0]], rel=1e-4
        )
    assert len(curves[1]) == 5
    assert len(list((two.parent / "checkpoints").glob("*/rng_state_*.pth"))) == 2  # one from each process
    torch.testing.assert_close(*(load_file(m / "model.safetensors") for m in (one, two)), atol=1e-5, rtol=0)


@pytest.mark.slow
def test_the_pixel_cap_of_training_is_not_saved(inputs, tmp_path):
    from transformers import AutoProcessor

    def patches(folder, **options):
        processor = AutoProcessor.from_pretrained(folder, **options)
        return len(processor.image_processor(Image.new("RGB", (500, 500)))["pixel_values"])

    cap = {
        "min_pixels": 1,
        "max_pixels": AutoProcessor.from_pretrained(inputs["model"]).image_processor.size["longest_edge"]
        // 4,
    }
    whole = patches(inputs["model"])
    model = train_sft(**inputs, out=tmp_path, settings={"max_steps": 1}, processor_options=cap)
    assert patches(model) == patches(tmp_path / "checkpoints/checkpoint-1") == whole > patches(model, **cap)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["SFTConfig", "GRPOConfig"])
def test_one_process_takes_one_of_several_cards(kind, tmp_path, monkeypatch):
    import torch
    import trl
    from accelerate.state import AcceleratorState

    make, settings = getattr(trl, kind), {"bf16": False, "per_device_train_batch_size": 8}
    fakes = {"is_available": lambda: True, "device_count": lambda: 4, "set_device": lambda _: None}
    fakes["get_device_capability"] = lambda _: (8, 0)
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    try:
        assert make(str(tmp_path), **settings).n_gpu == 4  # which TRL's trainers refuse
        config = configure(kind, settings, tmp_path, 0)
        assert (config.n_gpu, config.train_batch_size) == (1, 8)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.slow
@pytest.mark.parametrize("gpus", [0, 1])
def test_a_card_that_cannot_be_used_is_an_error(inputs, tmp_path, monkeypatch, gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(ConfigError, match=r"driver.*use_cpu: true"):
        train_sft(**inputs, out=tmp_path, gpus=gpus)
