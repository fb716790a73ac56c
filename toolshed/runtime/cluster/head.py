"""The process that holds a private Ray cluster: loopback only, with no outside contact.

It prints the cluster's address, and stops it once its standard input has closed and no toolkit is left.
The starter holds that pipe, so the cluster goes however the starter ends, `kill -9` included.

Given another cluster's address, it holds a guest node of that one instead, and prints the node's folder.
A guest takes no work: it is there because a driver needs a node on its own host.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import psutil

#: Settings for every Ray process that Toolshed starts.
QUIET_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # or Ray reports that reporting is off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would rebuild the environment per worker
}
#: Named actors that end in this keep the cluster up.
POOL_SUFFIX = "/pool"
#: The folder of a guest node starts with this. It ends with its driver, so no other process may rely on it.
GUEST_PREFIX = "ts-g-"


def silence_ray(also: Sequence[str] = ()) -> None:
    """Keep a head node started by this process from running Ray's dashboard server.

    That server asks cloud metadata addresses where it runs, even with the dashboard and usage statistics
    off, and no setting stops it. `also` names more of the node's start-up steps to leave out.
    """
    from ray._private.node import Node

    os.environ.update(QUIET_ENVIRONMENT)
    for step in ("start_api_server", *also):
        _skip(Node, step)


def _skip(owner: type, step: str) -> None:
    def skipped(*args: Any, **kwargs: Any) -> None:
        return None

    if not hasattr(owner, step):
        raise RuntimeError(f"This Ray has no {step}; install the version in Toolshed's constraints.txt.")
    setattr(owner, step, skipped)


def hosts_a_toolkit() -> bool:
    import ray

    return any(actor["name"].endswith(POOL_SUFFIX) for actor in ray.util.list_named_actors(True))


def _end(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def main(joining: str | None = None) -> None:
    if not joining:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Ray's switch for "loopback only"
    os.environ.pop("RAY_ADDRESS", None)
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    silence_ray(also=["start_monitor"])  # the autoscaler, which has nothing to do on one machine
    base = tempfile.gettempdir()
    prefix = GUEST_PREFIX if joining else "ts-"
    folder = tempfile.mkdtemp(prefix=prefix, dir=base if len(base) < 25 else "/tmp")  # socket paths are short
    inner = os.path.join(folder, "r")  # Ray opens its own folder to everyone
    try:
        with report:
            print(_start_guest(joining, inner) if joining else _start_head(inner), file=report)
        sys.stdin.read()
        while not joining and hosts_a_toolkit():
            time.sleep(0.2)
    finally:
        children = psutil.Process().children(recursive=True)
        _end(children)
        psutil.wait_procs([child for child in children if _is_own_child(child)], timeout=5)
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # Ray's own exit would wait for the processes that have just been ended


def _start_head(folder: str) -> str:
    import ray

    metrics_port = os.environ.get("TOOLSHED_METRICS_PORT")
    ray.init(
        "local",
        include_dashboard=False,
        log_to_driver=False,
        _temp_dir=folder,
        _metrics_export_port=int(metrics_port) if metrics_port else None,
    )
    return str(ray.get_runtime_context().gcs_address)


def _start_guest(address: str, folder: str) -> str:
    from ray.scripts.scripts import cli

    flags = [f"--address={address}", f"--temp-dir={folder}", '--labels={"toolshed/role": "trainer"}']
    zeros = ("num-cpus", "num-gpus", "min-worker-port", "max-worker-port", "dashboard-agent-listen-port")
    cli.main(["start", *flags, *(f"--{name}=0" for name in zeros)], standalone_mode=False)
    return folder


def _is_own_child(process: psutil.Process) -> bool:
    try:
        return process.ppid() == os.getpid()
    except psutil.Error:
        return False


if __name__ == "__main__":
    main(*sys.argv[1:])
