"""verl's side of the tools. docs/trainers.md has the overrides that switch it on.

verl imports this when it loads `tools.yaml`, which registers the agent loop `toolshed_agent`.
"""

from . import _internals  # noqa: F401 - first, so that another version of verl gets a clear error
from ._loop import ToolshedAgentLoop
from ._reward import compute_score
from ._tools import ToolshedCodeTool, ToolshedMethodTool
from ._tools import get_toolshed_tool_wrappers as get_toolshed_tool_wrappers

__all__ = ["ToolshedAgentLoop", "ToolshedCodeTool", "ToolshedMethodTool", "compute_score"]
