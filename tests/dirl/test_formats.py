"""Conversations and questions as trainers read them."""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.agent.fake_tools import FakeScene
from toolshed import Episode, formats
from toolshed._util.files import plain
from toolshed.agent import Message, ScriptedProvider, ToolCall, hermes, run_episode
from toolshed.datasets import Dataset
from toolshed.datasets.sharegpt import read_sharegpt, write_sharegpt
from toolshed.errors import ConfigError, InputError
from toolshed.records import Blobs

PHOTO = Image.new("RGB", (8, 6), "red")
CALLS = [ToolCall("scene__segment", {"rows": 2}, "a"), ToolCall("scene.area", {"mask": "$mask"}, "b")]
CHAT = [
    Message("system", "Be brief."),
    Message("user", "In <image>, how large?", [PHOTO]),
    Message("assistant", "I measure.", tool_calls=CALLS),
    Message("tool", "Stored $mask.", [PHOTO], call=CALLS[0]),
    Message("tool", "16", call=CALLS[1]),
    Message("assistant", "It is 16.\n<answer>A</answer>", reasoning="Two rows."),
]


def numbered():
    names = iter(range(100))
    return lambda image: f"{next(names)}.png"


def test_verl():
    converted = formats.convert_messages_to_verl(CHAT, numbered())
    assert converted[1]["content"][1] == {"type": "image", "image_path": "0.png"}
    assert converted[2]["tool_calls"][0] == {"name": "scene.segment", "args": {"rows": 2}}
    assert converted[4] == {"role": "tool", "content": "16", "tool_call_id": "b"}
    with pytest.raises(ConfigError, match="save_image"):
        formats.convert_messages_to_verl(CHAT)


def test_sharegpt():
    turns = [(turn["role"], turn["content"]) for turn in formats.convert_messages_to_sharegpt(CHAT)]
    assert turns[1:7] == [
        ("user", "In <image>, how large?"),
        ("assistant", "I measure."),
        ("function_call", '{"name": "scene.segment", "arguments": {"rows": 2}}'),
        ("function_call", '{"name": "scene.area", "arguments": {"mask": "$mask"}}'),
        ("observation", "Stored $mask.<image>"),
        ("observation", "16"),
    ]


def test_a_training_example():
    example = formats.build_training_example(CHAT, [{"type": "function"}], numbered(), task_id="t", score=1.0)
    assert [turn["content"] for turn in example.pop("conversations")] == [
        "In <image>, how large?",
        '<think>I measure.</think>\n<tool_call>\n{"name": "scene.segment", "arguments": {"rows": 2}}'
        '\n</tool_call>\n<tool_call>\n{"name": "scene.area", "arguments": {"mask": "$mask"}}\n</tool_call>',
        "<tool_response>\nStored $mask.<image>\n</tool_response>\n<tool_response>\n16\n</tool_response>",
        "<think>Two rows.\nIt is 16.</think>\n<answer>A</answer>",
    ]
    about = {"task_id": "t", "dataset_index": 0, "score": 1.0, "system": "Be brief."}
    assert example == about | {"images": ["0.png", "1.png"], "tools": '[{"type": "function"}]'}


TEXT = st.lists(st.sampled_from(["<image>", "<video>", "<", "image>", "<think>", "<answer>", "é "])).map(
    "".join
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(["user", "assistant", "tool"]), TEXT, st.integers(0, 2))))
def test_marks_and_images_always_pair_up(said):
    messages = [Message(role, text, [PHOTO] * count * (role != "assistant")) for role, text, count in said]
    example = formats.build_training_example(messages, save_image=numbered())
    text = "\n".join(turn["content"] for turn in example["conversations"])
    assert text.count("<image>") == len(example["images"]) == sum(len(each.images) for each in messages)
    assert "<video>" not in text


async def test_a_record_gives_the_turns_that_its_model_saw(tmp_path):
    calls = [ToolCall("scene.segment", {"image_index": 0}), ToolCall("scene.area", {"mask": "$mask"})]
    provider = ScriptedProvider([["<think>Look.</think>", *calls], "<answer>8</answer>"])
    with Episode(None, [PHOTO], local_tools=[FakeScene()]) as episode:
        trajectory = await run_episode(provider, episode, [Message("user", "How large?", [PHOTO])])
        record = plain(trajectory.to_record(episode.images), Blobs(tmp_path).put)
    example = formats.build_training_example(
        formats.messages_from_record(record, Blobs(tmp_path)), save_image=lambda image: str(image.size)
    )
    seen = [formats.marked_text(parts) for _, parts in hermes.render(trajectory.messages, [])]
    assert [turn["content"] for turn in example["conversations"]] == seen
    assert example["images"] == ["(8, 6)", "(20, 10)", "(30, 10)"]


def test_a_follow_up_question_that_the_first_release_recorded_reads(tmp_path):
    said = [
        ("user", "How large?"),
        ("assistant", ""),
        ("tool", "16"),
        ("assistant", "16."),
        ("user", "Sure?"),
    ]
    earlier = [{"role": role, "text": text, "images": []} for role, text in said]
    record = {"images": [], "messages": earlier, "turns": [{"text": "Yes."}], "calls": []}
    messages = formats.messages_from_record(record, Blobs(tmp_path))
    assert [(message.role, message.text) for message in messages] == [*said, ("assistant", "Yes.")]


