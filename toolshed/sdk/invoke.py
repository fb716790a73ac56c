"""Run calls on a tool instance, and give each its outcome."""

from __future__ import annotations

import asyncio
import inspect
import logging
import re
from collections.abc import Mapping
from typing import Any

from toolshed._util.tracebacks import traceback_text
from toolshed.errors import BadCall, MissingExtra, ToolFault
from toolshed.sdk.base import BaseTool, drop_disabled_outputs
from toolshed.sdk.validation import Validator
from toolshed.tool_result import CallInfo, ToolResult

log = logging.getLogger(__name__)

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|cannot allocate memory|ALLOC_FAILED", re.I)
_DEVICE_FAILED = re.compile(r"CUDA error|cuDNN error|CUBLAS_STATUS|NCCL error")
_REPORTED = re.compile(r"(CUDA|HIP|MPS backend) out of memory|OutOfMemoryError|CUDA error: ")


def is_out_of_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or (isinstance(error, RuntimeError | OSError) and bool(_OUT_OF_MEMORY.search(str(error))))
    )


def breaks_worker(error: BaseException) -> bool:
    """Whether memory or the device failed, so that the process should be replaced."""
    if isinstance(error, ToolFault | BadCall):
        return False
    earlier = error.__cause__ or error.__context__
    return (
        is_out_of_memory(error)
        or (isinstance(error, RuntimeError) and bool(_DEVICE_FAILED.search(str(error))))
        or (earlier is not None and breaks_worker(earlier))
    )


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
    except BadCall as error:
        result = ToolResult(text=str(error), outcome="bad_call")
    except (ToolFault, MissingExtra) as error:
        result = ToolResult(text=f"{type(error).__name__}: {error}", outcome="fault")
    except Exception as error:
        if breaks_worker(error):
            raise
        log.warning("%s.%s raised", tool.get_name(), method, exc_info=True)
        result = ToolResult(text=f"{type(error).__name__}: {error}", outcome="tool_error")
        result.info = CallInfo(traceback=traceback_text(error))
    # Tools often catch a CUDA error and return its text, but the worker is broken all the same. The code
    # executor, which sets `side_effects`, is left out: a model's code could print such text on purpose.
    if result.outcome == "tool_error" and result.side_effects is None and _REPORTED.search(str(result.text)):
        raise RuntimeError(result.text)
    tool.stat_counters["total_calls"] += 1
    tool.stat_counters["errors"] += result.is_error
    return drop_disabled_outputs(tool, result)


def _validator(tool: BaseTool, method: str) -> Validator:
    validators: dict[str, Validator] = vars(tool).setdefault("_validators", {})
    if method not in validators:
        validators[method] = Validator(getattr(tool, method))
    return validators[method]
