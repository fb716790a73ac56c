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

import psutil

from toolshed.runtime.cluster import ray_internals

#: Named actors that end in this keep the cluster up.
POOL_SUFFIX = "/pool"
#: The folder of a guest node starts with this. It ends with its driver, so no other process may rely on it.
GUEST_PREFIX = "ts-g-"


def hosts_a_toolkit() -> bool:
    import ray

    return any(actor["name"].endswith(POOL_SUFFIX) for actor in ray.util.list_named_actors(True))


def main(joining: str | None = None) -> None:
    if not joining:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Ray's switch for "loopback only"
    os.environ.pop("RAY_ADDRESS", None)
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    ray_internals.silence_ray(also=["start_monitor"])  # the autoscaler, which one machine does not need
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
        children = psutil.Process().children()
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(children, timeout=5)
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # Ray's own exit would wait for the processes that have just been ended


def _start_head(folder: str) -> str:
    import ray

    port = int(os.environ.get("TOOLSHED_METRICS_PORT") or 0)
    quiet = {"include_dashboard": False, "log_to_driver": False}
    ray_internals.init("local", loopback=True, temp_dir=folder, metrics_port=port, **quiet)
    return str(ray.get_runtime_context().gcs_address)


def _start_guest(address: str, folder: str) -> str:
    flags = [f"--address={address}", f"--temp-dir={folder}", '--labels={"toolshed/role": "trainer"}']
    zeros = ("num-cpus", "num-gpus", "min-worker-port", "max-worker-port", "dashboard-agent-listen-port")
    ray_internals.start_node([*flags, *(f"--{name}=0" for name in zeros)])
    return folder


if __name__ == "__main__":
    main(*sys.argv[1:])
