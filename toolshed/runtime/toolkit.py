"""A toolkit's actors in the cluster: starting, finding and stopping them."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
import time
import uuid
import weakref
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle
from ray.util.placement_group import PlacementGroup

from toolshed._compat.router import add_remote_methods
from toolshed.errors import StartError
from toolshed.runtime.client import ToolkitClient
from toolshed.runtime.cluster import addresses
from toolshed.runtime.cluster import connection as cluster
from toolshed.runtime.cluster.head import POOL_SUFFIX
from toolshed.runtime.cluster.placement import Placement
from toolshed.runtime.config import NAMESPACE, PROTOCOL, ROUTER_NAME, ToolConfig
from toolshed.runtime.pool.pool import Pool
from toolshed.runtime.pool.worker import ToolSource
from toolshed.runtime.registry import Listing, Registry, find_actor, look_up
from toolshed.runtime.transport.messages import Broken
from toolshed.tool_manifest import get_tool_class
from toolshed.values.trusted import encode

DASHBOARD_SUFFIX = "/dashboard"  # of its actor's name
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS")


class Toolkit(ToolkitClient):
    """The client that `start_toolkit` returns. Unless detached, the toolkit stops when this is collected."""

    def __init__(self, router_name: str, namespace: str, deployment: Deployment, detached: bool) -> None:
        super().__init__(router_name, namespace)
        self._deployment = deployment
        if not detached:
            weakref.finalize(self, deployment.stop)

    def shutdown(self) -> None:
        self._deployment.stop()

    def __enter__(self) -> Toolkit:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()


add_remote_methods(Toolkit)


def get_toolkit(router_name: str = ROUTER_NAME, namespace: str = NAMESPACE) -> ToolkitClient:
    """A client of a toolkit that this or another process has started."""
    return ToolkitClient(router_name, namespace)


def shutdown_toolkit(router_name: str = ROUTER_NAME, namespace: str = NAMESPACE) -> bool:
    """Stop a toolkit, whichever process started it, and say whether it was running."""
    try:
        if not ray.is_initialized():
            cluster.connect(addresses.recall(router_name, namespace), may_start=False)
        listing, pools = look_up(router_name, namespace)
    except StartError:
        return False
    deployment = Deployment(router_name, namespace, listing.group)
    deployment.pools = {name: pool.actor for name, pool in pools.items()}
    deployment.registry = find_actor(router_name, namespace)
    deployment.dashboard = find_actor(router_name + DASHBOARD_SUFFIX, namespace)
    deployment.stop()
    return True


class Deployment:
    """All that a toolkit has in the cluster."""

    def __init__(self, router_name: str, namespace: str, group: PlacementGroup | None) -> None:
        self._name = router_name, namespace
        self._group = group
        self._job = ray.get_runtime_context().get_worker_id()
        self.pools: dict[str, Any] = {}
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
        names = {name: f"{router_name}/{name}/{uuid.uuid4().hex[:8]}{POOL_SUFFIX}" for name in configs}
        for name, config in configs.items():
            variables = {"TOOLSHED_ROUTER_NAME": router_name, "TOOLSHED_NAMESPACE": namespace}
            if not any(own["num_gpus"] for own, _ in placement.replicas[name]):
                variables["CUDA_VISIBLE_DEVICES"] = ""
            if placement.plan.shares_cpus:
                variables["OMP_WAIT_POLICY"] = "PASSIVE"  # spinning threads would take other tools' cores
            slots = [
                own | {"runtime_env": _with_variables(environments[name], variables, threads)}
                for own, threads in placement.replicas[name]
            ]
            # Each waiting client takes one of the pool's concurrent calls.
            pool = ray.remote(Pool).options(name=names[name], max_concurrency=100_000, **options)
            self.pools[name] = pool.remote(router_name, _tool_source(name, config, cache_dir), config, slots)
        registry = ray.remote(Registry).options(name=router_name, **options)
        self.registry = registry.remote(Listing(names, configs, placement.group, PROTOCOL))
        addresses.remember(router_name, namespace, cluster.connect())
        _await_loading(self.pools, configs)

    def stop(self) -> None:
        pools, self.pools = list(self.pools.values()), {}
        registry, self.registry = self.registry, None
        dashboard, self.dashboard = self.dashboard, None
        group, self._group = self._group, None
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
        if group is not None:
            ray.util.remove_placement_group(group)


def _with_variables(environment: dict[str, Any], variables: dict[str, str], threads: int) -> dict[str, Any]:
    defaults = dict.fromkeys(_THREAD_VARIABLES, str(threads)) | variables
    return environment | {"env_vars": defaults | environment.get("env_vars", {})}


def _tool_source(name: str, config: ToolConfig, cache_dir: str | os.PathLike[str] | None) -> ToolSource:
    assert config.import_path is not None
    pickled_class = None
    if config.import_path.startswith("__main__:"):
        pickled_class = cloudpickle.dumps(get_tool_class(name, import_path=config.import_path))
    # The user's own folders, without this environment's libraries: the tool may have other ones.
    libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    own = [path for path in map(os.path.abspath, sys.path) if not path.startswith(libraries)]
    folder = config.cache_dir or cache_dir
    data, buffers = encode(config.args)
    return ToolSource(
        name=name,
        import_path=config.import_path,
        args=(data, [bytes(buffer) for buffer in buffers]),
        pickled_class=pickled_class,
        environment=config.model_dump_json(include={"conda_env", "python", "requirements", "env_vars"}),
        cwd=os.getcwd(),
        sys_path=[path for path in own if os.path.isdir(path)],
        cache_dir=str(Path(folder).expanduser().absolute()) if folder else None,
        cache_dir_bytes=config.cache_dir_gb * 2**30,
    )


def _await_loading(pools: dict[str, Any], configs: dict[str, ToolConfig]) -> None:
    """Wait for every tool, but report the first that fails without waiting for the others."""
    pending = {pool.describe.remote(every_replica=True): name for name, pool in pools.items()}
    deadline = time.monotonic() + max(config.start_timeout for config in configs.values()) + 60
    while pending:
        done, _ = ray.wait(list(pending), timeout=max(0, deadline - time.monotonic()))
        if not done:
            raise StartError(f"Ray did not start the pools of {', '.join(pending.values())} in time.")
        name = pending.pop(done[0])
        try:
            loaded = ray.get(done[0])
        except ray.exceptions.RayError as error:
            raise StartError(f"The pool of {name!r} did not start: {error}") from error
        if isinstance(loaded, Broken):
            hint = f"\nTo build its environment, run: toolshed env create {name}"
            lacks_module = "ModuleNotFoundError" in loaded.cause or "MissingExtra" in loaded.cause
            needs_one = configs[name].env_recipe and lacks_module
            raise StartError(f"The tool {name!r} did not load.\n{loaded.cause}{hint if needs_one else ''}")
