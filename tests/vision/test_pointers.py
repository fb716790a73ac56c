"""vlm and roborefer. SmolVLM is real, Qwen2.5-VL is tiny, and Molmo and RoboRefer are fakes."""

import io
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.vision.batches import invoke_together
from tests.vision.scenes import call
from toolshed.errors import ConfigError
from toolshed.sdk.schema import describe_class
from toolshed.tools import roborefer
from toolshed.tools.point_formats import parse_points
from toolshed.tools.vlm import VLMTool, VLMToolWithQuestions

PHOTO = Image.new("RGB", (100, 60), "blue")


@pytest.mark.parametrize(
    ("answer", "corner", "points"),
    [
        (' <point x="61.5" y="40.5" alt="cup 2">cup 2</point>', 100, [(0.615, 0.405)]),
        (
            '<points x1="10.0" y1="20" x2="30.0" y2="100.5" alt="cups">cups</points>',
            100,
            [(0.1, 0.2), (0.3, 1)],
        ),
        ('<points x1="10.0" y1="20.0" x2="30.0" y2="4', 100, [(0.1, 0.2)]),
        ("There are none.", 100, []),
        ('```json\n[{"point_2d": [250, 500], "label": "cup (1, 2)"}]\n```', 1000, [(0.25, 0.5)]),
        ('[{"bbox_2d": [100, 200, 300, 600], "label": "cup"}]', 1000, [(0.2, 0.4)]),
        ("<|box_start|>(100,200),(300,600)<|box_end|>", 1000, [(0.2, 0.4)]),
        ("[(0.245, 0.147), (.5, 1), (0.245, 0.147)]", 1, [(0.245, 0.147), (0.5, 1)]),
        ("x is 0.25 and y is 0.75.", 1, [(0.25, 0.75)]),
        ("I see 1 cup and 0 plates.", 1, []),
        ("[(320, 240), (-0.5, 0.5)]", 1, []),
        ("[]", 1, []),
        # Molmo2, whose thousandths hold whatever scale is set
        ('<points coords="1 1 120 340 2 1000 007">cups</points>', 1000, [(0.12, 0.34), (1, 0.007)]),
        ('Counting the <points alt="(1, 2)" coords="1 1 120 340">cup</points> shows 1.', 100, [(0.12, 0.34)]),
        (
            '<points coords="1 1 100 200">a</points> <points coords="1 1 300 400"/>',
            1,
            [(0.1, 0.2), (0.3, 0.4)],
        ),
        ('<points coords="1 1 100 200;2 2 300 400 3 500 600">cups</points>', 1000, [(0.1, 0.2)]),
        ('<points coords="2 1 300 400">cup (0.5, 0.5)</points>', 1, []),
        (
            '<points coords="0.5 1 100 200 2 300 400\t1.0 3 500 600">cups</points>',
            1000,
            [(0.1, 0.2), (0.3, 0.4)],
        ),
        ('<tracks coords="2.0 1 100 200;2.5 1 110 210">cup</tracks>', 1000, [(0.1, 0.2)]),
        ('<points coords="1 1 100 200 2 300 40', 1000, [(0.1, 0.2)]),
        ('<points coords="1 1 100 200 2 300 400', 1000, [(0.1, 0.2), (0.3, 0.4)]),
        ('<points coords="1 1 100 200 2 3000 400">cups</points>', 1000, [(0.1, 0.2)]),
        # Reasoning
        ('<think>Is it {"point_2d": [100, 100]}? No.</think>[(250, 500)]', 1000, [(0.25, 0.5)]),
        ("Is it (0.1, 0.1)? No.</think>[(0.25, 0.5)]", 1, [(0.25, 0.5)]),
        ("<think>Is it (0.1, 0.1)? No.</think>There are none.", 1, []),
        ("<think>Is it (0.1, 0.1), or", 1, []),
    ],
)
def test_point_formats(answer, corner, points):
    assert parse_points(answer, (corner, corner)) == points


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from([*'([]),.- "', "0", "5", "99", "e9", "x=", " y=", 'point_2d":', "nan", "(0.5,"]))
)
def test_any_answer_gives_points_inside_the_image(parts):
    assert all(0 <= x <= 1 and 0 <= y <= 1 for x, y in parse_points("".join(parts)))


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 1000)), unique=True, max_size=12), st.data())
def test_molmo2s_answer_gives_its_points_and_no_other_wherever_it_is_cut(points, data):
    coords = " ".join(f"{index} {x:03d} {y:03d}" for index, (x, y) in enumerate(points, 1))
    answer, expected = f'<points coords="1 {coords}">it</points>', [(x / 1000, y / 1000) for x, y in points]
    assert parse_points(answer, (1000, 1000)) == expected
    cut = answer[: data.draw(st.integers(0, len(answer)))]
    found = parse_points(cut, (1000, 1000))
    assert found == expected[: len(found)]


