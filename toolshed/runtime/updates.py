"""Bring a running toolkit to a changed tool set, touching only the tools that differ."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

import ray

from toolshed.errors import ConfigError, StartError
from toolshed.runtime.cluster.placement import place
from toolshed.runtime.config import ToolConfig
from toolshed.runtime.deployment import Deployment, Place, RunningTool, await_loading, main_class, places
from toolshed.runtime.envs.environments import runtime_env
from toolshed.runtime.transport.base import RayTransport, TransportError
from toolshed.values.trusted import digest

#: The settings that a worker is started with. A pool takes the others while it runs.
_OF_WORKERS = (
    "import_path",
    "resources",
    "gpu_memory_gb",
    "cache_dir",
    "cache_dir_gb",
    "conda_env",
    "python",
    "requirements",
    "env_vars",
)


@dataclass
class Changes:
    """The keys of the tools that an update changed. `rescaled` ones keep their workers."""

    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    rescaled: list[str] = field(default_factory=list)
    reloaded: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __str__(self) -> str:
        parts = [f"{verb} {', '.join(names)}" for verb, names in vars(self).items() if names]
        text = "; ".join(parts) or "no tool changed"
        return f"{text[0].upper()}{text[1:]}."


def update(deployment: Deployment, configs: dict[str, ToolConfig], drain_s: float) -> Changes:
    """`Toolkit.update` has the details."""
    running = dict(deployment.tools)
    environments = {name: runtime_env(name, config) for name, config in configs.items()}
    changes = _compare(running, configs)
    where, in_place = _allocate(deployment, configs, changes)
    if changes.removed:  # first, since the others may be waiting for their GPUs
        removed = [deployment.tools.pop(name) for name in changes.removed]
        deployment.spare_places += [each for tool in removed for each in _reserved(tool.places)]
        deployment.publish([tool.pool for tool in removed])
        for tool in removed:
            RayTransport(tool.pool).call_blocking("retire", drain_s)
    wanted: dict[str, RunningTool] = {}
    pending: dict[Any, str] = {}
    for name in where:
        config, arguments = configs[name], (name, configs[name], environments[name], where[name])
        if name in changes.added:
            wanted[name] = deployment.start_pool(*arguments)
            pending[wanted[name].pool.describe.remote(every_replica=True)] = name
            continue
        pool, plan = running[name].pool, deployment.plan(*arguments)
        wanted[name] = RunningTool(
            config, where[name], running[name].actor_name, pool, main_class(name, config)
        )
        if name in changes.reloaded:
            pending[pool.reload.remote(plan, name in in_place, drain_s)] = name
        else:
            pending[pool.reconfigure.remote(config, plan.slots)] = name
    failures = []
    for name, failure in await_loading(pending, configs, extra_s=2 * drain_s):
        if failure:
            failures.append(failure)
            for names in vars(changes).values():
                with contextlib.suppress(ValueError):
                    names.remove(name)
            if name not in running:
                ray.kill(wanted[name].pool)
        else:
            deployment.tools[name] = wanted[name]
        _recount_spare_places(deployment, [*where[name], *(running[name].places if name in running else ())])
        deployment.tools = {key: deployment.tools[key] for key in configs if key in deployment.tools}
        deployment.publish([])
    if failures:
        raise StartError("\n".join([*failures, f"Such a tool stays as it was. Of the others: {changes}"]))
    return changes


def _compare(running: dict[str, RunningTool], configs: dict[str, ToolConfig]) -> Changes:
    changes = Changes(removed=[name for name in running if name not in configs])
    for name, config in configs.items():
        if (tool := running.get(name)) is None:
            changes.added.append(name)
        elif _needs_new_workers(name, tool, config):
            changes.reloaded.append(name)
        elif config.model_dump(exclude={"args"}) != tool.config.model_dump(exclude={"args"}):
            changes.rescaled.append(name)
    return changes


def _needs_new_workers(name: str, tool: RunningTool, config: ToolConfig) -> bool:
    if any(getattr(config, key) != getattr(tool.config, key) for key in _OF_WORKERS):
        return True
    if _hashes(config.args) != _hashes(tool.config.args) or main_class(name, config) is not tool.main_class:
        return True
    try:
        return bool(RayTransport(tool.pool).call_blocking("is_outdated"))
    except TransportError as error:
        raise StartError(f"The pool of {name!r} cannot be asked whether its files have changed.") from error


def _hashes(args: dict[str, Any]) -> dict[str, str]:
    return {key: digest(value) for key, value in args.items()}  # an array has no plain equality


def _allocate(
    deployment: Deployment, configs: dict[str, ToolConfig], changes: Changes
) -> tuple[dict[str, list[Place]], set[str]]:
    """The places of each changed tool, and the tools whose new revision must take the old one's places."""
    running = deployment.tools
    spare = deployment.spare_places + [
        each for name in changes.removed for each in _reserved(running[name].places)
    ]
    for name in changes.rescaled:
        spare += _reserved(running[name].places[configs[name].most_actors :])
    where, in_place = {}, set()
    for name in (*changes.rescaled, *changes.added, *changes.reloaded):
        config = configs[name]
        own = running[name].places[: config.most_actors] if name in running else []
        try:
            where[name] = _fill(deployment, name, config, own if name in changes.rescaled else [], spare)
        except ConfigError as error:
            if name not in changes.reloaded or not all(_fits(config, each) for each in own):
                raise ConfigError(
                    f"There is no room for {name!r}, so no tool was changed. {error}"
                ) from error
            where[name] = _fill(deployment, name, config, own, spare)
            in_place.add(name)
    return where, in_place