def test_the_released_sft_layout_reads_and_bad_examples_are_listed(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "data").mkdir()
    PHOTO.save(tmp_path / "images/x.png")
    turns = [{"role": "user", "content": "<image>Où?"}, {"role": "assistant", "content": "Here."}]
    good = {"system": "Theirs.", "conversations": turns, "images": ["images/x.png"]}
    other_keys = good | {
        "conversations": [{"from": "human", "value": "<image>Où?"}, {"from": "gpt", "value": "Here."}]
    }
    (tmp_path / "data/train.json").write_text(json.dumps([good, other_keys]))
    examples = read_sharegpt(tmp_path)
    assert (
        examples == [{"system": "Theirs.", "conversations": turns, "images": [tmp_path / "images/x.png"]}] * 2
    )

    copied = read_sharegpt(write_sharegpt(examples, tmp_path / "copy"))
    assert [each["conversations"] for each in copied] == [turns] * 2
    assert len(list(tmp_path.glob("copy/images/*"))) == 1

    bad = [good | {"images": []}, good | {"images": ["gone.png"]}, good | {"conversations": turns[:1]}]
    (tmp_path / "data/train.json").write_text(json.dumps([good, *bad]))
    with pytest.raises(InputError, match=r"(?s)3 of 4.*1 <image> marks and 0 images.*gone\.png.*alternate"):
        read_sharegpt(tmp_path)


def test_the_released_rl_layout_reads_from_the_hubs_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    snapshot = tmp_path / "datasets--fake--rl/snapshots" / ("0" * 40)
    for folder in ("data", "images"):
        (snapshot / folder).mkdir(parents=True)
    PHOTO.save(snapshot / "images/x.png")
    row = {
        "data_source": "RefSpatial",
        "prompt": [{"role": "system", "content": "Theirs."}, {"role": "user", "content": "<image>Point."}],
        "images": [{"image": "images/x.png"}],
        "reward_model": {"ground_truth": "[(0.1, 0.1), (0.2, 0.1), (0.2, 0.3)]"},
        "extra_info": {"index": 0, "question": "Point.", "qa_type": "vacant"},
    }
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), snapshot / "data/train.parquet")
    (question,) = Dataset(repository="fake/rl", revision="0" * 40)
    assert (question.task, question.type, question.pictures[0].load().size) == (
        "point_in_hull",
        "vacant",
        (8, 6),
    )


def test_rl_data_holds_what_evaluation_would_show(toolshed):
    PHOTO.save("plain.png")
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    PHOTO.save("turned.jpg", exif=exif)
    np.save("depth.npy", np.full((6, 8), 1500, np.uint16))
    camera = {"fx": 9, "fy": 9, "cx": 4, "cy": 3, "width": 8, "height": 6}
    rows = [
        {"Frage": "A <video>?", "answer": "yes", "image": "plain.png"},
        {"Frage": "Which?", "answer": "two", "choices": ["one", "two"], "image": ["plain.png", "turned.jpg"]},
    ]
    rows[0]["depth"] = [{"path": "depth.npy", "unit": "mm", "camera": camera}]
    Path("mine.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = (
        "make-rl-data",
        "mine.jsonl",
        "rl.parquet",
        "--column",
        "question=Frage",
        "--system-prompt",
        "Go.",
    )
    assert "Wrote 2 questions" in toolshed(*command).out
    assert "--force" in toolshed(*command).err

    first, second = pyarrow.parquet.read_table("rl.parquet").to_pylist()
    assert first["prompt"] == [
        {"role": "system", "content": "Go."},
        {"role": "user", "content": "<image>A < video>?"},
    ]
    assert second["prompt"][1]["content"] == "<image><image>Which?\n(A) one\n(B) two"
    assert (second["reward_model"]["ground_truth"], second["extra_info"]["task"]) == ("B", "choice")
    assert [Image.open(io.BytesIO(each["bytes"])).size for each in second["images"]] == [(8, 6), (6, 8)]
    picture = next(iter(Dataset(path="rl.parquet"))).pictures[0]
    assert picture.camera.fx == 9 and np.load(io.BytesIO(picture.depth)) == pytest.approx(1.5)

    before = Path("rl.parquet").read_bytes()
    Path("turned.jpg").write_bytes(b"not an image")
    damaged = toolshed(*command, "--force")
    assert damaged.code == 2 and "mine/00001" in damaged.err and Path("rl.parquet").read_bytes() == before


def test_a_mixed_data_set_has_each_question_once_and_starts_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr("toolshed.datasets.dataset._HELD", 3)
    PHOTO.save(tmp_path / "x.png")
    rows = [f"Q?,yes,x.png,{kind}" for kind in "aaaaaabb"]
    (tmp_path / "q.csv").write_text("\n".join(["question,answer,image,type", *rows]))
    mixed = list(Dataset(path=tmp_path / "q.csv").mixed())
    assert "".join(each.type for each in mixed) == "ababaaaa" and len({each.id for each in mixed}) == 8
