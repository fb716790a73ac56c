"""The built-in tools by name. A tool's module is imported only when its class is asked for."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from toolshed.errors import ConfigError, unknown

if TYPE_CHECKING:
    from toolshed.sdk.base import BaseTool

TOOL_MANIFEST: dict[str, str] = {
    "bounding_box": "toolshed.tools.bounding_box:BoundingBoxTool",
    "calculator": "toolshed.tools.calculator:CalculatorTool",
    "code_executor": "toolshed.tools.code_executor_tool:CodeExecutorTool",
    "depth_estimator": "toolshed.tools.depth_estimator:DepthEstimatorTool",
    "detector": "toolshed.tools.detector:DetectorTool",
    "grasp_generator": "toolshed.tools.grasp_generator:GraspGeneratorTool",
    "greeting": "toolshed.tools.greeting:GreetingTool",
    "mock_robot": "toolshed.tools.mock_robot:MockRobotTool",
    "real_depth_estimator": "toolshed.tools.real_depth:DepthEstimatorTool",
    "roborefer": "toolshed.tools.roborefer:RoboreferTool",
    "robot": "toolshed.tools.robot:RobotTool",
    "sam2": "toolshed.tools.sam2:Sam2SegmentationTool",
    "sam2_video": "toolshed.tools.sam2_video:Sam2VideoTool",
    "scene": "toolshed.tools.scene:SceneTool",
    "video": "toolshed.tools.video:VideoTool",
    "vision_ops": "toolshed.tools.vision_ops:VisionOpsTool",
    "visual_io": "toolshed.tools.visual_io:VisualIO",
    "vlm": "toolshed.tools.vlm:VLMTool",
}


def list_available_tools() -> list[str]:
    """The names of the built-in tools."""
    return sorted(TOOL_MANIFEST)


def resolve_import_path(tool_name: str, import_path: str | None = None) -> str:
    """A tool's `module:Class`, checked for form but not imported."""
    if import_path is None:
        if tool_name not in TOOL_MANIFEST:
            raise ConfigError(
                unknown("tool", tool_name, list_available_tools())
                + " For a tool of your own, set import_path to 'module:Class'."
            )
        return TOOL_MANIFEST[tool_name]
    module, _, name = import_path.rpartition(":" if ":" in import_path else ".")
    if not module or not name:
        raise ConfigError(f"{tool_name}.import_path is {import_path!r}; write it as 'module:Class'.")
    return f"{module}:{name}"


def get_tool_class(tool_name: str, *, import_path: str | None = None) -> type[BaseTool]:
    """Import a built-in tool's class, or the one at `import_path`. No weights are loaded."""
    from toolshed.sdk.base import BaseTool

    path = resolve_import_path(tool_name, import_path)
    module, _, name = path.partition(":")
    found = getattr(importlib.import_module(module), name, None)
    if not (isinstance(found, type) and issubclass(found, BaseTool)):
        raise ConfigError(f"{path} is not a subclass of toolshed.BaseTool.")
    return found
