"""What the original's own template and examples use, beyond its documented interface."""

import copy
import gc
import json
import pickle
import weakref
from pathlib import Path

import pytest
import ray
import yaml
from PIL import Image

import toolshed
from toolshed import BaseTool, ToolResult, formats, tool_method
from toolshed._compat import functions
from toolshed.agent import Provider, ScriptedProvider, ToolAgent, create_tool_agent

PHOTO = Image.new("RGB", (40, 30), "red")
CALL = '<tool_call>{"name": "ruler.width", "arguments": {"image_index": 0}}</tool_call>'


class Ruler(BaseTool):
    """Measure pictures."""

    def get_name(self):
        return "ruler"

    @tool_method
    def width(self, image: Image.Image) -> ToolResult[float]:
        """Give a picture's width.

        Args:
            image: The picture.
        """
        return ToolResult[float](float(image.width), image=image, variables={"wide": image.width})

    @tool_method
    def height(self, image: Image.Image) -> ToolResult[int]:
        """Give a picture's height."""
        return ToolResult(image.height)


@pytest.fixture(scope="module")
def handle(start_tools):
    return start_tools(
        {"ruler": {"import_path": "tests.compat.test_original_programs:Ruler", "num_actors": 2}}
    )


@pytest.fixture
def agent(handle):
    return create_tool_agent(
        handle, ScriptedProvider([f"First I measure.{CALL}", f"Again.{CALL}", "It is 40."])
    )


def test_a_reference_from_ray_is_resolved(handle):
    assert handle.ruler.width(ray.put(PHOTO)).value == handle.ruler.width(image=ray.put(PHOTO)).value == 40


def test_the_handle_is_also_a_router_actor(handle):
    calls = [
        handle.call_tool.remote("ruler", "width", PHOTO),
        handle.ruler._router_actor.call_tool.remote("ruler", "height", image=ray.put(PHOTO)),
    ]
    assert [result.value for result in ray.get(calls)] == [40, 30]
    assert ray.get(handle.get_tool_status.remote())["ruler"]["total_actors"] == 2


def test_remote_methods_do_not_keep_a_handle_alive():
    from toolshed.runtime.toolkit import Toolkit

    blank = Toolkit.__new__(Toolkit)
    assert callable(blank.call_tool.remote)
    alive = weakref.ref(blank)
    gc.disable()
    try:
        del blank
        assert alive() is None
    finally:
        gc.enable()


def test_an_exported_schema_is_plain_and_has_the_keys_of_an_entry(handle):
    schema = handle.export_openai_schemas()[0]
    assert schema["class_name"].endswith("ToolshedMethodTool") and "config" in schema
    assert (
        schema["config"]["function_name"] == schema.get("tool_schema")["function"]["name"] == "ruler.height"
    )
    copies = [json.loads(json.dumps(schema)), copy.deepcopy(schema), pickle.loads(pickle.dumps(schema))]
    copies += [yaml.safe_load(dump(schema)) for dump in (yaml.dump, yaml.safe_dump)]
    assert all(type(each) is dict and each.keys() == {"type", "function"} for each in copies)


def test_tools_tell_their_version_name_and_replica(handle):
    assert handle.ruler.get_version().value == "1"
    stats = handle.get_per_actor_stats("ruler")
    assert sorted((each["tool_name"], each["actor_index"]) for each in stats) == [("ruler", 0), ("ruler", 1)]


def test_the_agent_has_the_methods_that_take_a_session_id(agent):
    agent.add_system_message("s", "Be exact.")
    agent.add_user_message("s", "How wide?", [PHOTO])
    assert agent.get_response("s")["response"] == "It is 40."
    assert len(agent.get_tool_generated_images("s")) == 2
    assert agent.get_variable_stats("s")["variable_types"]["wide"] == "int"
    agent.set_tool_filter(lambda schema: "width" in schema["function"]["name"])
    assert [each["function"]["name"] for each in agent.generate_schemas()] == ["ruler.width"]
    assert agent.get_tool_descriptions() == {"ruler.width": "Give a picture's width."}
    assert agent.get_all_available_tools() == ["ruler.height", "ruler.width"]


def test_an_agent_takes_a_providers_name(handle):
    agent = ToolAgent(handle, provider="openai", model="some-model", api_key="unused")
    assert (agent.provider.name, agent.provider.model) == ("openai", "some-model")


