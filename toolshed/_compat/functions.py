"""The original's top-level functions that have another name here."""

from __future__ import annotations

import atexit
import functools
import pkgutil
import time
import uuid
from types import SimpleNamespace
from typing import Any

from toolshed._util.home import home
from toolshed.errors import BadCall, ToolFault

#: The `Recorder` of every agent that was given none, once `enable_weave_tracing` has been called.
default_recorder: Any = None


def generate_tool_documentation(
    active_only: bool = True, for_code_execution: bool = True, **place: str
) -> str:
    """`get_toolkit(router_name, namespace).get_documentation()`."""
    return str(_toolkit(**place).get_documentation(active_only, for_code_execution))


def create_execution_toolkit(router_name: str = "toolshed_router", namespace: str = "toolshed") -> Any:
    """A running toolkit as executed code sees it: a call gives its bare value, and raises if it fails."""
    toolkit = _toolkit(router_name=router_name, namespace=namespace)

    def call(tool: str, method: str, /, *args: Any, **kwargs: Any) -> Any:
        result = toolkit.call_tool(tool, method, *args, **kwargs)
        if result.is_error:
            raise {"fault": ToolFault, "bad_call": BadCall}.get(result.outcome, RuntimeError)(result.text)
        return result.value

    tools = {
        tool: SimpleNamespace(**{method: functools.partial(call, tool, method) for method in spec.methods})
        for tool, spec in toolkit.specs.items()
    }
    return SimpleNamespace(**tools, call_tool=call, get_available_tools=toolkit.get_available_tools)


def enable_weave_tracing(project_name: str = "toolshed", experiment_name: str | None = None) -> None:
    """Trace this process's agents, with their tool calls, as `create_tool_agent(tracer=...)` does."""
    global default_recorder
    if default_recorder is None:
        entity, _, project = project_name.rpartition("/")
        settings = {"weave": True, "project": project, "entity": entity or None, "name": experiment_name}
        folder = home() / "traces" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        default_recorder = pkgutil.resolve_name("toolshed.tracing:Recorder")(folder, settings)
        atexit.register(default_recorder.close)


initialize_ray_worker_tracing = enable_weave_tracing


def _toolkit(**place: str) -> Any:
    # By name, like the recorder: the runtime and the agent import this package.
    return pkgutil.resolve_name("toolshed:get_toolkit")(**place)
