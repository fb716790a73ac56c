"""Programs written for the original Toolshed keep working. docs/migrating.md lists what differs."""

import inspect
import pkgutil
import re
from unittest import mock

import pytest
from PIL import Image

import toolshed
from toolshed import agent_step_types
from toolshed.agent import ScriptedProvider, create_tool_agent
from toolshed.agent.providers import PROVIDERS
from toolshed.launch.launch_toolkit import main as launch
from toolshed.prompts import coordinate_conventions, spatial_reasoning, variables
from toolshed.runtime.config import parse_tool_configs
from toolshed.tool_manifest import TOOL_MANIFEST

R = "router_name='toolshed_router', namespace='toolshed'"
SIGNATURES = f"""
:start_toolkit(tool_configs, {R}, ray_address=None, detached=False, dashboard=False, dashboard_port=7001, \
placement_group=None, placement_group_size=None)
:get_toolkit({R})
:shutdown_toolkit({R})
:list_available_tools()
:get_tool_class(tool_name, *, import_path)
:ToolkitClient({R})
:ToolkitClient.call_tool(self, tool_name, method_name)
:ToolkitClient.get_per_actor_stats(self, tool_name)
:ToolkitClient.get_documentation(self, active_only=True, for_code_execution=True)
:ToolkitClient.export_openai_schemas(self, timeout=30, include_code_executor=False, use_image_by_index=False)
.tool_result:ToolResult(value, *, text, image, video, variables, is_error=False)
.tools.base:BaseTool(no_output_image=False, no_output_vars=False, exclude_methods=None, \
exclude_behavior='warn')
.tools.base:tool_method(*, requires_image_output=False, requires_var_output=False)
:CodeExecutor({R}, auto_connect=True)
:CodeExecutor.exec(self, code)
.agent:create_tool_agent(toolkit, provider='openai', model=None, enable_variables=True, \
inject_variable_instructions=True, hide_tool_images=False, keep_dots_in_tool_names=False)
.agent:ToolAgent.create_session(self, session_id, initial_images=None)
.agent:ToolAgent.get_response(self, session_id, max_iterations=5)
.agent:ToolAgent.get_response_async(self, session_id, max_iterations=5, track_steps=False, step_callback=None)
.agent:ToolAgent.quick_query(self, text, images, system_prompt)
.agent:ConversationSession.add_system_message(self, text)
.agent:ConversationSession.add_user_message(self, text, images=None)
.prompts.variables:get_variable_prompt(has_code_executor)
.tools.vlm:VLMTool(model_name='allenai/Molmo-7B-D-0924', dtype, use_8bit_quantization=False)
.tools.roborefer:RoboreferTool(model_path, precision='fp16', dtype=None)
.tools.sam2:Sam2SegmentationTool(model_id='facebook/sam2.1-hiera-small', device=None)
.tools.depth_estimator:DepthEstimatorTool(checkpoint_path)
.tools.grasp_generator:GraspGeneratorTool(gripper_config)
.tools.code_executor_tool:CodeExecutorTool(router_name, namespace)
.tools.robot:RobotTool(robot_api_url)
.tools.real_depth:DepthEstimatorTool(robot_api_url)
""".strip().splitlines()


