"""Run calls on a tool instance, and give each its outcome."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Mapping
from typing import Any

from toolshed._util.tracebacks import traceback_text
from toolshed.errors import BadCall, MissingExtra, ToolFault
from toolshed.sdk.base import BaseTool, drop_disabled_outputs
from toolshed.sdk.failures import Failure, failure_of, reported_failure
from toolshed.sdk.validation import Validator
from toolshed.tool_result import CallInfo, ToolResult

log = logging.getLogger(__name__)


def is_out_of_memory(error: BaseException) -> bool:
    return failure_of(error) is Failure.MEMORY


def breaks_worker(error: BaseException) -> bool:
    """Whether memory, the device or the process itself failed, so that the process should be replaced."""
    return failure_of(error) not in (None, Failure.SURROUNDINGS)


def invoke(tool: BaseTool, method: str, arguments: Mapping[str, Any]) -> ToolResult:
    """Validate and run one call in this process. Only an error that breaks the worker is raised."""
    try:
        if method in tool.exclude_methods and tool.exclude_behavior != "silent":
            message = f"{tool.get_name()}.{method} is in this tool's exclude_methods."
            if tool.exclude_behavior == "error":
                raise BadCall(message)
            log.warning(message)
        bound = _validator(tool, method).bind(arguments)
        returned = getattr(tool, method)(*bound.args, **bound.kwargs)
        if inspect.iscoroutine(returned):
            returned = asyncio.run(returned)
        result = returned if isinstance(returned, ToolResult) else ToolResult(returned)
    except Exception as error:
        failure = failure_of(error, arguments.values())
        if failure not in (None, Failure.SURROUNDINGS):
            raise
        result = _result_of(error, failure, f"{tool.get_name()}.{method}")
    else:
        if failure := reported_failure(result, arguments.values()):
            if (
                failure is not Failure.SURROUNDINGS
            ):  # the tool caught it, but the worker is broken all the same
                raise RuntimeError(result.text)
            result = ToolResult(text=str(result.text), outcome="fault")
    tool.stat_counters["total_calls"] += 1
    tool.stat_counters["errors"] += result.is_error
    return drop_disabled_outputs(tool, result)


def _result_of(error: Exception, failure: Failure | None, function: str) -> ToolResult:
    if isinstance(error, BadCall):
        return ToolResult(text=str(error), outcome="bad_call")
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, ToolFault | MissingExtra):
        return ToolResult(text=text, outcome="fault")
    log.warning("%s raised", function, exc_info=error)
    result = ToolResult(text=text, outcome="fault" if failure else "tool_error")
    result.info = CallInfo(traceback=traceback_text(error))
    return result


def _validator(tool: BaseTool, method: str) -> Validator:
    validators: dict[str, Validator] = vars(tool).setdefault("_validators", {})
    if method not in validators:
        validators[method] = Validator(getattr(tool, method))
    return validators[method]
