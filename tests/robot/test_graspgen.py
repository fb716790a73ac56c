"""The GraspGen adapter, against a fake with the interface of `grasp_gen.grasp_server`."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.robot.layouts import SMALL, from_above, standing
from toolshed.errors import ConfigError, MissingExtra
from toolshed.geometry import cloud_from_depth
from toolshed.grasping.graspgen import FRANKA, REPOSITORY
from toolshed.grasping.gripper import transform
from toolshed.sim import Simulator
from toolshed.sim.layout import Layout
from toolshed.tools.grasp_generator import GraspGeneratorTool


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "graspgen_franka_panda.yml"
    path.write_text("franka_panda")
    return path


@pytest.fixture
def fake(config, monkeypatch):
    import torch

    state = SimpleNamespace(poses=None, scores=None, calls=[])

    class FakeSampler:
        def __init__(self, cfg):
            self.cfg = cfg

        @staticmethod
        def run_inference(
            object_pc,
            grasp_sampler,
            grasp_threshold=-1.0,
            num_grasps=200,
            topk_num_grasps=-1,
            min_grasps=40,
            max_tries=6,
            remove_outliers=True,
        ):
            assert type(object_pc) is np.ndarray and isinstance(grasp_sampler, FakeSampler)
            state.calls.append((object_pc, num_grasps, topk_num_grasps, torch.rand(1).item()))
            return torch.tensor(state.poses, dtype=torch.float32), torch.tensor(state.scores)

    def load_grasp_cfg(gripper_config):
        weights, data = (
            SimpleNamespace(checkpoint=gripper_config),
            SimpleNamespace(gripper_name=config.read_text()),
        )
        return SimpleNamespace(data=data, eval=weights, discriminator=weights)

    module = SimpleNamespace(GraspGenSampler=FakeSampler, load_grasp_cfg=load_grasp_cfg)
    monkeypatch.setitem(sys.modules, "grasp_gen.grasp_server", module)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    return state


def test_the_most_confident_grasp_that_passes_the_checks_wins(fake, config):
    layout = Layout((standing((0.04, 0.04, 0.05)), standing((0.03, 0.03, 0.05), (0.05, 0), colour="blue")))
    with contextlib.closing(Simulator(layout, SMALL)) as simulator:
        scene = simulator.truth()
    from_below = from_above(0, 0, 0.3) @ np.diag([1, -1, -1, 1])
    poses = [
        from_below,
        from_above(0, 0, 0.0, 1.57),
        from_above(0, 0, 0.03),
        *[from_above(0, 0, z, 1.57) for z in (0.03, 0.035)],
    ]
    fake.poses, fake.scores = scene.table_pose @ np.array(poses), [0.99, 0.98, 0.97, 0.6, 0.75]
    tool = GraspGeneratorTool(str(config))
    arguments = (
        cloud_from_depth(scene.depth, scene.camera),
        scene.objects[0].mask,
        scene.image,
        scene.camera.fx,
    )
    value = tool.compute_grasp(*arguments).value
    assert (value["grasp_confidence"], value["rejected"]) == (0.75, {"approach": 1, "support": 1, "scene": 1})
    np.testing.assert_allclose(value["grasp_pose"], fake.poses[-1], atol=1e-6)

    points, samples, kept, drawn = fake.calls[0]
    assert (points.dtype, samples, kept) == (np.float32, 200, 100) and 500 < len(points) <= 3500
    assert np.abs(transform(layout.camera_to_world, points) - [0, 0, 0.025]).max() < 0.026
    tool.compute_grasp(*arguments)
    tool.compute_grasp(*arguments, _seed=1)
    assert drawn == fake.calls[1][-1] != fake.calls[2][-1]

    statuses, all_poses = [], fake.poses
    for count in (5, 3, 1):
        fake.poses, fake.scores = all_poses[:count], [0.9] * count
        statuses.append(tool.compute_grasp(*arguments).facts["status"])
    assert statuses == ["found", "collision", "approach"]


def test_another_gripper_needs_its_sizes(fake, config):
    config.write_text("robotiq_2f_140")
    with pytest.raises(ConfigError, match="robotiq_2f_140"):
        GraspGeneratorTool(str(config))


def test_a_missing_model_is_an_error_and_not_the_other_planner(config):
    with pytest.raises(ConfigError, match="GraspGenModels"):
        GraspGeneratorTool(str(config.with_name("absent.yml")))
    with pytest.raises(MissingExtra, match="toolshed env create grasp_generator"):
        GraspGeneratorTool(str(config))


@pytest.fixture
def hub(config, monkeypatch):
    """A fake of the hub, with the layout of GraspGen's repository. Gives the files that were fetched."""
    fetched, published = [], config.with_name("published.yml")
    published.write_text("{eval: {checkpoint: gen.pth}, discriminator: {checkpoint: dis.pth}}")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name: fetched.append(name) or published)
    return fetched


@pytest.mark.parametrize("name", [FRANKA, "toolshed/tools/graspgen_franka_panda.yml", None])
def test_the_franka_file_and_its_weights_are_fetched_for_a_worker_with_a_card(fake, hub, monkeypatch, name):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert not GraspGeneratorTool().version.startswith("published.yml") and not hub  # outside a worker
    monkeypatch.setenv("TOOLSHED_ROUTER_NAME", "tools")
    assert GraspGeneratorTool(name).version.startswith("published.yml")
    assert hub == [(REPOSITORY, file) for file in (FRANKA, "checkpoints/gen.pth", "checkpoints/dis.pth")]
    assert GraspGeneratorTool.models({"gripper_config": name, "backend": "graspgen"}) == [REPOSITORY]


def test_a_worker_with_a_card_and_no_graspgen_does_not_fall_back(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("TOOLSHED_ROUTER_NAME", "tools")
    with pytest.raises(MissingExtra, match="backend: antipodal"):
        GraspGeneratorTool()
    assert GraspGeneratorTool(backend="antipodal").models({"backend": "antipodal"}) == []