@pytest.mark.slow
def test_smolvlm_answers_questions_in_one_batch():
    tool = VLMToolWithQuestions(
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        max_new_tokens=10,
        processor_options={"do_image_splitting": False},
    )
    questions = [
        {"image": Image.fromarray(skimage.data.chelsea()), "query": "What animal is this? <image>"},
        {
            "image": Image.fromarray(skimage.data.coffee()),
            "query": "What drink is in the cup? Answer in one word.",
        },
    ]
    cat, drink = invoke_together(tool, [("general_query", question) for question in questions])
    assert "cat" in cat.value.lower()
    assert any(word in drink.value.lower() for word in ("coffee", "espresso", "tea"))
    assert tool.get_stats()["answer_batches"] == 1 and "SmolVLM-256M-Instruct@" in tool.version


def test_general_query_is_listed_only_on_request():
    assert [method.name for method in describe_class(VLMTool).listed()] == ["detect_all", "detect_one"]
    assert "general_query" in describe_class(VLMTool).methods
    assert len(describe_class(VLMToolWithQuestions).listed()) == 3


def test_padding_does_not_change_qwens_answers(tiny):
    tool = VLMToolWithQuestions(tiny("qwen2_5_vl"), max_new_tokens=6)
    questions = [
        {"image": PHOTO, "query": "Hi"},
        {"image": PHOTO.resize((120, 200)), "query": "A longer one"},
    ]
    together = [
        result.text for result in invoke_together(tool, [("general_query", one) for one in questions])
    ]
    assert together == [tool.general_query(**one).text for one in questions] and len(set(together)) == 2


def test_qwen_points_in_the_pixels_of_the_image_as_it_was_resized(tiny, monkeypatch):
    tool = VLMTool(tiny("qwen2_5_vl"), prompts={"all": "Every {name}!"})
    tokenizer, torch, asked = tool._net.processor.tokenizer, tool._net.torch, []
    reply = tokenizer('[{"point_2d": [28, 14]}, {"point_2d": [56, 56]}]', return_tensors="pt").input_ids

    def generate(input_ids, **_):
        asked.append(tokenizer.decode(input_ids[0], skip_special_tokens=True))
        return torch.cat([input_ids, reply], dim=1)

    monkeypatch.setattr(tool._net.model, "generate", generate)
    one = call(tool, "detect_one", image=PHOTO, obj_name="the red mug")  # 100×60 is resized to 112×56
    assert one.variables == {"the_red_mug_detections": [(0.25, 0.25)]}
    assert one.text == "Found 1 instance(s) of 'the red mug': [(0.25, 0.25)]. Stored $the_red_mug_detections."
    assert one.image[0].getpixel((25, 15)) == (255, 0, 0)
    assert call(tool, "detect_all", image=PHOTO, obj_name="mug").value == [(0.25, 0.25), (0.5, 1)]
    assert asked[0].startswith("Point to the red mug. Answer in JSON") and asked[1] == "Every mug!"


def test_molmo2_is_asked_in_plain_words_and_its_reasoning_is_not_read(tiny, monkeypatch):
    tool = VLMTool(tiny("molmo2"), max_new_tokens=2)
    assert call(tool, "detect_one", image=PHOTO, obj_name="mug").outcome == "no_result"  # random weights
    processor, torch, asked = tool._net.processor, tool._net.torch, []
    reply = processor.tokenizer('<points coords="1 1 250 050">mug</points>', return_tensors="pt").input_ids

    def generate(input_ids, **_):
        asked.append(processor.tokenizer.decode(input_ids[0], skip_special_tokens=True))
        return torch.cat([input_ids, reply], dim=1)

    monkeypatch.setattr(tool._net.model, "generate", generate)
    assert tool.detect_one(PHOTO, "mug").value == [(0.25, 0.05)] and asked == ["Point to the mug."]
    processor.chat_template += "<think>\n"  # now the same words are reasoning that was cut off
    assert tool.detect_one(PHOTO, "mug").outcome == "no_result"


def test_molmo_gets_its_own_calls_and_padding(tiny, monkeypatch):
    tool = VLMTool(tiny("qwen2_5_vl"), point_format="percent")
    net, torch, tokenizer, batches = tool._net, tool._net.torch, tool._net.processor.tokenizer, []
    replies = ['<points x1="10.0" y1="20.0" x2="50" y2="60" alt="mugs">mugs</points>', "There are none."]

    def process(images, text):
        assert [each.shape for each in images] == [(*PHOTO.size[::-1], 3)]  # arrays have no EXIF tag to obey
        return {"input_ids": torch.tensor(tokenizer.encode(text)), "images": torch.zeros(3, 4, 5)}

    def generate_from_batch(batch, generation_config, tokenizer):
        assert generation_config.use_cache and generation_config.max_new_tokens
        batches.append(batch)
        return torch.cat(
            [batch["input_ids"], tokenizer(replies, padding=True, return_tensors="pt").input_ids], 1
        )

    tool._molmo = True
    tool._prepare("", [])
    net.processor = SimpleNamespace(process=process, tokenizer=tokenizer)
    net.model.generate_from_batch = generate_from_batch
    calls = [("detect_all", {"image": PHOTO, "obj_name": name}) for name in ("mug", "scissors")]
    mugs, scissors = invoke_together(tool, calls)
    assert mugs.value == [(0.1, 0.2), (0.5, 0.6)] and scissors.outcome == "no_result"
    ((short, long),) = [batch["input_ids"] for batch in batches]
    assert short[-4:].tolist() == [-1] * 4 and tokenizer.decode(long) == "Point to all the scissors."
    assert batches[0]["images"].shape == (2, 3, 4, 5)