def test_a_history_is_never_erased_silently(agent, recwarn):
    assert agent.get_session("s") is None
    agent.create_session("s")
    agent.create_session("s").add_user_message("Hello.")
    assert not [each for each in recwarn if "erasing" in str(each.message)]
    with pytest.warns(UserWarning, match="erasing the 1 messages of session 's'"):
        assert agent.create_session("s").messages == []


def test_reasoning_is_a_text_and_a_list_of_thoughts(agent):
    agent.add_user_message("s", "How wide?", [PHOTO])
    response = agent.get_response("s", track_steps=True)
    reasoning = response["reasoning"]
    assert reasoning == "".join(reasoning) == "First I measure.\n\nAgain." and reasoning[:5] == "First"
    assert [each["content"] for each in reasoning] == ["First I measure.", reasoning[1].get("content")]
    assert json.loads(json.dumps(response))["reasoning"] == yaml.safe_load(yaml.safe_dump(reasoning))
    running = next(step for step in response["steps"] if step["type"] == "tool_executing")
    assert (running["status"], running["tool_name"]) == ("in_progress", "ruler.width")


def test_the_converters_take_a_sessions_history(agent):
    from toolshed.formats.sharegpt_simple import build_training_example, convert_messages_to_sharegpt_simple
    from toolshed.formats.verl import convert_messages_to_verl

    agent.add_user_message("s", "How wide?", [PHOTO])
    agent.get_response("s")
    session = agent.get_session("s")
    history = session.get_history()["messages"]
    assert convert_messages_to_sharegpt_simple(history) == convert_messages_to_sharegpt_simple(
        session.messages
    )
    assert formats.convert_messages_to_sharegpt(history) == formats.convert_messages_to_sharegpt(
        session.messages
    )
    paths = formats.extract_all_image_paths_from_messages(history)
    assert len(paths) == 3 and Image.open(paths[0]).size == PHOTO.size
    assert formats.extract_all_image_paths_from_messages(convert_messages_to_verl(history)) == paths
    assert build_training_example(history)["images"] == paths
    assert [formats.extract_image_path_from_message(each) for each in history[:2]] == [None, paths[0]]

    saved = json.loads(json.dumps(history))
    (turn,) = convert_messages_to_verl(saved[2:3])
    assert turn["tool_calls"] == [{"name": "ruler.width", "args": {"image_index": 0}}]
    with pytest.raises(toolshed.ConfigError, match="lost its images"):
        convert_messages_to_verl(saved)


def test_names_and_schemas_are_simplified(handle):
    assert formats.convert_tool_name("ruler__width") == "ruler.width"
    simple = formats.convert_tool_schemas_to_simple_format(handle.export_openai_schemas())
    assert simple[0].keys() == {"name", "description", "parameters"}


def test_top_level_functions(handle):
    assert "toolkit.ruler.width(image)" in toolshed.generate_tool_documentation(
        router_name=handle.router_name
    )
    toolkit = toolshed.create_execution_toolkit(handle.router_name)
    assert toolkit.ruler.width(PHOTO) == 40
    with pytest.raises(toolshed.BadCall, match="image"):
        toolkit.ruler.width()


def test_enabling_tracing_gives_every_agent_a_recorder(agent, monkeypatch):
    from toolshed import tracing
    from toolshed.integration.weave_trace import enable_weave_tracing, initialize_ray_worker_tracing

    asked, real = [], tracing.Recorder
    monkeypatch.setattr(functions, "default_recorder", None)
    monkeypatch.setattr(tracing, "Recorder", lambda out, settings: asked.append(settings) or real(out))
    assert toolshed.enable_weave_tracing is enable_weave_tracing
    enable_weave_tracing("lab/rooms")
    initialize_ray_worker_tracing("lab/rooms", "again")
    agent.quick_query("How wide?", [PHOTO])
    functions.default_recorder.close()
    assert asked == [{"weave": True, "project": "rooms", "entity": "lab", "name": None}]
    (record,) = functions.default_recorder.run.records()
    assert len(record["calls"]) == 2 and Path(functions.default_recorder.run.path).parent.name == "traces"


def test_the_base_of_providers_has_its_old_name():
    from toolshed.integration.base_provider import BaseLLMProvider

    assert BaseLLMProvider is Provider
