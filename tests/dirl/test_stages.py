"""`toolshed dirl` on real tools' pools, with fake trainers and models."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml

from tests.dirl import fakes
from toolshed.agent import hermes
from toolshed.pipelines.dirl.traces import is_good
from toolshed.records import RunFolder


def read(path):
    return json.loads(Path("run", path).read_text())


def notes(stage):
    return [json.loads(line) for line in Path(f"run/{stage}/train/notes.jsonl").read_text().splitlines()]


def ok(ran):
    assert ran.code == 0, ran.err
    return ran


def test_the_four_stages_hand_on_their_work_and_show_one_prompt(dirl, toolshed, fake_toolkit):
    ok(dirl("recipe.evaluate=[no_tools,pointing,sft,rl]", "recipe.seed=3"))
    summary = read("summary.json")
    assert summary["headline"] == {"no_tools": 50, "pointing": 100, "sft": 50, "rl": 100}
    assert fakes.lessons("run/pointing/train/model") == ["pointing"]
    assert fakes.lessons("run/rl/train/model") == ["sft", "rl"]  # SFT starts from the base model again

    assert [(each["functions"], each["seed"]) for each in notes("pointing")] == [(["pointer.find"], 3)]
    assert list(read("pointing/traces/summary.json")["tools"]) == ["pointer.find"]
    assert notes("rl")[0]["functions"] == ["judge.is_left", "pointer.find", "pointer.width"]

    run = RunFolder("run/eval/rl")
    evaluated = hermes.render_system(next(run.records())["messages"][0]["text"], run.info()["schemas"])
    assert notes("sft")[0]["system"] == notes("rl")[0]["system"] == evaluated
    assert read("rl/train/model/toolshed.json")["schema_hash"] == fake_toolkit.schema_hash()

    # The teacher is right about 13 of 16 Yes and 7 of 8 No, which balance to 14.
    examples = read("sft/dataset/data/train.json")
    assert Counter(each["source"] for each in examples) == {"pointing": 5, "teacher": 14}
    taught = [each for each in examples if each["source"] == "teacher"]
    assert Counter(each["conversations"][-1]["content"] for each in taught) == {
        "<think>So it is.</think>\n<answer>Yes</answer>": 7,
        "<think>So it is.</think>\n<answer>No</answer>": 7,
    }
    assert all(Path("run/sft/dataset", *each["images"]).is_file() and each["score"] == 1 for each in examples)
    config = yaml.safe_load(Path("run/sft/dataset/llama_factory.yaml").read_text())
    entry = json.loads(Path(config["dataset_dir"], "dataset_info.json").read_text())[config["dataset"]]
    assert Path(config["dataset_dir"], entry["file_name"]).is_file()
    assert set(entry["columns"].values()) <= examples[0].keys()

    assert "0 of 24 samples changed" in ok(toolshed("score", "run/teacher/traces")).err


def test_a_run_goes_on_after_a_failure_and_refuses_to_mix_settings(dirl):
    Path("broken").touch()
    failed = dirl("recipe.rl.trainer.fail_if=broken")
    assert failed.code == 1 and "out of memory" in failed.err
    assert list(read("summary.json")["steps"]) == ["pointing", "pointing/traces", "teacher/traces", "sft"]

    other_data = dirl("recipe.rl.data.count=7")
    assert other_data.code == 2 and "recipe.rl.data.count: 6 -> 7" in other_data.err
    ok(dirl())  # a trainer's own settings may change until it has finished
    assert "dirl: " not in ok(dirl("recipe.concurrency=2")).err
    assert [len(notes(stage)) for stage in ("pointing", "sft", "rl")] == [1, 1, 1]

    refused = dirl("recipe.sft.trainer.lesson=other")
    assert refused.code == 2
    stale = [line.split("/run/")[1] for line in refused.err.splitlines() if "/run/" in line]
    assert stale == ["sft:", "rl:", "eval/sft:", "eval/rl:"]

    shutil.rmtree("run/sft")
    ok(dirl("recipe.sft.trainer.lesson=other", "stages=[sft]"))
    assert "sft, from which it was made, has changed" in dirl("stages=rl").err


def test_the_teacher_stops_at_its_limit_and_goes_on_under_a_higher_one(dirl):
    priced = ["stages=teacher", "recipe.concurrency=1", "recipe.teacher.price={input: 1000, output: 10000}"]
    assert "at the spending limit" in ok(dirl(*priced, "recipe.teacher.max_dollars=2")).out
    spent = read("summary.json")["steps"]["teacher/traces"]
    assert (spent["asked"], spent["tokens"], spent["dollars"]) == (4, 1200, 2.28)  # 57 cents an episode
    assert read("teacher/traces/summary.json")["complete"]
    assert Counter(each["input"]["type"] for each in RunFolder("run/teacher/traces").records()) == {
        "a": 2,
        "b": 2,
    }

    ok(dirl(*priced, "recipe.teacher.max_tokens=1800"))
    assert read("summary.json")["steps"]["teacher/traces"]["asked"] == 6
    ok(dirl(*priced, "recipe.teacher.traces=10"))
    assert read("summary.json")["steps"]["teacher/traces"]["good"] == 10


def test_a_given_sft_set_replaces_the_first_two_stages(dirl):
    Path("released/data").mkdir(parents=True)
    fakes.questions(Path("released"), 1)

    def example(function):
        call = f'<tool_call>\n{{"name": "{function}", "arguments": {{}}}}\n</tool_call>'
        turns = [
            ("user", "<image>Where?"),
            ("assistant", call),
            ("user", "1"),
            ("assistant", "<answer>1</answer>"),
        ]
        conversations = [{"role": role, "content": content} for role, content in turns]
        return {"system": "Theirs.", "conversations": conversations, "images": ["0.png"], "tools": "[]"}

    Path("released/data/train.json").write_text(
        json.dumps([example("pointer.find"), example("robot.get_depth")])
    )
    ok(dirl("recipe.sft.data.path=released", "recipe.system_prompt=Ours."))
    steps = read("summary.json")["steps"]
    assert list(steps) == ["sft", "rl", "eval/sft", "eval/rl"]
    assert (steps["sft"]["examples"], steps["sft"]["with_other_tools"]) == (1, 1)
    (kept,) = read("sft/dataset/data/train.json")
    assert kept["system"] == notes("rl")[0]["system"] and kept["system"].startswith("Ours.\n")
    assert "tools" not in kept


def test_eval_checks_a_checkpoints_schemas_and_uses_its_prompt(dirl, toolshed, on_fakes):
    ok(dirl("stages=pointing", "recipe.system_prompt=Point."))
    (questions,) = Path("run/inputs").glob("pointing-*")
    model = Path("run/pointing/train/model")

    def evaluate(*more):
        student = ["policy=local", "policy._target_=tests.dirl.fakes.FakeStudent", f"policy.model={model}"]
        return toolshed("eval", "data=table", f"data.path={questions}", *student, *on_fakes, *more)

    refused = evaluate()
    assert refused.code == 2 and "new to it: judge.is_left, pointer.width" in refused.err
    assert "Did you mean 'pointer.find'" in evaluate("pipeline.functions=[pointer.fnd]").err
    assert "schema" not in ok(evaluate("pipeline.functions=[pointer.find]", "out=narrow")).out
    assert next(RunFolder("narrow").records())["messages"][0]["text"] == "Point."
    assert "trained with other tool schemas" in ok(evaluate("pipeline.check_schemas=false", "out=forced")).out
    (model / "toolshed.json").write_text("{}")
    assert "toolshed.json needs schema_hash" in evaluate().err
    (model / "toolshed.json").unlink()
    assert "no schema hash" in ok(evaluate("out=released")).out


def test_without_a_good_trace_sft_says_what_to_do(dirl):
    ran = dirl("policy.wrong_every=1", "recipe.sft.ratio=[0,1]")
    assert ran.code == 2 and "teacher/traces has no good trace" in ran.err
    assert not Path("run/pointing").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stages=[rl]", "Add sft to stages"),
        ("stages=[sfft]", "Did you mean 'sft'"),
        ("+recipe.rl.trainer.leson=x", "Did you mean 'lesson'"),
        ("recipe.rl.trainer._target_=no.such", "Cannot import recipe.rl.trainer._target_"),
        ("recipe.rl.data=missing.csv", "missing.csv does not exist"),
        ("recipe.teacher.max_dollars=5", "needs price.input"),
        ("recipe.sft.ratio=[0,0]", "leaves out both"),
        ("+recipe.keep.box=0.1", "Did you mean 'boxes'"),
        ("recipe.model=./nowhere", "does not exist"),
        ("shard.count=2", "no shard.count"),
    ],
)
def test_a_mistake_is_refused_before_any_stage_runs(dirl, override, message):
    ran = dirl(override)
    assert ran.code == 2 and message in ran.err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("task", "reward", "calls", "good"),
    [
        ("choice", 0.5, [], False),
        ("boxes", 0.31, [], True),
        ("grasp", 0.79, [], False),
        ("choice", 1, [("a.b", "{broken", "bad_call")], False),
        ("choice", 1, [("robot.capture_image", {}, "ok")], False),
        ("choice", 1, [("robot.capture_image", {}, "ok"), ("robot.execute_grasp", {}, "ok")], True),
    ],
)
def test_which_traces_are_good(task, reward, calls, good):
    record = {
        "status": "ok",
        "stop_reason": "answered",
        "input": {"task": task},
        "scores": {"reward": reward},
    }
    record["calls"] = [dict(zip(("name", "arguments", "outcome"), call, strict=True)) for call in calls]
    keep = {"reward": 0.5, "boxes": 0.3, "grasp": 0.8, "calls": 0}
    assert is_good(record, keep) == good
    assert not is_good(record, keep | {"calls": 3}) and not is_good(
        record | {"stop_reason": "max_turns"}, keep
    )
