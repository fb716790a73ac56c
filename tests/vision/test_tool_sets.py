import inspect
import re
import subprocess
import sys
from importlib.resources import files

import pytest

from toolshed import get_tool_class, load_tool_configs
from toolshed.runtime.cluster.planner import Node, plan
from toolshed.runtime.config import EnvRecipe, parse_tool_configs
from toolshed.runtime.envs.builder import import_test
from toolshed.sdk.base import BaseTool
from toolshed.sdk.schema import describe_class
from toolshed.tools._vision.models import _ALTERNATIVES

SETS = {path.stem: load_tool_configs(path.stem) for path in files("toolshed.conf").glob("tools/*.yaml")}
ELEVEN = {
    *("roborefer.detect_one", "roborefer.detect_all", "vlm.detect_one", "vlm.detect_all"),
    *("sam2.segment_from_point", "sam2.segment_from_points"),
    *("depth_estimator.estimate_depth", "depth_estimator.estimate_depth_with_pointcloud"),
    *("bounding_box.compute_bbox", "grasp_generator.compute_grasp", "vision_ops.index_at"),
}
ROBOT = {
    *("robot.capture_image", "robot.get_depth", "robot.get_depth_with_pointcloud", "robot.execute_grasp"),
    *("robot.place_object_at_2d_location", "robot.place_object_at_3d_location"),
}


def tools(name):
    for key, config in parse_tool_configs(SETS[name]).items():
        yield get_tool_class(key, import_path=config.import_path), config


def functions(name):
    specs = [describe_class(tool, config.args) for tool, config in tools(name)]
    return [schema["function"] for spec in specs for schema in spec.openai_schemas(use_image_by_index=True)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("paper_pointing", {"roborefer.detect_one"}), ("paper_11", ELEVEN), ("paper_17", ELEVEN | ROBOT)],
)
def test_the_papers_sets_expose_exactly_its_functions(name, expected):
    assert sorted(function["name"] for function in functions(name)) == sorted(expected)


def test_the_papers_functions_take_its_arguments():
    found = {one["name"]: set(one["parameters"]["properties"]) for one in functions("paper_11")}
    assert found["bounding_box.compute_bbox"] == {"point_cloud", "mask", "focal_length_px"}
    assert found["sam2.segment_from_point"] == {"x", "y", "image_index"}
    assert found["vlm.detect_all"] == found["roborefer.detect_one"] == {"obj_name", "image_index"}
    assert found["vision_ops.index_at"] == {"data", "u", "v"}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", SETS)
def test_each_set_is_valid_described_and_fits_its_gpus(name):
    for tool, config in tools(name):
        accepted = {*inspect.signature(tool).parameters, *inspect.signature(BaseTool).parameters}
        assert set(config.args) <= accepted
        if config.resources.num_gpus or config.gpu_memory_gb:
            assert config.gpu_memory_gb and config.env_recipe.requirements
    for function in functions(name):
        assert function["description"]
        assert all(entry["description"] for entry in function["parameters"]["properties"].values())
    gpus = 8 if name == "paper_training" else 2
    assert plan(parse_tool_configs(SETS[name]), [Node("node", 8 * gpus, gpus, 80)]).gpus <= gpus


def test_a_tool_has_one_recipe_in_all_sets():
    """Its environment is found by its name alone."""
    recipes = {}
    for tool_set in SETS.values():
        for name, config in tool_set.items():
            if "env_recipe" in (config or {}):
                assert recipes.setdefault(name, config["env_recipe"]) == config["env_recipe"]
    assert all(import_test(EnvRecipe(**recipe)) for recipe in recipes.values())
    assert {"vlm", "roborefer", "grasp_generator", "sam2", "depth_estimator", "detector"} <= set(recipes)


def test_a_set_gives_code_the_time_of_the_tools_that_it_calls():
    configs = parse_tool_configs(SETS["cpu_code"])
    assert configs["code_executor"].timeout == max(config.timeout for config in configs.values())


@pytest.mark.parametrize("name", SETS)
def test_each_model_of_a_set_has_an_alternative_for_when_it_cannot_be_loaded(name):
    for tool, config in tools(name):
        for model in getattr(tool, "models", lambda _: [])(config.args):
            assert "tools" in _ALTERNATIVES[model] and model not in _ALTERNATIVES[model]
            assert set(re.findall(r"tools=(\w+)", _ALTERNATIVES[model])) <= set(SETS) - {name}


def test_the_demo_downloads_two_models():
    models = [
        name for tool, config in tools("demo") if hasattr(tool, "models") for name in tool.models(config.args)
    ]
    assert models == ["facebook/detr-resnet-50", "facebook/sam2.1-hiera-tiny"]


def test_describing_the_tools_loads_neither_torch_nor_ray():
    code = (
        "import sys, toolshed; from toolshed.sdk.schema import describe_class\n"
        "for name in 'detector sam2 depth_estimator vlm roborefer bounding_box vision_ops'.split():\n"
        "    describe_class(toolshed.get_tool_class(name))\n"
        "print([name for name in ('torch', 'transformers', 'ray') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
