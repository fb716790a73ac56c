"""Fake tools for the tests of logging and of running tools in process."""

import logging

import numpy as np

from toolshed import BaseTool, ToolResult, tool_method


class LogEcho(BaseTool):
    """Tells what its log lines look like."""

    def get_name(self):
        return "echo"

    @tool_method
    def log(self, text: str):
        return logging.getLogger("echo").makeRecord("echo", 30, "", 0, text, (), None).getMessage()

    @tool_method
    def fail(self):
        raise KeyError("de")

    @tool_method
    def clear(self, array: np.ndarray):
        array[:] = 0

    @tool_method
    def keep(self, array: np.ndarray):
        return ToolResult({"twice": 2 * array, "same": array}, variables={"same": array})

    @tool_method
    def unsendable(self):
        return ToolResult(logging.Handler())