def _fill(
    deployment: Deployment, name: str, config: ToolConfig, kept: list[Place], spare: list[Place]
) -> list[Place]:
    """A place for every replica: those that are kept, then spare ones, then what the cluster has free."""
    reused = [each for each in spare if _fits(config, each)][: config.most_actors - len(kept)]
    fresh = []
    if count := config.most_actors - len(kept) - len(reused):
        free = ray.available_resources()
        if short := [
            key for key, each in config.resources.others().items() if each * count > free.get(key, 0)
        ]:
            raise ConfigError(f"Too little of {', '.join(short)} is free.")
        if deployment.is_confined and _uses_gpus(config):
            raise ConfigError("The GPUs that were set aside for the toolkit are planned for other replicas.")
        missing = config.model_copy(update={"num_actors": count, "max_actors": None})
        placement = place({name: missing}, None, None, deployment.options.get("lifetime") == "detached")
        deployment.groups += filter(None, [placement.group])
        fresh = places(placement, name, config)
        deployment.spare_places += _reserved(fresh)  # until the tool has loaded
    spare[:] = [each for each in spare if each not in reused]
    return [*kept, *reused, *fresh]


def _recount_spare_places(deployment: Deployment, touched: list[Place]) -> None:
    taken = {each for tool in deployment.tools.values() for each in tool.places}
    known = dict.fromkeys([*deployment.spare_places, *_reserved(touched)])
    deployment.spare_places = [each for each in known if each not in taken]


def _reserved(some: list[Place]) -> list[Place]:
    """The places whose resources Ray cannot simply hand out again."""
    return [each for each in some if _uses_gpus(each.planned_for) or each.planned_for.resources.others()]


def _uses_gpus(config: ToolConfig) -> bool:
    return bool(config.gpu_memory_gb or config.resources.num_gpus)


def _fits(config: ToolConfig, where: Place) -> bool:
    wanted, planned = config.resources, where.planned_for.resources
    return (
        _uses_gpus(config) == _uses_gpus(where.planned_for)
        and config.gpu_memory_gb <= where.planned_for.gpu_memory_gb
        and wanted.num_gpus <= planned.num_gpus
        and (wanted.num_cpus, wanted.others()) == (planned.num_cpus, planned.others())
    )
