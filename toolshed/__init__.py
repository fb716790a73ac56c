"""Heavy tools for vision-language models, hosted as pools of Ray actors.

Names load on first use, so `import toolshed` costs nothing.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from toolshed._version import __version__ as __version__

if TYPE_CHECKING:
    from toolshed.code_executor import CodeExecutor as CodeExecutor
    from toolshed.errors import BadCall as BadCall
    from toolshed.errors import ConfigError as ConfigError
    from toolshed.errors import ToolFault as ToolFault
    from toolshed.errors import ToolshedError as ToolshedError
    from toolshed.runtime.client import ToolkitClient as ToolkitClient
    from toolshed.runtime.episode.episode import Episode as Episode
    from toolshed.runtime.local import LocalToolkit as LocalToolkit
    from toolshed.runtime.tool_sets import load_tool_configs as load_tool_configs
    from toolshed.runtime.toolkit import get_toolkit as get_toolkit
    from toolshed.runtime.toolkit import shutdown_toolkit as shutdown_toolkit
    from toolshed.sdk.base import BaseTool as BaseTool
    from toolshed.sdk.base import tool_method as tool_method
    from toolshed.sdk.batching import batched as batched
    from toolshed.start import start_toolkit as start_toolkit
    from toolshed.tool_manifest import get_tool_class as get_tool_class
    from toolshed.tool_manifest import list_available_tools as list_available_tools
    from toolshed.tool_result import ToolResult as ToolResult

_HOMES = {
    "BadCall": "errors",
    "BaseTool": "sdk.base",
    "CodeExecutor": "code_executor",
    "ConfigError": "errors",
    "Episode": "runtime.episode.episode",
    "LocalToolkit": "runtime.local",
    "ToolFault": "errors",
    "ToolResult": "tool_result",
    "ToolkitClient": "runtime.client",
    "ToolshedError": "errors",
    "batched": "sdk.batching",
    "get_tool_class": "tool_manifest",
    "get_toolkit": "runtime.toolkit",
    "list_available_tools": "tool_manifest",
    "load_tool_configs": "runtime.tool_sets",
    "shutdown_toolkit": "runtime.toolkit",
    "start_toolkit": "start",
    "tool_method": "sdk.base",
}
_ORIGINAL_FUNCTIONS = (
    "create_execution_toolkit",
    "enable_weave_tracing",
    "generate_tool_documentation",
    "initialize_ray_worker_tracing",
)
_SUBPACKAGES = ("agent", "prompts", "scoring", "tools")

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"toolshed.{name}")
    if name in _ORIGINAL_FUNCTIONS:
        return getattr(importlib.import_module("toolshed._compat.functions"), name)
    if name not in _HOMES:
        raise AttributeError(f"module 'toolshed' has no attribute {name!r}")
    return getattr(importlib.import_module(f"toolshed.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
