"""Every use of Ray's private names. Each stands here because Ray has no public way to do the same.

Ray is imported inside the functions, so that commands which never start it stay quick. Before raising the
upper bound, here and in pyproject.toml, run tests/runtime/test_lifecycle.py and tests/slurm on the new Ray.
"""

from __future__ import annotations

import functools
import os
import pickle
from collections.abc import Sequence
from typing import Any

from toolshed._util.host.versions import check_version

LOWEST, BELOW = "2.55", "2.62"
#: Settings for every Ray process that Toolshed starts.
QUIET_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # or Ray reports that reporting is off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would rebuild the environment per worker
}


@functools.cache
def check_ray() -> None:
    """Raise `ConfigError` unless this module was tested with the installed Ray."""
    check_version("ray", LOWEST, BELOW)


def silence_ray(also: Sequence[str] = ()) -> None:
    """Keep a head node started by this process from running Ray's dashboard server.

    That server asks cloud metadata addresses where it runs, even with the dashboard and usage statistics
    off, and no setting stops it. `also` names more of the node's start-up steps to leave out.
    """
    check_ray()
    from ray._private.node import Node

    os.environ.update(QUIET_ENVIRONMENT)
    for step in ("start_api_server", *also):
        _replace(Node, step, _do_nothing)


def init(address: str, *, loopback: bool, temp_dir: str | None, metrics_port: int = 0, **public: Any) -> None:
    """`ray.init`. Ray has variables for the two constants, but reads them only when it is imported."""
    check_ray()
    import ray
    from ray._private import ray_constants

    if loopback:  # or Ray swaps a loopback address for the machine's outside one
        _replace(ray_constants, "ENABLE_RAY_CLUSTER", False)
    _replace(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
    private: dict[str, Any] = {"_temp_dir": temp_dir, "_metrics_export_port": metrics_port}
    ray.init(address, **public, **{name: value for name, value in private.items() if value})


def start_node(arguments: Sequence[str]) -> None:
    """`ray start` in this process, where `silence_ray` holds."""
    check_ray()
    from ray.autoscaler._private.cli_logger import cli_logger
    from ray.scripts.scripts import cli

    # Its banner would bury a job's log, and advises `ray stop`, which ends other jobs' clusters too.
    for name in ("print", "success", "newline"):
        _replace(cli_logger, name, _do_nothing)
    cli.main(["start", *arguments], standalone_mode=False)


def free_resources() -> dict[str, dict[str, float]]:
    """What each node has free, by its id. The public function gives only the cluster's sum."""
    check_ray()
    from ray._private.state import available_resources_per_node

    return dict(available_resources_per_node())


def prefer_node(node_id: str) -> Any:
    """A scheduling strategy: on that node, or on another if it is full or gone."""
    check_ray()
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node_id, soft=True, _spill_on_unavailable=True)


def remember(key: str, value: Any) -> None:
    """Save a value in the cluster's head, where it outlasts a restart of the actor that saves it."""
    from ray import cloudpickle
    from ray.experimental import internal_kv

    internal_kv._internal_kv_put(key, cloudpickle.dumps(value))


def recall(key: str) -> Any:
    """What `remember` has saved under a key, or None."""
    from ray.experimental import internal_kv

    saved = internal_kv._internal_kv_get(key)
    return pickle.loads(saved) if saved else None


def forget_all(prefix: str) -> None:
    from ray.experimental import internal_kv

    internal_kv._internal_kv_del(prefix, del_by_prefix=True)


def _replace(owner: object, name: str, value: object) -> None:
    if not hasattr(owner, name):
        raise RuntimeError(f"This Ray has no {name}; install the version in Toolshed's constraints.txt.")
    setattr(owner, name, value)


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    return None
