"""Connect this process to a Ray cluster, starting a private one if need be."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import select
import socket
import subprocess
import sys
import tempfile
import threading

import ray

from toolshed.errors import StartError
from toolshed.runtime.cluster import ray_internals
from toolshed.runtime.cluster.addresses import has_node_of, local_clusters
from toolshed.runtime.cluster.head import hosts_a_toolkit

_START_S = 180.0
_STOP_S = 5.0
_REACH_S = 10.0
_lock = threading.Lock()


def connect(address: str | None = None, *, may_start: bool = True) -> str:
    """Connect this process, unless it already is, and return the cluster's address.

    Args:
        address: A cluster's `host:port`; `local` for a new private cluster; None for `$RAY_ADDRESS`,
            else a cluster on this machine, else a private one; `auto` for the same with no private one.
        may_start: Whether None may start a private cluster.
    """
    with _lock:
        if not ray.is_initialized():
            ray_internals.check_ray()
            _join(_choose(address, may_start))
        return str(ray.get_runtime_context().gcs_address)


def _choose(address: str | None, may_start: bool) -> str:
    if address in (None, "auto"):
        found = os.environ.get("RAY_ADDRESS", "auto")
        found = next(iter(local_clusters()), "") if found in ("", "auto") else found
        if not found and (address == "auto" or not may_start):
            raise StartError(
                "No Ray cluster runs on this machine. Start a toolkit first (start_toolkit, toolshed-launch "
                "or toolshed serve), or set RAY_ADDRESS."
            )
        address = found
    return address if address and address != "local" else _start_node()


def _require_reachable(address: str) -> None:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _REACH_S).close()
    except (OSError, ValueError, OverflowError) as error:
        raise StartError(f"Cannot join the Ray cluster at {address}: {error}. Give its HOST:PORT.") from error


def _join(address: str) -> None:
    loopback, temp_dir = address.startswith("127.") and address in local_clusters(), None
    if "://" not in address and not has_node_of(address):  # Ray would wait for a node on this host
        _require_reachable(address)
        temp_dir = _start_node(address)
    try:
        ray_internals.init(address, loopback=loopback, temp_dir=temp_dir, logging_level=logging.WARNING)
    except (ConnectionError, ray.exceptions.RayError) as error:
        raise StartError(f"Cannot join the Ray cluster at {address}: {error}") from error


def _start_node(*joining: str) -> str:
    """Start a private cluster and return its address, or a guest node of another and return its folder."""
    with tempfile.TemporaryFile() as output:
        head = subprocess.Popen(
            [sys.executable, "-P", "-m", "toolshed.runtime.cluster.head", *joining],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            env=os.environ | ray_internals.QUIET_ENVIRONMENT,
            start_new_session=True,  # Ctrl-C is for the program, which then stops the cluster in order
            text=True,
        )
        atexit.register(_release, head, not joining)
        assert head.stdout is not None
        with head.stdout:
            address: str = head.stdout.readline() if select.select([head.stdout], [], [], _START_S)[0] else ""
        if not address:
            head.terminate()
            output.seek(0)
            raise StartError(f"Ray did not start:\n{output.read().decode(errors='replace')[-4000:]}")
    return address.strip()


def _release(head: subprocess.Popen[str], is_private: bool) -> None:
    """Let the private cluster go, and wait for it unless a toolkit keeps it up."""
    stays = is_private and ray.is_initialized() and head.poll() is None and hosts_a_toolkit()
    ray.shutdown()
    assert head.stdin is not None
    head.stdin.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        head.wait(0 if stays else _STOP_S)
