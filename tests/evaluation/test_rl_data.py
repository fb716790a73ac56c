"""`toolshed make-rl-data` keeps all that a trainer needs to give the reward that evaluation gives."""

import asyncio
import json
import subprocess

import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.evaluation.tables import evaluate, png, write_rows
from tests.integration.environments import python_of, variables
from toolshed.agent import Message
from toolshed.datasets import Dataset
from toolshed.errors import InputError
from toolshed.grading import Grader
from toolshed.integration._problem import Problem
from toolshed.launch.cli import main
from toolshed.scoring import ScoringSettings

SCORERS = {"mine": "tests.evaluation.test_rl_data:weight"}
FLAGS = ("--data", f"scorers.mine={SCORERS['mine']}")
#: Each row's own cells, the model's reply and its reward.
CASES = [
    ({"A": "cup", "C": "pen", "answer": "C", "data_source": "lab/desk"}, "pen", 1.0),
    ({"answer": "2 m", "extra_info": {"tool_selection": ["sam2.segment"], "index": 70}}, "224 cm", 0.8),
    ({"answer": ["floor", "ground"], "task": "where", "image": ["a.png", "a.png"]}, "the ground", 1.0),
    ({"answer": "any", "task": "mine", "extra_info": {"weight": 0.25, "empty": {}}}, "yes", 0.25),
    ({"answer": "(A)", "task": "Count", "choices": ["3", "2"]}, "2", 0.0),
]
_READ_AS_VERL = """
import json, sys
from omegaconf import OmegaConf
from verl.utils.dataset.rl_dataset import RLHFDataset
config = OmegaConf.create({"filter_overlong_prompts": False, "cache_dir": sys.argv[1]})
data = RLHFDataset(sys.argv[2:], None, config, processor=object())
rows = [data[number] for number in range(len(data))]
for row in rows:
    row["sizes"] = [part["image"].size for part in row["raw_prompt"][1]["content"] if part["type"] == "image"]
print(json.dumps(rows, default=str))
"""


def weight(sample):
    return sample.extra["weight"]


@pytest.fixture
def made(tmp_path):
    (tmp_path / "a.png").write_bytes(png())
    rows = [
        {"id": f"q{n}", "question": f"say: <answer>{reply}</answer>", "image": "a.png"} | cells
        for n, (cells, reply, _) in enumerate(CASES)
    ]
    source, path = write_rows(tmp_path / "mine.jsonl", rows), tmp_path / "rl.parquet"
    assert main(["make-rl-data", str(source), str(path), *FLAGS]) == 0
    return source, path


def trainers_reward(truth, source, extra, reply, scorers=SCORERS):
    settings = ScoringSettings(scorers=scorers)
    task = Problem([Message("user", "Q?")]).with_truth(settings, truth, source, extra)
    turns = [{"text": f"<answer>{reply}</answer>"}]
    record = {
        "input": task.record_input(settings, None),
        "turns": turns,
        "calls": [],
        "stop_reason": "answered",
    }
    return asyncio.run(Grader(settings).grade(record))["reward"]


def check_rewards(rows):
    for row, (_, reply, reward) in zip(rows, CASES, strict=True):
        truth, label = row["reward_model"]["ground_truth"], json.loads(row["label_json"])
        assert trainers_reward(truth, row["data_source"], row["extra_info"], reply) == pytest.approx(reward)
        assert trainers_reward(label["ground_truth"], label["data_source"], label, reply) == pytest.approx(
            reward
        )
    assert [row["data_source"] for row in rows[:2]] == ["lab/desk", "mine"]
    assert (rows[1]["extra_info"]["tool_selection"], rows[1]["extra_info"]["index"]) == (["sam2.segment"], 70)


def test_a_trainer_and_evaluation_give_the_same_rewards(made, tmp_path):
    check_rewards(pq.read_table(made[1]).to_pylist())
    for path in made:
        _, run = evaluate(tmp_path / path.stem, f"data.path={path}", f"+data.scorers.mine={SCORERS['mine']}")
        rewards = {record["id"]: record["scores"]["reward"] for record in run.records()}
        assert rewards == pytest.approx({f"{path.stem}/q{n}": case[2] for n, case in enumerate(CASES)})


def test_the_file_reads_back_as_the_same_questions(made):
    before, after = (Dataset(path=path, scorers=SCORERS) for path in made)
    for one, other in zip(before, after, strict=True):
        assert (one.type, one.task, one.truth, one.options) == (
            other.type,
            other.task,
            other.truth,
            other.options,
        )
    with pytest.raises(InputError, match=r"scorers\.mine"):
        Dataset(path=made[1]).check()


def test_extra_info_that_no_column_can_hold_is_named(tmp_path, capsys):
    (tmp_path / "a.png").write_bytes(png())
    rows = [
        {"question": "Q", "answer": "A", "image": "a.png", "extra_info": {"scene": x}} for x in (1, "hall")
    ]
    source = write_rows(tmp_path / "q.jsonl", rows)
    assert main(["make-rl-data", str(source), str(tmp_path / "rl.parquet")]) == 2
    assert "extra_info.scene" in capsys.readouterr().err


def test_a_trainer_gets_a_still_image_in_a_format_that_it_opens(tmp_path):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("black", "white"))
    first.save(tmp_path / "a.tiff", save_all=True, append_images=[second])
    source = write_rows(
        tmp_path / "q.jsonl", [{"question": "Q", "answer": "A", "l": "a.tiff", "r": "a.tiff"}]
    )
    flags = ["--column", "image=[l,r]", "--data", "first_frame=true"]
    assert main(["make-rl-data", str(source), str(tmp_path / "rl.parquet"), *flags]) == 0
    (question,) = Dataset(path=tmp_path / "rl.parquet")
    assert [picture.source[:4] for picture in question.pictures] == [b"\x89PNG"] * 2


@pytest.mark.slow
def test_verls_own_reader_joins_two_files_and_keeps_the_rewards(made, tmp_path):
    other = write_rows(tmp_path / "other.jsonl", [{"question": "Q", "answer": "A", "image": "a.png"}])
    assert main(["make-rl-data", str(other), str(tmp_path / "other.parquet")]) == 0
    command = [python_of("verl"), "-c", _READ_AS_VERL, tmp_path, made[1], tmp_path / "other.parquet"]
    environment = variables() | {"HF_DATASETS_CACHE": str(tmp_path / "cache")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    rows = json.loads(done.stdout.splitlines()[-1])
    assert [len(row["sizes"]) for row in rows] == [1, 1, 2, 1, 1, 1]
    check_rewards(rows[:-1])
