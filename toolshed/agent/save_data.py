"""The tool through which an agent hands in structured data."""

from __future__ import annotations

import contextlib
import json
from typing import Any

import numpy as np

from toolshed._util.files import MAX_ARRAY
from toolshed.agent.data_schema import DataSchema
from toolshed.errors import BadCall
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.tool_result import ToolResult


class SaveDataTool(BaseTool):
    """Keeps the result of an annotation.

    It serves one episode, as one of its `local_tools`. `data` is the last value that passed the schema.
    """

    def __init__(self, schema: DataSchema) -> None:
        super().__init__()
        self._schema = schema
        self.saved = False
        self.data: Any = None

    def get_name(self) -> str:
        return "annotation"

    @tool_method(side_effects=False, stores=())
    def save_data(self, data: dict[str, Any] | Any) -> ToolResult:
        """Hand in the finished annotation. If it fits the JSON Schema it is saved and the work ends.

        Args:
            data: The whole annotation. A small stored array can stand in it as "$name".
        """
        try:
            data = json.loads(json.dumps(data, allow_nan=False, default=_plain))
            problems = self._schema.problems(data)
        except (ValueError, TypeError, RecursionError) as error:
            raise BadCall(f"Not saved: data must be plain JSON. {error}") from None
        if problems and isinstance(data, str):  # many models write JSON as text
            with contextlib.suppress(json.JSONDecodeError, RecursionError):
                return self.save_data(json.loads(data))
        if problems:
            raise BadCall(
                "\n".join(["Not saved. Mend this, and send the whole annotation again:", *problems])
            )
        self.saved, self.data = True, data
        return ToolResult(text="Saved.")


class SaveListTool(SaveDataTool):
    """Keeps the result of an annotation that is a list."""

    @tool_method(side_effects=False, stores=())
    def save_data(self, data: list[Any] | Any) -> ToolResult:  # the type goes into the function's schema
        return super().save_data(data)


def save_data_tool(schema: DataSchema) -> SaveDataTool:
    return SaveListTool(schema) if schema.schema.get("type") == "array" else SaveDataTool(schema)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.size <= MAX_ARRAY:
        return value.tolist()
    raise TypeError(f"An image, or an array of over {MAX_ARRAY} values, cannot be saved.")
