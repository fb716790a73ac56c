"""A wording, the released checkpoint's choice and the mock robot, through `toolshed eval`."""

import json

import numpy as np
import pytest
import yaml
from PIL import Image

from tests.wording import invented
from toolshed.launch.cli import main
from toolshed.launch.config.compose import Composer
from toolshed.pipelines.evaluate.mock_robot import MockRobotEval
from toolshed.records import RunFolder
from toolshed.sdk.schema import describe_class
from toolshed.tool_manifest import get_tool_class

ASKED = "Which five points outline the grasp plane for the {}? Your answer should be as Grasp center: []."


def pick_up_cans(messages):
    steps = [
        {"name": "robot.capture_image", "arguments": {}},
        {"name": "robot.get_depth", "arguments": {}},
        {"name": "robot.execute_grasp", "arguments": {"grasp_pose": np.eye(4).tolist()}},
    ]
    turn = sum(message.role == "assistant" for message in messages)
    return steps[turn] if turn < 3 and " can " in messages[1].text else "<answer>Done.</answer>"


@pytest.fixture
def table(tmp_path):
    Image.new("RGB", (64, 48), "blue").save(tmp_path / "scene.png")
    rows = [
        {"question": ASKED.format(name), "answer": "x", "image": "scene.png"} for name in ("red can", "jar")
    ]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    return tmp_path / "rows.json"


def test_the_mock_robot_in_a_learned_wording(tmp_path, table, start_tools_once, ray_cluster):
    rows = [invented.sharegpt(*each) for each in invented.exchanges(invented.FIRST, 0)]
    (tmp_path / "set.json").write_text(json.dumps(rows))
    wording = str(tmp_path / "wording.yaml")
    assert main(["learn-wording", str(tmp_path / "set.json"), wording]) == 0
    toolkit = start_tools_once({"mock_robot": {"args": {"wording": wording}}})
    command = ["eval", "pipeline=mock_robot", "data=table", f"data.path={table}", f"out={tmp_path}/run"]
    command += ["policy=scripted", "policy.replies=tests.wording.test_evaluation:pick_up_cans"]
    command += ["cluster=existing", f"cluster.router_name={toolkit.router_name}", f"wording={wording}"]
    assert main(command) == 0

    run = RunFolder(tmp_path / "run")
    can, jar = run.sorted_records()
    assert (can["scores"]["reward"], jar["scores"]["reward"]) == (1, 0)
    system, order = can["messages"]
    assert (system["text"], run.info()["prompt"]["tools_prompt"]) == (invented.SYSTEM, invented.TOOLS_PROMPT)
    assert order["text"] == "Pick up the red can with the robot." and not order.get("images")
    assert "64x48" in can["calls"][0]["text"] and can["calls"][2]["text"] == "Got it, in 2.5 s."

    # What Toolshed has recorded teaches the same wording again.
    assert main(["learn-wording", str(run.path), str(tmp_path / "again.yaml")]) == 0
    again = yaml.safe_load((tmp_path / "again.yaml").read_text())
    assert again["prompt"] == {"system_prompt": invented.SYSTEM, "tools_prompt": invented.TOOLS_PROMPT}
    assert again["replies"]["robot.execute_grasp"] == invented.FIRST["robot.execute_grasp"]
    assert again["replies"]["robot.capture_image"]["ok"].startswith("Captured a {width}x{height} image.")


async def test_the_mock_robots_depth_is_estimated_where_none_is_measured(table):
    from types import SimpleNamespace

    from toolshed import ToolResult
    from toolshed.launch.config.settings import as_config

    async def estimate(tool, method, image):
        return ToolResult({"depth_map": np.ones(image.size[::-1]), "focal_length_px": 70.0})

    settings = Composer("eval").compose(["pipeline=mock_robot", "data=table", f"data.path={table}"])
    pipeline = MockRobotEval(as_config(settings | {"out": str(table.parent / "run")}))
    fake_toolkit = SimpleNamespace(specs={"depth_estimator": None}, acall_tool=estimate)
    episode = SimpleNamespace(toolkit=fake_toolkit, context={})
    await pipeline.prepare_episode(next(pipeline.samples()), episode)
    reply = get_tool_class("mock_robot")().get_depth(**episode.context)
    assert (reply.value["depth_map"].shape, reply.value["focal_length_px"]) == ((48, 64), 70)


def test_the_mock_robot_needs_its_tool_and_an_object(table, capsys):
    command = ["eval", "pipeline=mock_robot", "data=table", f"data.path={table}", "policy=guess", "--dry-run"]
    command += [f"out={table.parent}/run"]
    assert main(command) == 2 and "needs the tool mock_robot" in capsys.readouterr().err
    table.write_text(table.read_text().replace("grasp plane for the jar", "jar"))
    assert (
        main([*command, "+tools.mock_robot={}"]) == 2 and "cannot become an order" in capsys.readouterr().err
    )


def test_one_choice_gives_the_released_checkpoint_its_tools_and_words():
    settings = Composer("eval").compose(["policy=spacetools"])
    assert (settings["policy"]["name"], settings["policy"]["model"]) == ("served", "siyich/spacetools-ckpt")
    args = {name: tool["args"] for name, tool in settings["tools"].items()}
    assert {each.pop("wording") for each in args.values()} == {"spacetools"}
    assert sum(len(describe_class(get_tool_class(name), args[name]).listed()) for name in args) == 11
    assert args["roborefer"]["no_output_vars"] and args["grasp_generator"]["approach"] == [0, 0.7, 0.3]
    assert (args["bounding_box"]["remove_outliers"], args["bounding_box"]["upright"]) == (False, False)
