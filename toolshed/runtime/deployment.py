"""All that a toolkit has in the cluster: starting it, starting and ending single pools, and stopping it."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle
from ray.util.placement_group import PlacementGroup

from toolshed._util.host.allocator import KEEP_BUFFERS
from toolshed.errors import StartError
from toolshed.runtime.cluster import addresses, ray_internals
from toolshed.runtime.cluster import connection as cluster
from toolshed.runtime.cluster.head import POOL_SUFFIX
from toolshed.runtime.cluster.placement import Placement
from toolshed.runtime.config import PROTOCOL, ToolConfig
from toolshed.runtime.pool.pool import Pool
from toolshed.runtime.pool.revision import PoolPlan
from toolshed.runtime.pool.worker import ToolSource
from toolshed.runtime.registry import Listing, Registry, find_actor
from toolshed.runtime.transport.base import RayTransport
from toolshed.runtime.transport.messages import Broken
from toolshed.tool_manifest import get_tool_class
from toolshed.values.trusted import encode

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS")


@dataclass(frozen=True, eq=False)
class Place:
    """Where one replica may run."""

    options: dict[str, Any]  # Ray's
    threads: int
    shares_cpus: bool
    planned_for: ToolConfig


@dataclass
class RunningTool:
    config: ToolConfig
    places: list[Place]
    actor_name: str
    pool: Any
    main_class: type | None  # if the main script or a notebook defines it


class Deployment:
    """`is_confined` says that the user has set aside the toolkit's GPUs, so it must take no others."""

    def __init__(self, router_name: str, namespace: str, group: Any, is_confined: bool = False) -> None:
        self._name = router_name, namespace
        self._job = ray.get_runtime_context().get_worker_id()
        self._cache_dir: str | os.PathLike[str] | None = None
        self._listing_id = uuid.uuid4().hex
        self.is_confined = is_confined
        self.state_key = f"toolshed/{uuid.uuid4().hex}"
        self.groups: list[PlacementGroup] = list(group) if isinstance(group, tuple) else [group] * bool(group)
        self.options: dict[str, Any] = {}
        self.tools: dict[str, RunningTool] = {}
        self.spare_places: list[Place] = []  # reserved, and left by tools that an update has changed
        self.pools: list[Any] = []  # with those of removed tools, which may still serve open episodes
        self.registry: Any = None
        self.dashboard: Any = None

    def start(
        self,
        configs: dict[str, ToolConfig],
        environments: dict[str, dict[str, Any]],
        placement: Placement,
        options: dict[str, Any],
        cache_dir: str | os.PathLike[str] | None,
    ) -> None:
        """Start the pools and the registry with Ray's `options`, and wait until every tool has loaded."""
        router_name, namespace = self._name
        self.options, self._cache_dir = dict(options), cache_dir
        for name, config in configs.items():
            self.tools[name] = self.start_pool(
                name, config, environments[name], places(placement, name, config)
            )
        registry = ray.remote(Registry).options(name=router_name, **options)
        self.registry = registry.remote(self._listing())
        addresses.remember(router_name, namespace, cluster.connect())
        pending = {tool.pool.describe.remote(every_replica=True): name for name, tool in self.tools.items()}
        for _, failure in await_loading(pending, configs):
            if failure:  # without waiting for the others
                raise StartError(failure)

    def start_pool(
        self, name: str, config: ToolConfig, environment: dict[str, Any], where: list[Place]
    ) -> RunningTool:
        actor_name = f"{self._name[0]}/{name}/{uuid.uuid4().hex[:8]}{POOL_SUFFIX}"
        # Each waiting client takes one of the pool's concurrent calls.
        actor = ray.remote(Pool).options(name=actor_name, max_concurrency=100_000, **self.options)
        plan, state_key = self.plan(name, config, environment, where), f"{self.state_key}/{actor_name}"
        self.pools.append(actor.remote(self._name[0], state_key, plan, self._listing_id))
        return RunningTool(config, where, actor_name, self.pools[-1], main_class(name, config))

    def plan(
        self, name: str, config: ToolConfig, environment: dict[str, Any], where: list[Place]
    ) -> PoolPlan:
        variables = {"TOOLSHED_ROUTER_NAME": self._name[0], "TOOLSHED_NAMESPACE": self._name[1]}
        if not any(place.options["num_gpus"] for place in where):
            variables["CUDA_VISIBLE_DEVICES"] = ""
        if any(place.shares_cpus for place in where):
            variables["OMP_WAIT_POLICY"] = "PASSIVE"  # spinning threads would take other tools' cores
        slots = [
            place.options | {"runtime_env": _with_variables(environment, variables, place.threads)}
            for place in where
        ]
        return PoolPlan(tool_source(name, config, self._cache_dir), config, slots)

    def publish(self, also_to: list[Any]) -> None:
        """Give the registry the present tools, and have the pools tell their clients to look again."""
        self._listing_id = uuid.uuid4().hex
        RayTransport(self.registry).call_blocking("replace", self._listing())
        for pool in [*(tool.pool for tool in self.tools.values()), *also_to]:
            RayTransport(pool).call_blocking("listing_changed", self._listing_id)

    def stop(self) -> None:
        pools, self.pools, self.tools = self.pools, [], {}
        registry, self.registry = self.registry, None
        dashboard, self.dashboard = self.dashboard, None
        groups, self.groups = self.groups, []
        if not ray.is_initialized() or ray.get_runtime_context().get_worker_id() != self._job:
            return  # the connection that these handles belong to is closed
        if dashboard is not None:
            ray.wait([dashboard.stop.remote()], timeout=5)  # so that its port is free on return
            ray.kill(dashboard)
        if registry is not None and find_actor(*self._name) == registry:
            addresses.forget(*self._name)
            ray.kill(registry)
        for pool in pools:  # a pool's workers end with it
            ray.kill(pool)
        for group in groups:
            ray.util.remove_placement_group(group)
        if pools and self.state_key:
            ray_internals.forget_all(self.state_key)

    def _listing(self) -> Listing:
        names = {name: tool.actor_name for name, tool in self.tools.items()}
        configs = {name: tool.config for name, tool in self.tools.items()}
        return Listing(names, configs, tuple(self.groups), PROTOCOL, self._listing_id, self.state_key)