@pytest.mark.parametrize("line", SIGNATURES, ids=lambda line: line.partition("(")[0])
def test_arguments_keep_their_names_order_and_defaults(line):
    path, written = re.fullmatch(r"(.+?)\((.*)\)", line).groups()
    ours = inspect.signature(pkgutil.resolve_name(f"toolshed{path}")).parameters
    by_position = [name for name, each in ours.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    words = written.split(", ") if written else []
    leading = [word.partition("=")[0] for word in words[: words.index("*") if "*" in words else None]]
    assert by_position[: len(leading)] == leading
    for name, _, default in (word.partition("=") for word in words if word != "*"):
        assert name in ours and default in ("", repr(ours[name].default))


def test_the_manifest_names_the_same_classes():
    classes = """vlm=vlm:VLMTool roborefer=roborefer:RoboreferTool sam2=sam2:Sam2SegmentationTool
        depth_estimator=depth_estimator:DepthEstimatorTool grasp_generator=grasp_generator:GraspGeneratorTool
        bounding_box=bounding_box:BoundingBoxTool code_executor=code_executor_tool:CodeExecutorTool
        vision_ops=vision_ops:VisionOpsTool visual_io=visual_io:VisualIO calculator=calculator:CalculatorTool
        greeting=greeting:GreetingTool robot=robot:RobotTool mock_robot=mock_robot:MockRobotTool
        real_depth_estimator=real_depth:DepthEstimatorTool"""
    for name, path in (pair.split("=") for pair in classes.split()):
        assert TOOL_MANIFEST[name] == f"toolshed.tools.{path}" and name in toolshed.list_available_tools()
        assert toolshed.get_tool_class(name).__name__ == path.partition(":")[2]


def test_config_keys_and_shipped_sets():
    config = {"num_actors": 2, "resources": {"num_gpus": 0.3}, "conda_env": "a", "timeout": 600, "args": {}}
    own, plain = parse_tool_configs({"own": config | {"import_path": "a.b:C"}, "sam2": {}}).values()
    assert (own.resources.num_gpus, own.conda_env, plain.num_actors, plain.timeout) == (0.3, "a", 1, 30)
    for name in ("minimal", "vision_minimal", "vision_full_molmo", "vision_robot", "vision_full"):
        configs = parse_tool_configs(toolshed.load_tool_configs(f"configs/{name}.json"))
        assert {each.num_actors for each in configs.values()} == {1}
    gpus = {name: each.resources.num_gpus for name, each in configs.items() if each.resources.num_gpus}
    assert gpus == {"roborefer": 1, "sam2": 0.3, "depth_estimator": 0.3, "grasp_generator": 0.2}


def test_the_names_of_shipped_configs_give_the_originals_tools():
    def tools_of(name):
        return set(toolshed.load_tool_configs(f"configs/{name}.json"))

    assert tools_of("vision_minimal") == {"vlm", "sam2", "depth_estimator"}
    for name in ("vision_full", "vision_full_molmo", "vision_robot"):
        assert tools_of(name) == {*toolshed.load_tool_configs(name), "code_executor"}


def test_prompts():
    assert "top left" in coordinate_conventions.COORDINATE_CONVENTIONS_PROMPT
    assert "<think>" in spatial_reasoning.SYSTEM_PROMPT and "<answer>" in spatial_reasoning.SYSTEM_PROMPT
    assert "list of points" in spatial_reasoning.RS_SYSTEM_PROMPT_APPENDIX
    assert variables.get_variable_prompt(False) == variables.VARIABLE_HANDLING_BASE_PROMPT
    assert variables.VARIABLE_HANDLING_CODE_EXECUTOR_PROMPT in variables.get_variable_prompt(True)
    assert variables.VARIABLE_HANDLING_BASE_PROMPT in variables.VARIABLE_HANDLING_PROMPT


def test_toolshed_launch_hands_each_flag_on(monkeypatch):
    start = mock.Mock(**{"return_value.get_active_tools.return_value": []})
    monkeypatch.setattr(toolshed, "start_toolkit", start)
    flags = "--router-name a --namespace b --ray-address c --dashboard-port 1 --placement-group-size 8"
    assert launch(["--config", "minimal", "--detached", "--dashboard", *flags.split()]) == 0
    given = start.call_args.kwargs
    assert [given[key] for key in ("router_name", "namespace", "ray_address")] == ["a", "b", "c"]
    assert [given[key] for key in ("dashboard_port", "placement_group_size")] == [1, "8"]
    assert given["detached"] and given["dashboard"]


def test_the_client(start_tools_once):
    handle = start_tools_once({"mock_robot": {}})
    client = toolshed.ToolkitClient(handle.router_name)
    assert (client.get_active_tools(), client.get_available_tools()) == (["mock_robot"], ["robot"])
    status = client.get_tool_status()["mock_robot"]
    counts = [status[key] for key in ("total_actors", "available_actors", "busy_actors", "initialized")]
    assert counts == [1, 1, 0, True] and status["tool_config"]["timeout"] == 30
    assert "`toolkit.robot.execute_grasp(grasp_pose)`" in client.get_documentation()
    assert "`robot.execute_grasp(grasp_pose)`" in client.get_documentation(for_code_execution=False)
    assert client.robot.place_object_at_2d_location("[0.5, 0.5]").value["execution_time_s"] == 1.8
    assert [stats["total_calls"] for stats in client.get_per_actor_stats("mock_robot")] == [1]


async def test_sessions_responses_and_steps():
    assert {"openai", "anthropic", "bedrock", "sglang", "llm_gateway_openai"} <= set(PROVIDERS)
    agent = create_tool_agent(None, ScriptedProvider(["Red."]))
    session = agent.create_session("a", initial_images=[Image.new("RGB", (8, 8))])
    session.add_user_message("Which colour?")
    response = await agent.get_response_async("a", track_steps=True)
    expected = {"response": "Red.", "iterations": 1, "tool_calls_made": 0, "session_id": "a"}
    assert expected.items() <= response.items() and "reasoning" in response
    last = response["steps"][-1]
    assert last["type"] == "complete" and set(last) == set(agent_step_types.CompleteStep.__annotations__)
    history = agent.get_session_history("a")
    assert (history["session_id"], len(history["messages"]), history["num_images"]) == ("a", 2, 1)
    assert agent.sessions == {"a": session} and agent.get_session("a") is session
    agent.clear_session("a")
    assert agent.get_session("a") is None and session.get_history()["num_images"] == 0
