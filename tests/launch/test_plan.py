"""`toolshed plan`, on records whose right answer is known."""

import json

import pytest
import yaml

from toolshed.errors import ConfigError, InputError
from toolshed.launch.commands.plan import main
from toolshed.records import RunFolder
from toolshed.records.shared import SharedWriter

TOOLS = {
    "sam": {"import_path": "a:Sam", "num_actors": 3, "resources": {"num_gpus": 0.5}},
    "depth": {"import_path": "a:Depth", "num_actors": 3, "gpu_memory_gb": 20},
    "boxes": {"import_path": "a:Boxes"},
}


def call(name, worker, run_s, at, source="computed"):
    times = {"started_at": at, "ended_at": at + 1, "run_s": run_s}
    return {"name": name, "worker": worker, "source": source, **times}


def write_run(folder, rollouts=3, config=None):
    """An image costs 0.4 s and a point 0.02 s; a group's cloud costs 0.4 s, and a box 0.01 s."""
    writer = SharedWriter(RunFolder(folder), config or {"tools": TOOLS}, {"settings": {}})
    for prompt in range(6):
        for rollout in range(rollouts):
            slot, noise = prompt % 3, prompt * 1e-9
            # The first call of a group runs alone, and the others in one batch.
            batch_s = (0.02 * (rollouts - 1) if rollout else 0.42) + noise
            calls = [
                call("segmenter.segment", f"sam/{slot}", batch_s, 10 * prompt + bool(rollout) / 10),
                call("depth.lift", f"depth/{slot}", 0.4 + noise, 10 * prompt)
                if not rollout
                else call("depth.lift", "", 0, 10 * prompt, "cache"),
                call("boxes.fit", "boxes/0", 0.01 + noise + rollout * 1e-11, 10 * prompt + 2),
                call("boxes.nothing", "", 0, 10 * prompt + 4),
            ]
            record = {"id": f"{prompt}/{rollout}", "status": "ok", "group": str(prompt), "calls": calls}
            writer.append(record)
    return folder


@pytest.fixture
def plan(capsys):
    def plan(*argv):
        assert main([*map(str, argv), "--json"]) == 0
        found = json.loads(capsys.readouterr().out)
        return found | {"replicas": {row["tool"]: row["replicas"] for row in found["tools"]}}

    return plan


def test_it_tells_what_rollouts_share_from_what_each_adds(tmp_path, plan):
    found = plan(write_run(tmp_path), "--prompts=32", "--rollouts=5", "--gpus=2")
    assert found["step_s_now"] == pytest.approx(11 * (0.4 + 5 * 0.02) + 0.01, rel=1e-3)
    # Two cards hold three halves for `sam` and two quarters for `depth`.
    assert found["replicas"] == {"sam": 3, "depth": 2, "boxes": 1}
    assert found["step_s"] == pytest.approx(16 * 0.4 + 0.01, rel=1e-3)


def test_groups_that_each_ran_as_one_batch_still_show_what_they_share(tmp_path, plan):
    writer = SharedWriter(RunFolder(tmp_path), {"tools": TOOLS}, {"settings": {}})
    for number in range(18):
        prompt = number // 3
        made = call("segmenter.segment", f"sam/{prompt % 3}", 0.46 + prompt * 1e-9, prompt) | {"kept_s": 0.4}
        writer.append({"id": str(number), "status": "ok", "group": str(prompt), "calls": [made]})
    found = plan(tmp_path, "--prompts=32", "--rollouts=5", "--gpus=3")
    assert found["step_s_now"] == pytest.approx(11 * (0.4 + 5 * 0.02), rel=1e-3)


def test_a_measured_peak_replaces_the_guess(tmp_path, plan, capsys):
    (write_run(tmp_path) / "summary.json").write_text('{"peak_gpu_memory_gb": {"sam": 4.5}}')
    found = plan(tmp_path, "--prompts=32", "--rollouts=5", "--gpus=1")
    assert found["replicas"] == {"sam": 4, "depth": 3, "boxes": 1} and "80 GB of 80 GB" in found["packing"]
    assert main([str(tmp_path), "--gpus=1"]) == 0
    assert "++tools.sam.gpu_memory_gb=5 ++tools.sam.num_actors=" in capsys.readouterr().out


def test_prompts_that_a_warm_cache_answered_do_not_make_the_tools_look_quick(tmp_path, plan, capsys):
    cold = plan(write_run(tmp_path), "--prompts=32", "--gpus=2")["step_s_now"]
    cached = [call(name, "", 0, 0, "disk") for name in ("segmenter.segment", "depth.lift", "pointer.point")]
    with (tmp_path / "records.jsonl").open("a") as file:
        for number in range(18):
            record = {"id": str(number), "status": "ok", "group": f"warm {number // 3}", "calls": cached}
            print(json.dumps(record), file=file)
    assert plan(tmp_path, "--prompts=32", "--gpus=2")["step_s_now"] == pytest.approx(cold, rel=0.01)
    main([str(tmp_path), "--gpus=2"])
    assert "every call of pointer" in capsys.readouterr().err


def test_a_run_without_groups_says_that_it_shows_no_sharing(tmp_path, capsys):
    assert main([str(write_run(tmp_path, rollouts=1)), "--rollouts=5", "--gpus=4"]) == 0
    assert "assumes that rollouts share no work" in capsys.readouterr().out


def test_what_cannot_be_planned_says_why(tmp_path, plan):
    run = write_run(tmp_path / "trainer", config={"out": "x"})
    with pytest.raises(ConfigError, match=r"boxes, depth, sam.*--tools"):
        plan(run)
    (tmp_path / "tools.yaml").write_text(yaml.safe_dump(TOOLS))
    with pytest.raises(ConfigError, match="do not fit the GPUs"):
        plan(run, "--tools", tmp_path / "tools.yaml")
    assert plan(run, "--tools", tmp_path / "tools.yaml", "--gpus=8")["prompts"] == 6
    with pytest.raises(InputError, match="No call in this run was computed"):
        plan(write_run(tmp_path / "empty", rollouts=0))
    with pytest.raises(InputError, match="not a run folder"):
        plan(tmp_path)
