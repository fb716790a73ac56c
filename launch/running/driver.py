"""Running tasks in this process: build the pipeline, give it a toolkit, collect its outcome."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from submitit.core.utils import environment_variables

import toolshed
from toolshed.errors import ConfigError, StartError, ToolshedError
from toolshed.runtime.cluster.server_record import ServerRecord

from ..config.settings import Settings, as_config, check_tools, pipeline_class, tool_differences
from .gpus import split_cards
from .sweep import RunPart, RunResult


class Pipeline(Protocol):
    """What `pipeline._target_` names.

    It may also have `extra_gpus() -> int` and `use_gpus(cards)`, and `tuned_tools(alone)`: its `tools` with
    settings that suit its work and change no result, for a toolkit that the run starts itself. `alone` says
    that no other task will use that toolkit. `runs_tools_in_process() -> bool` asks for a `LocalToolkit` in
    the place of pools; `kept_images` limits the features that it keeps. One that has stages offers
    `stages_left() -> list[str]`, and `settings_for(stages)`: the settings to replace for running only those.
    `describe_plan() -> str` adds to what a dry run prints. For the preflight, `checks()` gives the parts of
    `check` by their subjects, and `needs()` the models and trainers that it will use.
    """

    def check(self) -> None: ...
    def run(self, toolkit: Any) -> dict[str, Any]: ...


def build_pipeline(settings: Settings) -> Pipeline:
    pipeline: Pipeline = pipeline_class(settings)(as_config(settings))
    return pipeline


def check_run(settings: Settings) -> None:
    """Refuse what can be refused before anything loads."""
    for check in run_checks(settings).values():
        check()


def run_checks(settings: Settings) -> dict[str, Callable[[], object]]:
    """Those checks by their subjects. Each can fail alone, so that the preflight lists every problem."""
    checks: dict[str, Callable[[], object]] = {}
    if not (settings["cluster"].get("server") or settings["cluster"].get("router_name")):
        for name, tool in settings["tools"].items():
            checks[f"tools.{name}"] = functools.partial(check_tools, {name: tool})
    checks["out"] = functools.partial(_check_out, Path(settings["out"]))
    try:
        pipeline = build_pipeline(settings)
    except ToolshedError:  # its check raises this again
        return checks | {"pipeline": functools.partial(build_pipeline, settings)}
    return checks | (pipeline.checks() if hasattr(pipeline, "checks") else {"pipeline": pipeline.check})


def _check_out(out: Path) -> None:
    existing = next(path for path in (out, *out.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise ConfigError(
            f"Cannot write to {out}: {existing} is not a folder of yours. Give another out=DIR."
        )


def describe_plan(task: RunPart) -> str:
    """What a dry run says of a task: its folder, and whatever its pipeline adds."""
    pipeline = task.settings["pipeline"] and build_pipeline(task.settings)
    return f"{task.title} -> {task.folder}\n{getattr(pipeline, 'describe_plan', str)()}".strip()


def extra_gpus(settings: Settings) -> int:
    """How many whole cards the pipeline wants for itself."""
    return int(getattr(build_pipeline(settings), "extra_gpus", lambda: 0)()) if settings["pipeline"] else 0


def by_stage(task: RunPart, apart: bool) -> list[RunPart]:
    """What is left of a task that has stages: as one task, or `apart` as one for each stage."""
    pipeline: Any = build_pipeline(task.settings)
    if not hasattr(pipeline, "stages_left"):
        return [task]
    left = pipeline.stages_left()
    if not apart:
        return [RunPart(task.label, task.settings | pipeline.settings_for(left))]
    return [RunPart(task.label, task.settings | pipeline.settings_for([stage]), stage) for stage in left]


def run_tasks(tasks: Sequence[RunPart]) -> list[RunResult]:
    """Run tasks in turn. Those with the same tools share one warm toolkit, and one failure stops no other."""
    groups: dict[str, list[int]] = {}
    for number, task in enumerate(tasks):
        hosting = task.settings["tools"], task.settings["cluster"], _is_in_process(task.settings)
        groups.setdefault(repr(hosting), []).append(number)
    outcomes: dict[int, RunResult] = {}
    with _cards_kept_from_ray(max(extra_gpus(task.settings) for task in tasks)) as cards:
        for numbers in groups.values():
            try:
                with _toolkit_for(tasks[numbers[0]].settings, alone=len(numbers) == 1) as toolkit:
                    for number in numbers:
                        if len(tasks) > 1:
                            print(
                                f"[{len(outcomes) + 1}/{len(tasks)}] {tasks[number].title}", file=sys.stderr
                            )
                        outcomes[number] = _run(tasks[number], toolkit, cards, alone=len(tasks) == 1)
            except ToolshedError as error:
                if len(tasks) == 1:
                    raise
                outcomes = {number: RunResult.failure(error) for number in numbers} | outcomes
    return [outcomes[number] for number in range(len(tasks))]


def _is_in_process(settings: Settings) -> bool:
    if settings["cluster"].get("server") or settings["cluster"].get("router_name"):
        return False
    return bool(getattr(build_pipeline(settings), "runs_tools_in_process", bool)())


def _toolkit_for(settings: Settings, alone: bool) -> contextlib.AbstractContextManager[Any]:
    pipeline = build_pipeline(settings)
    if _is_in_process(settings):
        from .in_process import tools_in_process

        return tools_in_process(settings["tools"], getattr(pipeline, "kept_images", None))
    tune = getattr(pipeline, "tuned_tools", None)
    return open_toolkit(settings | {"tools": tune(alone)} if tune else settings)


@contextlib.contextmanager
def open_toolkit(settings: Settings, name: str | None = None) -> Iterator[Any]:
    """The toolkit that the settings attach to, or a new one that stops with the block. None with no tools."""
    cluster = settings["cluster"]
    if not settings["tools"]:
        yield None
    elif cluster.get("server"):
        yield toolshed.get_toolkit(cluster["server"])
    elif cluster.get("router_name"):
        yield running_toolkit(cluster)
    else:
        address = "local" if cluster["kind"] == "local" else cluster.get("address") or "auto"
        name = name or f"run-{uuid.uuid4().hex[:8]}"
        with toolshed.start_toolkit(settings["tools"], router_name=name, ray_address=address) as toolkit:
            yield toolkit


def running_toolkit(cluster: Settings) -> Any:
    from toolshed.runtime.cluster.connection import connect

    if cluster["address"]:
        connect(cluster["address"])
    return toolshed.get_toolkit(cluster["router_name"], cluster["namespace"])


def adopt_running_tools(settings: Settings, chosen: bool) -> None:
    """A run that attaches to running tools has those tools. `chosen`: the user has also named some."""
    cluster = settings["cluster"]
    if cluster.get("server") and (cluster.get("address") or cluster.get("router_name")):
        raise ConfigError("cluster.server is found by name. Drop cluster.address and cluster.router_name.")
    if chosen and not settings["tools"]:
        return
    if name := cluster.get("server"):
        record = ServerRecord.named(name)
        if (health := record.health()).state == "stopped":
            raise StartError(
                f"The server {name!r} has stopped ({health.detail}). Start it with `toolshed serve`."
            )
        running = record.info()["tools"]
    elif name := cluster.get("router_name"):
        running = {
            key: tool["tool_config"] for key, tool in running_toolkit(cluster).get_tool_status().items()
        }
    else:
        return
    if chosen and (changes := tool_differences(running, settings["tools"])):
        raise ConfigError(f"{name!r} runs other tools than these:\n{changes}\nDrop the tools overrides.")
    settings["tools"] = running


@contextlib.contextmanager
def _cards_kept_from_ray(count: int) -> Iterator[list[str]]:
    if not count:
        yield []
        return
    for_tools, own = split_cards(count)
    with environment_variables(CUDA_VISIBLE_DEVICES=",".join(for_tools)):
        yield own


def _run(task: RunPart, toolkit: Any, cards: list[str], alone: bool) -> RunResult:
    try:
        pipeline: Any = build_pipeline(task.settings)
        if count := extra_gpus(task.settings):
            pipeline.use_gpus(cards[:count])
        return RunResult.of(pipeline.run(toolkit))
    except Exception as error:
        if alone:
            raise
        if not isinstance(error, ToolshedError) or os.environ.get("TOOLSHED_TRACEBACK"):
            traceback.print_exc()
        return RunResult.failure(error)
