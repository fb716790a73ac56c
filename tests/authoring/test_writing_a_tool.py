"""One signature gives the schema, the validation and the documentation."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import pytest
from PIL import Image
from pydantic import Field

from toolshed import BaseTool, ConfigError, ToolResult, get_tool_class, list_available_tools, tool_method
from toolshed.sdk.invoke import invoke
from toolshed.sdk.schema import describe, describe_class
from toolshed.sdk.spec import schema_hash

if TYPE_CHECKING:
    import torch


class Ruler(BaseTool):
    """Measure things.

    More for programmers.
    """

    def __init__(self, weights="", **options):
        super().__init__(**options)
        if weights:
            raise FileNotFoundError(weights)

    def get_name(self):
        return "ruler"

    @tool_method(pure=True)
    def measure(
        self,
        image: Image.Image,
        points: list[tuple[float, float]],
        unit: Literal["m", "cm"] = "m",
        gain: Annotated[float, Field(ge=0, le=1)] = 1.0,
        mask: np.ndarray | None = None,
        _hidden=None,
    ):
        """Measure a length.

        [[if:text]]Says it.[[/if:text]] [[if:image]]Draws it.[[/if:image]]
        [[if:vars]]Stores $length[[if:image]] and $plot[[/if:image]].[[/if:vars]]

        Args:
            image: The photo.
            points: Two ends.
                A second line, which models do not get.
            unit: The unit.

        Returns:
            The length.
        """
        return ToolResult((points, mask), image=image, variables={"length": 1})

    @tool_method(requires_image_output=True)
    def draw(self, a, b: Any, c: Sequence[int], d: dict, e: "torch.Tensor", f: bool, g: int | None = None):
        return a

    @tool_method(requires_var_output=True)
    async def keep(self, first: int, /, *rest, **named):
        return first, rest, named

    @functools.cached_property
    def model(self):
        raise FileNotFoundError("describing a tool must not load this")

    def undecorated(self):
        return 7


def function(tool, name, by_index=False):
    return next(s["function"] for s in tool.get_openai_schemas(by_index) if s["function"]["name"] == name)


def test_the_schema():
    assert function(Ruler(), "ruler.measure", by_index=True) == {
        "name": "ruler.measure",
        "description": "Measure a length.\n\nSays it. Draws it.\nStores $length and $plot.",
        "parameters": {
            "type": "object",
            "properties": {
                "points": {
                    "type": "array",
                    "items": {"type": "array", "items": {"type": "number"}},
                    "description": "Two ends.",
                },
                "unit": {"type": "string", "enum": ["m", "cm"], "description": "The unit.", "default": "m"},
                "gain": {"type": "number", "minimum": 0, "maximum": 1, "description": "", "default": 1.0},
                "mask": {"type": "string", "description": ""},
                "image_index": function(Ruler(), "ruler.measure", True)["parameters"]["properties"][
                    "image_index"
                ],
            },
            "required": ["points", "image_index"],
        },
    }
    types = [each["type"] for each in function(Ruler(), "ruler.draw")["parameters"]["properties"].values()]
    assert types == ["string", "string", "string", "object", "string", "boolean", "integer"]
    assert describe(Ruler()).description == "Measure things."


def test_output_options_shape_the_schemas_and_the_results():
    image = Image.new("L", (1, 1))
    blind, forgetful = Ruler(no_output_image=True), Ruler(no_output_vars=True)
    assert blind.get_available_methods() == ["keep", "measure"]
    assert forgetful.get_available_methods() == ["draw", "measure"]
    assert function(blind, "ruler.measure")["description"].endswith("Says it.\nStores $length.")
    assert function(forgetful, "ruler.measure")["description"].endswith("Draws it.")
    assert list(blind.measure(image, []).to_dict()) == ["text", "variables"]
    assert list(forgetful.measure(image, []).to_dict()) == ["text", "image"]


def test_schemas_need_no_weights_and_have_a_hash():
    offline = describe_class(Ruler, {"weights": "missing.pt"}).openai_schemas()
    assert schema_hash(offline) == schema_hash(Ruler().get_openai_schemas())
    assert schema_hash(offline) != schema_hash(Ruler(no_output_vars=True).get_openai_schemas())
    assert all(describe_class(get_tool_class(name)).listed() for name in list_available_tools())


def test_arguments_are_converted_where_their_meaning_is_plain():
    given = {"image": np.zeros((2, 2, 3), "u1"), "points": "[[0, 1]]", "mask": [[True]]}
    result = invoke(Ruler(), "measure", given)
    assert (
        result.value[0] == [(0.0, 1.0)] and result.value[1].dtype == bool and result.image[0].size == (2, 2)
    )
    assert invoke(Ruler(), "measure", given | {"points": np.eye(2)}).value[0] == [(1, 0), (0, 1)]
    for wrong, text in [({"gain": 2}, "less than or equal to 1"), ({"points": [[0, "a"]]}, "points[0][1]")]:
        result = invoke(Ruler(), "measure", given | wrong)
        assert result.outcome == "bad_call" and text in result.text


def test_any_public_method_can_be_called_and_is_counted():
    tool = Ruler()
    arguments = describe(tool).methods["keep"].bind(("1", 2, 3), {"more": 4})
    assert invoke(tool, "keep", arguments).value == (1, (2, 3), {"more": 4})
    assert invoke(tool, "undecorated", {}).value == 7
    assert tool.get_stats()["total_calls"] == 2
    tool.reset_stats()
    assert tool.get_stats()["total_calls"] == 0


@pytest.mark.parametrize(("behavior", "outcome"), [("warn", "ok"), ("silent", "ok"), ("error", "bad_call")])
def test_excluded_methods(behavior, outcome, caplog):
    tool = Ruler(exclude_methods=["keep"], exclude_behavior=behavior)
    assert "keep" not in tool.get_available_methods()
    assert invoke(tool, "keep", {"first": 1}).outcome == outcome
    assert ("exclude_methods" in caplog.text) == (behavior == "warn")


def test_excluding_a_method_that_does_not_exist():
    with pytest.raises(ConfigError, match="Did you mean 'measure'"):
        Ruler(exclude_methods=["mesure"], exclude_behavior="error")
    with pytest.warns(UserWarning, match="mesure"):
        Ruler(exclude_methods=["mesure"])


def test_tool_result():
    result = ToolResult(3, variables={"a": 1}, is_error=True)
    assert result.to_dict() == {"text": "3", "is_error": True, "variables": [{"name": "a", "value": 1}]}
    assert (result.outcome, result.image, result.video) == ("tool_error", [], [])
