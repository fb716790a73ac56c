"""What every tool that points at named objects has in common."""

from __future__ import annotations

from abc import abstractmethod

from PIL import Image

from toolshed.sdk.base import BaseTool, tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks
from toolshed.tools._vision.drawing import draw_points
from toolshed.tools.point_formats import Point

MAX_NAME = 500
_FACTS = ("count", "points", "unrounded_points", "variable")


def variable_name(obj_name: str, suffix: str) -> str:
    return f"{obj_name.replace(' ', '_')}_{suffix}"


class PointingTool(BaseTool):
    """Offers `detect_one` and `detect_all` on top of a subclass's `_point`."""

    @abstractmethod
    def _point(self, image: Image.Image, obj_name: str, every: bool) -> list[Point]:
        """Points in [0, 1] on the object, or on every such object; the best first."""

    @tool_method(pure=True, stores=("*_detections",), facts=_FACTS)
    def detect_one(self, image: Image.Image, obj_name: str, *, _draw: bool = True) -> ToolResult:
        """Point at one object in an image.

        [[if:text]]Gives a list of one (x, y) point, in fractions of the image from its top left.[[/if:text]]
        [[if:image]]Returns the image with a red dot on the point.[[/if:image]]
        [[if:vars]]Stores the list as $<obj_name>_detections, with _ for each space.[[/if:vars]]

        Args:
            image: The image to search.
            obj_name: What to find, such as "mug".
        """
        return self._detect(image, obj_name, every=False, draw=_draw)

    @tool_method(pure=True, stores=("*_detections",), facts=_FACTS)
    def detect_all(self, image: Image.Image, obj_name: str, *, _draw: bool = True) -> ToolResult:
        """Point at every object of one kind in an image.

        [[if:text]]Gives a list of (x, y) points, in fractions of the image from its top left.[[/if:text]]
        [[if:image]]Returns the image with a red dot on each point.[[/if:image]]
        [[if:vars]]Stores the list as $<obj_name>_detections, with _ for each space.[[/if:vars]]

        Args:
            image: The image to search.
            obj_name: The kind of object, in the singular, such as "mug".
        """
        return self._detect(image, obj_name, every=True, draw=_draw)

    def _detect(self, image: Image.Image, obj_name: str, every: bool, draw: bool) -> ToolResult:
        image, name = checks.photo(image), checks.text("obj_name", obj_name, MAX_NAME)
        found = self._point(image, name, every)[: checks.MAX_POINTS if every else 1]
        points = [(round(x, 3), round(y, 3)) for x, y in found]
        variable = variable_name(name, "detections")
        text = f"Found {len(points)} instance(s) of '{name}': {points}."
        facts = {"count": len(points), "points": points, "unrounded_points": found, "variable": variable}
        if not points:
            return ToolResult(points, text=text, outcome="no_result", facts=facts)
        return ToolResult(
            points,
            text=text if self.no_output_vars else f"{text} Stored ${variable}.",
            image=draw_points(image, points) if draw and not self.no_output_image else None,
            variables={variable: points},
            facts=facts,
        )