class FakeRoborefer:
    """The calls of `LlavaMetaForCausalLM` that the tool relies on, with one token for each character."""

    def __init__(self):
        import torch
        import transformers

        self.torch, self.default_generation_config, self.batches = torch, transformers.GenerationConfig(), []
        self.tokenizer = SimpleNamespace(
            get_added_vocab=lambda: ["<image>"], batch_decode=lambda rows, **_: rows
        )

    def to(self, dtype):
        self.dtype = dtype

    def generate_content(self, prompt):
        self.image, text = prompt
        config = defaultdict(dict, image={"block_sizes": [(1, 2)]})
        ids, tiles = self.torch.tensor([list(text.encode())]), list(self.torch.zeros(2, 3).half())
        return self.generate(
            input_ids=ids, media={"image": tiles}, media_config=config, generation_config=None
        )

    def generate(self, input_ids, media, media_config, attention_mask, generation_config):
        texts = [
            bytes(ids[mask].tolist()).decode() for ids, mask in zip(input_ids, attention_mask, strict=True)
        ]
        assert attention_mask[:, 0].all() and self.tokenizer.padding_side == "left"
        assert [tile.dtype for tile in media["image"]] == [self.dtype] * 2 * len(texts)
        assert (
            media_config["image"]["block_sizes"] == [(1, 2)] * len(texts) and not generation_config.do_sample
        )
        self.batches.append(texts)
        return ["[(0.245, 0.147)]" if "mug" in text else "[]" for text in texts]


def test_roborefer_batches_what_its_own_code_prepares(monkeypatch, tmp_path):
    model = FakeRoborefer()
    llava = SimpleNamespace(load=lambda path: model, __file__=str(tmp_path / "llava/__init__.py"))
    monkeypatch.setitem(sys.modules, "llava", llava)
    monkeypatch.setattr(roborefer, "pick_device", lambda: "cuda")
    with pytest.raises(ConfigError, match=r"use_api\.py.*env create roborefer"):
        roborefer.RoboreferTool(str(tmp_path))
    (tmp_path / "API").mkdir()
    (tmp_path / "API/use_api.py").write_text("import absent\ndef main():\n    suffix = 'Reply in tuples.'\n")
    tool = roborefer.RoboreferTool(str(tmp_path), precision="bf16")
    calls = [("detect_one", {"image": PHOTO, "obj_name": name}) for name in ("mug", "leftmost <image> cat")]
    mug, cat = invoke_together(tool, calls)
    assert (mug.value, cat.outcome) == ([(0.245, 0.147)], "no_result")
    ((first, second),) = model.batches
    assert first == "Point to the mug in this image. Reply in tuples." and "<image>" not in second
    detailed = Image.fromarray(skimage.data.astronaut()[:64, :64])
    call(tool, "detect_one", image=detailed, obj_name="mug")
    detailed.save(jpeg := io.BytesIO(), "JPEG", quality=95)
    assert model.image.tobytes() == Image.open(jpeg).tobytes() != detailed.tobytes()
    monkeypatch.setattr(roborefer, "pick_device", lambda: "cpu")
    with pytest.raises(ConfigError, match="num_gpus"):
        roborefer.RoboreferTool(str(tmp_path))


@pytest.mark.parametrize(("precision", "bits"), [("int8", "load_in_8bit"), ("int4", "load_in_4bit")])
def test_roborefer_is_quantized_by_a_config_and_needs_no_cuda_toolkit(monkeypatch, tmp_path, precision, bits):
    """Its builder's own load_8bit and load_4bit end in a KeyError. Other keywords go to transformers."""
    given = {}
    llava = SimpleNamespace(load=lambda path, **options: given.update(options) or FakeRoborefer())
    monkeypatch.setitem(sys.modules, "llava", llava)
    monkeypatch.setattr(roborefer, "pick_device", lambda: "cuda")
    monkeypatch.setattr(roborefer.os, "environ", {})
    roborefer.RoboreferTool(str(tmp_path), precision, prompts={"one": "{name}", "all": "{name}"})
    assert given.keys() == {"quantization_config"} and getattr(given["quantization_config"], bits)
    assert roborefer.os.environ["DS_ACCELERATOR"] == "cpu"
