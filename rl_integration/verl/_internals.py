"""All that Toolshed uses of verl's private parts. Importing this checks verl's version."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from toolshed._util.host.versions import check_version
from toolshed.errors import ConfigError

check_version("verl", "0.9.1", "0.10")

_ENCODERS = ("visual", "vision_tower", "vision_model")


class Phase(NamedTuple):
    """Where in the training a rollout is."""

    step: int
    is_validation: bool


_phase: contextvars.ContextVar[Phase] = contextvars.ContextVar("phase")


def note_phases() -> None:
    """Make `current_phase` work in this process.

    verl's worker does not tell an agent loop the step, or whether it is validating. It does give both to
    `rollout_trace_attr`, which it enters around every loop, so that function is wrapped.
    """
    workers: Any = importlib.import_module("verl.experimental.agent_loop.agent_loop")
    trace = workers.rollout_trace_attr

    @contextlib.contextmanager
    def noting(*, step: Any, validate: Any, **others: Any) -> Iterator[None]:
        _phase.set(Phase(int(step), bool(validate)))  # each rollout is a task, with its own context
        with trace(step=step, validate=validate, **others):
            yield

    workers.rollout_trace_attr = noting


def current_phase() -> Phase:
    if (phase := _phase.get(None)) is None:
        raise ConfigError(
            "verl did not say whether this rollout is for training or for validation. Run toolshed_agent "
            "in verl's own AgentLoopWorker, or in a subclass that keeps its _run_agent_loop."
        )
    return phase


_extra_info: contextvars.ContextVar[Mapping[str, Any]] = contextvars.ContextVar("extra_info")


def note_rows() -> None:
    """Make `current_extra_info` work in this process. verl's own `tool_agent` shows its tools no row."""
    kind = importlib.import_module("verl.experimental.agent_loop.tool_agent_loop").ToolAgentLoop
    run = kind.run

    @functools.wraps(run)
    async def noting(loop: Any, *args: Any, **row: Any) -> Any:
        _extra_info.set(row.get("extra_info") or {})
        return await run(loop, *args, **row)

    kind.run = noting


def current_extra_info() -> Mapping[str, Any]:
    """That of the row which `tool_agent` is running; empty for a tool that is used without that loop."""
    return _extra_info.get({})


def selected_tools(agent_data: Any) -> list[Any]:
    """The tools that a row's `tool_selection` has left to a trajectory of verl's own `tool_agent`."""
    return list(getattr(agent_data, "_active_tools", {}).values())


def freeze_vision_encoders() -> None:
    """Have verl build models with a fixed vision encoder. It ignores its own `freeze_vision_tower`."""
    kind = importlib.import_module("verl.workers.engine.fsdp.transformer_impl").FSDPEngine
    build = kind._build_module

    def build_frozen(engine: Any) -> Any:
        model = build(engine)
        encoders = [part for name, part in model.named_modules() if name.rpartition(".")[2] in _ENCODERS]
        if not encoders:
            raise ConfigError(
                f"{type(model).__name__} has no part named as a vision encoder. Set freeze_vision=false."
            )
        if not engine.engine_config.forward_only:  # the reference model is not trained
            for encoder in encoders:
                encoder.requires_grad_(False)
        return model

    kind._build_module = build_frozen
