"""`toolshed eval`, `score` and `compare`, without tools."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.evaluation.tables import data_uri, evaluate, letters, paper_copy, parrot, png, table, write_rows
from toolshed.agent import ProviderFault, ToolCall
from toolshed.launch.cli import main

faults_left = Counter()
turns_taken = Counter()


def unsteady(messages):
    name = messages[-1].text.split()[0]
    turns_taken[name] += 1
    if faults_left[name] > 0:
        faults_left[name] -= 1
        raise ProviderFault("The server is away.")
    return parrot(messages)


def right_once_in_four(messages):
    turns_taken[question := messages[-1].text] += 1
    return "A" if question.startswith("Q0") or turns_taken[question] == 1 else "B"


def endless(messages):
    return ["Let me look at A", ToolCall("look", {})]


def unsteady_run(tmp_path, **faults):
    turns_taken.clear()
    faults_left.clear()
    faults_left.update(faults)
    data = f"data.path={letters(tmp_path / 'q.jsonl', 4)}"
    return evaluate(tmp_path / "run", data, "pipeline.retries=1", script=f"{__name__}:unsteady")


def test_the_papers_table_stands_below_health_and_beside_the_papers_figures(tmp_path, capsys):
    status, run = evaluate(tmp_path / "run", "data=paper", f"data.path={paper_copy(tmp_path / 'copy')}")
    lines = table(run)
    assert status == 0
    assert {name: (one["n"], one["value"], one["paper"]) for name, one in lines.items() if one["paper"]} == {
        "RoboSpatial VQA": (2, 100, 79.38),
        "RoboSpatial Vacant": (2, 50, 52.46),
        "RoboSpatial overall": (4, 75, 70.0),
        "BLINK depth": (2, 50, 90.32),
        "RefSpatial": (8, 50, 53.07),  # the mean of 100, 50 and 0, where the samples' mean is 62.5
        "CV-Bench 2D": (2, 100, 94.92),
        "CV-Bench 3D": (2, 0, 96.0),
        "Pose IoU": (2, 50, 34.37),
        "Grasp MACE": (2, 100, 43.06),
        "Grasp SR": (2, 100, 50.0),
    }
    nce = lines["Grasp NCE (lower is better)"]
    assert (nce["value"], nce["published"]["value"]) == (0, 0.8)
    assert [name for name, one in lines.items() if one["published"]] == [nce["name"]]
    shown = capsys.readouterr().out
    assert shown.index("Unreadable answers: 2") < shown.index("RoboSpatial VQA")
    assert "As published" in shown and "blinkdepth 2 of 124" in shown
    assert next(run.records())["messages"][0]["text"] == "The set's own prompt."


def test_a_fault_is_rerun_and_never_scored(tmp_path, capsys):
    status, run = unsteady_run(tmp_path, Q0=1, Q1=2)
    summary = run.summary()
    assert status == 1 and not summary["complete"] and "INCOMPLETE" in capsys.readouterr().out
    assert (summary["health"]["faults"], summary["health"]["rerun"]) == (1, 2)
    assert (summary["headline"]["n"], summary["headline"]["score"]) == (3, 100)
    assert main(["score", str(run.path)]) == main(["compare", str(run.path), str(run.path)]) == 1

    status, run = unsteady_run(tmp_path)
    assert status == 0 and turns_taken == {"Q1": 1} and run.summary()["headline"]["n"] == 4


def test_a_missing_image_stops_the_run_before_any_turn(tmp_path, capsys):
    turns_taken.clear()
    rows = [{"question": "Q", "answer": "A", "image": image} for image in (data_uri(), "gone.png")]
    data = f"data.path={write_rows(tmp_path / 'q.jsonl', rows)}"
    status, run = evaluate(tmp_path / "run", data, script=f"{__name__}:unsteady")
    assert status != 0 and not turns_taken and not run.exists()
    assert "line 2: the image 'gone.png' is missing" in capsys.readouterr().err


def test_an_edited_row_is_asked_again_on_resume(tmp_path):
    evaluate(tmp_path / "run", f"data.path={letters(tmp_path / 'q.jsonl', 4)}")
    edited = letters(tmp_path / "q.jsonl", 3, lambda number: "AAB"[number])
    _, run = evaluate(tmp_path / "run", f"data.path={edited}")
    assert [record["output"]["answer"] for record in run.sorted_records()] == ["A", "A", "B"]
    assert next(run.records())["messages"][0]["text"].endswith("Answer from the image alone.")


def test_a_turn_limit_is_counted_and_its_musing_is_no_answer(tmp_path):
    data = f"data.path={letters(tmp_path / 'q.jsonl', 2)}"
    status, run = evaluate(
        tmp_path / "run", data, "pipeline.limits.max_turns=2", script=f"{__name__}:endless"
    )
    summary = run.summary()
    assert status == 0 and (summary["headline"]["n"], summary["headline"]["score"]) == (2, 0)
    assert summary["health"]["turn_limits"] == summary["health"]["unreadable"] == 2


def test_repeats_give_pass_at_k_and_the_share_of_equal_groups(tmp_path):
    turns_taken.clear()
    data = f"data.path={letters(tmp_path / 'q.jsonl', 4)}"
    _, run = evaluate(tmp_path / "run", data, "pipeline.repeats=4", script=f"{__name__}:right_once_in_four")
    repeats = run.summary()["repeats"]
    assert {one["k"]: one["value"] for one in repeats["pass_at"]} == {1: 43.75, 2: 62.5, 4: 100}
    assert repeats["equal_rewards"]["value"] == 25
    assert (table(run)["All questions"]["n"], table(run)["All questions"]["clusters"]) == (4, 2)


def test_shards_add_up_to_the_whole_run(tmp_path):
    data = f"data.path={letters(tmp_path / 'q.jsonl', 7, lambda number: 'AB'[number % 3 == 0])}"
    (_, whole), (status, merged) = (
        evaluate(tmp_path / "a", data),
        evaluate(tmp_path / "b", data, "shard.count=2"),
    )
    assert status == 0 and merged.summary() == whole.summary()


def test_score_restores_the_scores_from_the_replies_alone(tmp_path, capsys):
    data = letters(tmp_path / "q.jsonl", 4, lambda number: "AB"[number % 2])
    _, run = evaluate(tmp_path / "run", f"data.path={data}")
    summary, records = run.summary(), list(run.records())
    data.unlink()
    write_rows(run.path / "records.jsonl", [record | {"scores": {"reward": 0.3}} for record in records])
    assert main(["score", str(run.path)]) == 0
    assert (run.summary(), list(run.records())) == (summary, records)
    assert "4 of 4 samples changed" in capsys.readouterr().err

    write_rows(run.path / "records.jsonl", records[:3])  # as an interrupted run leaves it
    (run.path / "summary.json").unlink()
    assert main(["score", str(run.path)]) == 1 and run.summary()["health"]["not_run"] == 1


def wrong_on_the_last(messages):
    return "B" if messages[-1].text.startswith("Q19 ") else "A"


def test_compare_pairs_questions_and_lists_the_flips(tmp_path, capsys):
    data = letters(tmp_path / "q.jsonl", 20, lambda number: "B" if number < 12 else "A")
    evaluate(tmp_path / "a", f"data.path={data}")
    shuffled = tmp_path / "other.jsonl"
    shuffled.write_text("\n".join(data.read_text().splitlines()[:0:-1]))
    evaluate(tmp_path / "b", f"data.path={shuffled}", script=f"{__name__}:wrong_on_the_last")
    capsys.readouterr()
    assert main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    overall = result["table"][-1]
    assert (result["paired"], result["only_a"], overall["clusters"]) == (19, 1, 10)
    assert 0 < overall["low"] < overall["value"] == pytest.approx(100 * 10 / 19)
    assert Counter(flip["change"] for flip in result["flipped"]) == {"gained": 11, "lost": 1}
    assert main(["compare", str(tmp_path / "a"), str(tmp_path / "b")]) == 0
    assert "q/00019" in capsys.readouterr().out.partition("Right in A only")[2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "Choose what answers"),
        (["policy=served"], "policy.model"),
        (["policy=guess", "pipeline.repeats=0"], "repeats"),
    ],
)
def test_wrong_settings_end_the_command_with_their_fix(tmp_path, capsys, overrides, message):
    assert evaluate(tmp_path / "run", *overrides, script=None)[0] != 0
    assert message in capsys.readouterr().err


def test_a_run_without_tools_loads_no_ray(tmp_path):
    argv = [
        "eval",
        "policy=guess",
        f"data.path={letters(tmp_path / 'q.jsonl', 2)}",
        f"out={tmp_path / 'run'}",
    ]
    code = f"import sys; from toolshed.launch.cli import main; sys.exit(main({argv}) or 'ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_compare_pairs_a_question_whatever_its_scorer_and_its_images_storage(tmp_path, capsys):
    (tmp_path / "a.png").write_bytes(png())
    rows = [{"question": "How many? say: 3", "answer": truth, "image": "a.png"} for truth in "334"]
    data = write_rows(tmp_path / "q.jsonl", rows)
    evaluate(tmp_path / "a", f"data.path={data}")
    rows = [row | {"image": data_uri(), "question": f"<image>{row['question']}"} for row in rows]
    rows[2]["image"] = data_uri(90)
    evaluate(tmp_path / "b", f"data.path={write_rows(tmp_path / 'other.jsonl', rows)}", "data.task=text")
    capsys.readouterr()
    assert main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["paired"], result["only_a"], result["only_b"]) == (2, 1, 1)
    assert "another scorer in B than in A: 2" in result["notes"][-1]
