"""The simulated robot with a scene for each episode, and its reward."""

import dataclasses

import numpy as np
import pytest

from toolshed import Episode
from toolshed.datasets import Dataset
from toolshed.errors import InputError, ToolFault
from toolshed.scoring import ScorerInput
from toolshed.sdk.schema import describe_class
from toolshed.sim import make_scene
from toolshed.sim.robot import SimulatedRobot
from toolshed.sim.tasks import main, reward
from toolshed.tools.robot import RobotToolWith3dPlacement

SEED, SIZE = 2, (160, 120)
TARGET, SUPPORT = 0, 2  # two boxes of that scene


@pytest.fixture(scope="module")
def robot():
    return SimulatedRobot(size=SIZE)


def scored(truth, sessions):
    return reward(ScorerInput(answer="done", response="done", truth=truth, sessions=sessions))


def test_a_model_sees_the_real_robots_functions():
    simulated, real = describe_class(SimulatedRobot), describe_class(RobotToolWith3dPlacement)
    assert simulated.openai_schemas(True) == real.openai_schemas(True)


def test_each_episode_has_its_own_scene_and_is_rewarded_by_the_physics(robot):
    scene = make_scene(SEED, SIZE)
    target, support = scene.objects[TARGET], scene.objects[SUPPORT]
    grasp = {"grasp_pose": scene.true_grasp(TARGET).pose.tolist()}
    lifts, stacks, looks = (
        Episode(None, local_tools=[robot], context={"scene_seed": SEED}) for _ in range(3)
    )
    for episode in (lifts, stacks):  # in one scene, the second would find the gripper full
        assert episode.call("robot.execute_grasp", grasp).value["success"]
    stacks.call("robot.place_object_at_3d_location", {"placement_point_3d": support.centre.tolist()})
    assert np.array_equal(looks.call("robot.capture_image").image[0], scene.image)

    ends = [episode.close_sessions() for episode in (lifts, stacks, looks)]
    assert [scored(f"hold {target.name}", end)["reward"] for end in ends] == [1, 0, 0]
    assert [scored(f"put {target.name} on {support.name}", end)["reward"] for end in ends] == [0, 1, 0]
    assert scored(f"hold {support.name}", ends[0]) == {
        "reward": 0,
        "reached": False,
        "disturbed": 1,
        "readable": True,
    }
    assert all(each["rests_on"] == ["table"] for each in ends[2]["robot"]["objects"].values())
    assert not lifts.had_side_effects and scored("hold red box", {})["reward"] == 0
    with pytest.raises(InputError, match="Unknown object in the truth"):
        scored("hold the moon", ends[0])


@pytest.mark.parametrize("context", [{}, {"scene_seed": -1}, {"scene_seed": 1.5}, {"scene_seed": True}])
def test_an_episode_without_a_valid_seed_gets_no_scene(robot, context):
    with pytest.raises(ToolFault, match="scene_seed is"):
        Episode(None, local_tools=[robot], context=context).call("robot.capture_image")


def test_the_reward_refuses_what_it_cannot_judge():
    sample = ScorerInput(answer="", response="", truth="hold red box")
    with pytest.raises(InputError, match="sim_episodes"):
        reward(dataclasses.replace(sample, calls=[{"name": "robot.execute_grasp", "outcome": "ok"}]))
    with pytest.raises(InputError, match="hold OBJECT"):
        reward(dataclasses.replace(sample, truth="B"))


@pytest.mark.slow
def test_the_table_of_tasks_reads_as_a_data_set(tmp_path):
    path = tmp_path / "tasks.parquet"
    assert main([str(path), "--count", "1", "--first-seed", "3"]) == 0
    (question,) = Dataset(path=str(path), task="toolshed.sim.tasks:reward")
    names = [each.name for each in make_scene(question.extra["scene_seed"], SIZE).objects]
    assert question.truth.removeprefix("hold ") in names and len(question.pictures) == 1
