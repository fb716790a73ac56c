"""The tools, and what it takes to write one. Nothing here knows of Ray."""

from toolshed.sdk.base import BaseTool, tool_method
from toolshed.sdk.batching import batched

__all__ = ["BaseTool", "batched", "tool_method"]
