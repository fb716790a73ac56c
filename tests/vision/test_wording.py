import json

import pytest
import yaml

from tests.vision.scenes import call, make_scene
from toolshed import BaseTool, ConfigError, get_tool_class, tool_method
from toolshed.sdk.schema import describe_class
from toolshed.tools.calculator import CalculatorTool
from toolshed.tools.sam2 import Sam2SegmentationTool

FILE = """\
tools:
  - class_name: toolshed.integration.verl.ToolshedMethodTool
    config: {type: native}
    tool_schema:
      type: function
      function:
        name: sam2__segment_from_point
        description: Découpe l'objet.
        parameters:
          properties:
            x: {type: number, description: Across.}
            image_index: {type: integer, description: Which picture.}
replies:
  calculator.add: "{a:.1f} and {b:.1f} make {value:.2f} {{exactly}}"
"""


@pytest.fixture
def wording(tmp_path):
    def write(content, encoding="utf-8"):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.yaml"
        path.write_bytes((content if isinstance(content, str) else yaml.safe_dump(content)).encode(encoding))
        return str(path)

    return write


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (FILE, "utf-8"),
        (FILE.replace("\n", "\r\n"), "utf-8-sig"),
        (FILE, "utf-16"),
        (FILE, "cp1252"),
        (json.dumps(yaml.safe_load(FILE), indent="\t"), "utf-8"),
        (FILE.replace("tools:", "toolshed: {out: run}\ntools:\n  - class_name: other.Search"), "utf-8"),
    ],
    ids=["plain", "windows", "utf-16", "cp1252", "json", "a trainer's"],
)
def test_descriptions_are_replaced_and_the_rest_stays(wording, text, encoding):
    ours = describe_class(Sam2SegmentationTool).openai_schemas(use_image_by_index=True)
    theirs = describe_class(Sam2SegmentationTool, {"wording": wording(text, encoding)}).openai_schemas(True)
    point = ours[1]["function"]
    point["description"] = "Découpe l'objet."
    point["parameters"]["properties"]["x"]["description"] = "Across."
    point["parameters"]["properties"]["image_index"]["description"] = "Which picture."
    assert theirs == ours


def test_a_template_replaces_the_text_only(wording):
    tool = CalculatorTool(wording=wording(FILE))
    result = call(tool, "add", a=1, b=2)
    assert (result.value, result.text) == (3, "1.0 and 2.0 make 3.00 {exactly}")
    assert tool.add(1, b=2).text == result.text
    assert call(tool, "subtract", a=1, b=2).text == "1 - 2 = -1"
    assert "finite" in call(tool, "add", a=1e308, b=1e308).text


def test_templates_see_facts_values_and_outcomes(wording):
    replies = {
        "depth_estimator.estimate_depth": {
            "ok": "{width}×{height} f={focal_length_px:.1f}",
            "no_result": "Flat.",
        },
        "bounding_box.compute_bbox": "{extent[0]:.2f} {value[degenerate]}",
    }
    path, scene = wording({"replies": replies}), make_scene()
    depth = get_tool_class("depth_estimator")(model_id=None, wording=path)
    assert call(depth, "estimate_depth", image=scene.image).text == "320×240 f=400.0"
    assert call(depth, "estimate_depth", image=scene.image.resize((8, 6))).text == "Flat."
    box = get_tool_class("bounding_box")(wording=path)
    assert box.compute_bbox(scene.cloud, scene.masks[0], 400).text == "0.12 False"


def test_a_users_own_async_tool_can_be_reworded_and_arguments_stay_text(wording):
    class Echo(BaseTool):
        def get_name(self):
            return "echo"

        @tool_method
        async def say(self, word: str):
            return word

    tool = Echo(wording=wording({"replies": {"echo.say": "<{value}>"}}))
    assert call(tool, "say", word="{text}").text == "<{text}>"


def test_a_template_that_fails_at_run_time_is_a_fault(wording):
    tool = CalculatorTool(wording=wording({"replies": {"calculator.add": "{value[0]}"}}))
    assert call(tool, "add", a=1, b=2).outcome == "fault"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"replies": {"calculator.ad": "x"}}, "Did you mean 'add'"),
        ({"replies": {"calculator.add": "{sum}"}}, "Valid: a, b, text, value"),
        ({"replies": {"calculator.add": "{value.real}"}}, "write the field"),
        ({"replies": {"calculator.add": "{a:99999999}"}}, "write the field"),
        ({"replies": {"calculator.add": "{"}}, "literal brace"),
        ({"replies": {"calculator.add": {"fault": "x"}}}, "Unknown outcome"),
        ("replies:\n  calculator.add: {value}", "quote it"),
        ({"reply": {}}, "Did you mean 'replies'"),
        (
            {
                "tools": [
                    {
                        "function": {
                            "name": "calculator.add",
                            "parameters": {"properties": {"c": {"description": ""}}},
                        }
                    }
                ]
            },
            "Unknown parameter 'c'",
        ),
        ({"tools": [3]}, r"tools\[0\] must be a mapping"),
        ("[]", "must be a mapping"),
        ("tools: [", r"line \d"),
        ("[" * 500 + "]" * 500, "64 deep"),
        ("#" * 2**21, "1,024 KB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_mistakes_are_named_before_anything_loads(wording, content, message):
    with pytest.raises(ConfigError, match=message):
        describe_class(CalculatorTool, {"wording": wording(content)})


def test_a_changed_template_is_not_answered_from_the_disk_cache(start_tools_once, wording, tmp_path):
    path = wording({"replies": {"calculator.add": "first {value}"}})
    for word in ("first", "second"):
        with open(path, "w") as file:
            yaml.safe_dump({"replies": {"calculator.add": word + " {value}"}}, file)
        toolkit = start_tools_once(
            {"calculator": {"args": {"wording": path}}}, cache_dir=str(tmp_path / "cache")
        )
        assert toolkit.calculator.add(1, 2).text == f"{word} 3.0"
        toolkit.shutdown()
