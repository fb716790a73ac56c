"""The CUDA paths, for `make test-gpu`. A tool whose environment is not built is skipped, with the reason."""

import sys

import pytest
from PIL import Image
from skimage import data

from toolshed import load_tool_configs
from toolshed.agent import Message, create_provider
from toolshed.launch.preflight.calls import call_each
from toolshed.launch.preflight.cards import try_cuda
from toolshed.launch.preflight.nodes import sum_over_cards, this_machine
from toolshed.launch.preflight.storage import Weights
from toolshed.launch.preflight.tools import readiness
from toolshed.runtime.config import parse_tool_configs
from toolshed.tools.detector import DetectorTool

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(3600)]  # the first run downloads the weights

TOOLS = [
    ("gpu", "detector"),
    ("gpu_open", "detector"),
    *(("paper_11", name) for name in ("sam2", "depth_estimator", "vlm", "roborefer", "grasp_generator")),
]


def test_pytorch_computes_on_every_card():
    assert "computes on" in try_cuda(sys.executable)


@pytest.mark.parametrize(("tool_set", "name"), TOOLS)
def test_a_tool_answers_on_its_card(start_tools_once, tool_set, name):
    tool = load_tool_configs(tool_set)[name]
    config = parse_tool_configs({name: tool})[name]
    environment = next(readiness(name, config, Weights(offline=False, must_reach=False), thorough=False))
    if environment.failed:
        pytest.skip(environment.seen)
    (call,) = call_each(start_tools_once({name: tool}))
    assert call.verdict == "ok", call.seen


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_detections_on_a_card_are_those_on_the_cpu(dtype):
    photo = Image.fromarray(data.chelsea())
    on_card = DetectorTool("facebook/detr-resnet-50", dtype=dtype, device="cuda").detect_one(photo, "cat")
    on_cpu = DetectorTool("facebook/detr-resnet-50", device="cpu").detect_one(photo, "cat")
    assert on_card.value[0] == pytest.approx(on_cpu.value[0], abs=0.02)


async def test_a_local_policy_answers_on_a_card():
    provider = create_provider("local", model="HuggingFaceTB/SmolVLM-256M-Instruct", device="cuda")
    question = Message("user", "What animal is this?", [Image.fromarray(data.chelsea())])
    assert "cat" in (await provider.complete([question], max_tokens=24)).text.lower()


def test_nccl_sums_over_two_cards():
    if this_machine()[0].gpus < 2:
        pytest.skip("It needs two cards.")
    assert "2 process(es)" in sum_over_cards(sys.executable, this_machine(), 2)
