"""The path from which tools written for the original Toolshed import their base class."""

from toolshed.sdk.base import BaseTool, tool_method

__all__ = ["BaseTool", "tool_method"]