def places(placement: Placement, name: str, config: ToolConfig) -> list[Place]:
    return [Place(*replica, placement.plan.shares_cpus, config) for replica in placement.replicas[name]]


def main_class(name: str, config: ToolConfig) -> type | None:
    """The tool's class, if no worker could import it."""
    is_in_main = str(config.import_path).startswith("__main__:")
    return get_tool_class(name, import_path=config.import_path) if is_in_main else None


def tool_source(name: str, config: ToolConfig, cache_dir: str | os.PathLike[str] | None) -> ToolSource:
    assert config.import_path is not None
    own_class = main_class(name, config)
    # The user's own folders, without this environment's libraries: the tool may have other ones.
    libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    own = [path for path in map(os.path.abspath, sys.path) if not path.startswith(libraries)]
    folder = config.cache_dir or cache_dir
    data, buffers = encode(config.args)
    return ToolSource(
        name=name,
        import_path=config.import_path,
        args=(data, [bytes(buffer) for buffer in buffers]),
        pickled_class=cloudpickle.dumps(own_class) if own_class else None,
        environment=config.model_dump_json(include={"conda_env", "python", "requirements", "env_vars"}),
        cwd=os.getcwd(),
        sys_path=[path for path in own if os.path.isdir(path)],
        cache_dir=str(Path(folder).expanduser().absolute()) if folder else None,
        cache_dir_bytes=config.cache_dir_gb * 2**30,
    )


def await_loading(
    pending: dict[Any, str], configs: dict[str, ToolConfig], extra_s: float = 0.0
) -> Iterator[tuple[str, str]]:
    """Each tool's name as its pool answers, with why it did not load, or an empty text."""
    deadline = time.monotonic() + max(config.start_timeout for config in configs.values()) + 60 + extra_s
    while pending:
        done, _ = ray.wait(list(pending), timeout=max(0, deadline - time.monotonic()))
        if not done:
            late = f"Ray did not start the pools of {', '.join(pending.values())} in time."
            yield from ((name, late) for name in pending.values())
            return
        name = pending.pop(done[0])
        try:
            loaded = ray.get(done[0])
        except ray.exceptions.RayError as error:
            yield name, f"The pool of {name!r} did not start: {error}"
        else:
            yield name, _failure(name, configs[name], loaded.cause) if isinstance(loaded, Broken) else ""


def _failure(name: str, config: ToolConfig, cause: str) -> str:
    hint = f"\nTo build its environment, run: toolshed env create {name}"
    needs_one = config.env_recipe and ("ModuleNotFoundError" in cause or "MissingExtra" in cause)
    return f"The tool {name!r} did not load.\n{cause}{hint if needs_one else ''}"


def _with_variables(environment: dict[str, Any], variables: dict[str, str], threads: int) -> dict[str, Any]:
    defaults = dict.fromkeys(_THREAD_VARIABLES, str(threads)) | KEEP_BUFFERS | variables
    return environment | {"env_vars": defaults | environment.get("env_vars", {})}
