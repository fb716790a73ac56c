"""`toolshed serve`: start a named server, here or as a Slurm job, or change the tools of one that is up."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import psutil

from toolshed._util.files import write_json
from toolshed._util.host.allocator import KEEP_BUFFERS
from toolshed.errors import ConfigError, StartError
from toolshed.records import redact
from toolshed.runtime.cluster.addresses import token_environment
from toolshed.runtime.cluster.server_record import ServerRecord
from toolshed.runtime.config import SERVER_VERSION

from ..config.settings import Settings, check_tools, tool_differences
from ..running.sweep import RunPart, Sweep
from ..slurm.follow import follow
from ..slurm.request import request_for
from ..slurm.submission import Submission
from ..slurm.submit import dry_run, submit
from .manage import STOP_S, describe_server, stop_server


def serve(settings: Settings, only_plan: bool) -> int:
    record, cluster = ServerRecord(settings["name"]), settings["cluster"]
    _check(settings)
    sweep = Sweep(
        record.folder,
        [RunPart("", settings | {"out": str(record.folder), "shard": {"index": 0, "count": 1}})],
        False,
    )
    requests = [request_for(settings, f"toolshed-{record.name}")] if cluster["kind"] == "slurm" else []
    if only_plan:
        if requests:
            dry_run(sweep, requests)
        else:
            print(f"Would serve {', '.join(settings['tools'])} as {record.name!r}.")
        return 0
    with _starting_alone(record):
        if was_up := bool(record.info()) and _lives_on(record):
            print(f"The server {record.name!r} was started earlier, and keeps the resources it has.")
        else:
            _clear(record)
            if requests:
                submission = submit(sweep, requests)
                job = submission.ids()[0]
                started = {"job": job, "submission": submission.folder, "log": submission.log(job)}
            else:
                started = _spawn(settings, record)
            write_json(
                record.info_path, started | {"tools": redact(settings["tools"]), "started_at": time.time()}
            )
    if cluster.get("wait", True):
        _await_ready(record)
    if was_up:
        _change_tools(record, settings["tools"])
    print(describe_server(record))
    return 0


def _change_tools(record: ServerRecord, tools: Settings) -> None:
    """The server is asked even if the settings are the same, since the tools' code or weights may be new."""
    from toolshed.runtime.discovery import attach

    place = record.connection()
    if place.get("version") != SERVER_VERSION or (server := attach(record.name)) is None:
        if changes := tool_differences(record.info()["tools"], tools):
            hindrance = "runs another version of Toolshed" if place else "is not ready yet"
            raise ConfigError(
                f"The server {record.name!r} is up with other tools, and {hindrance}:\n{changes}\n"
                f"Give another name=, or run: toolshed down {record.name}"
            )
        return
    if place.get("folder", os.getcwd()) != os.getcwd():
        print(f"It reads its tools' code and relative paths from {place['folder']}.")
    answer = server.ask("change_tools", tools)
    if isinstance(answer, Exception):
        raise answer
    print(answer)


def _check(settings: Settings) -> None:
    if not settings["tools"]:
        raise ConfigError("There is nothing to serve. Choose a tool set with tools=NAME.")
    if settings["cluster"].get("server") or settings["cluster"].get("router_name"):
        raise ConfigError("A server starts its own tools. Drop cluster.server and cluster.router_name.")
    if settings["idle_minutes"] is not None and not settings["idle_minutes"] > 0:
        raise ConfigError("idle_minutes must be above 0, or null for a server that stays up.")
    if not 0 <= settings["http_port"] < 2**16:
        raise ConfigError("http_port must be from 1 to 65535, or 0 for one that the system picks.")
    if not settings["episode_minutes"] > 0:
        raise ConfigError("episode_minutes must be above 0.")
    if settings["image_gb"] is not None and not settings["image_gb"] > 0:
        raise ConfigError("image_gb must be above 0, or null for the default.")
    check_tools(settings["tools"])


@contextlib.contextmanager
def _starting_alone(record: ServerRecord) -> Iterator[None]:
    record.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (record.folder / ".lock").open("w") as file:
        with contextlib.suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _clear(record: ServerRecord) -> None:
    """Let an earlier server of this name finish leaving, and make a new token."""
    if record.info():
        stop_server(record)
    for_trainers = record.tools_yaml_path, record.http_yaml_path, record.http_token_path, record.agent_path
    own = record.info_path, record.stopped_path, record.token_path, record.changed_tools_path
    for path in (*own, *for_trainers):
        path.unlink(missing_ok=True)
    token_environment(record.token_path)


def _spawn(settings: Settings, record: ServerRecord) -> dict[str, Any]:
    log = record.folder / "server.log"
    with log.open("wb") as output:
        process = psutil.Popen(
            [sys.executable, "-P", "-u", "-m", "toolshed.launch.running.server"],
            # At Ray's usual low priority, workers would stand idle while the server takes in a step's images.
            env=KEEP_BUFFERS | {"RAY_worker_niceness": "0"} | os.environ,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    with process.stdin:
        pickle.dump(settings, process.stdin)
    return {"host": socket.gethostname(), "pid": process.pid, "born": process.create_time(), "log": log}


def _lives_on(record: ServerRecord) -> bool:
    """Whether a job that is stopping comes back is known only once it has left its nodes."""
    deadline = time.monotonic() + STOP_S
    if (health := record.health()).state == "stopping":
        print(f"Waiting for {record.name!r} to stop ({health.detail}).", file=sys.stderr, flush=True)
    while health.state == "stopping":
        if time.monotonic() > deadline:
            raise StartError(
                f"The server {record.name!r} is still stopping ({health.detail}). Give another name=."
            )
        time.sleep(0.5)
        health = record.health()
    return health.state != "stopped"


def _await_ready(record: ServerRecord) -> None:
    """The server keeps the deadlines: `cluster.join_timeout`, and each tool's `start_timeout`."""
    info = record.info()
    if not record.connection():
        print(f"Starting {record.name!r}. Log: {info['log']}", file=sys.stderr, flush=True)
    try:
        if "job" in info:
            outcomes = follow(Submission.at(info["submission"]), until=lambda: bool(record.connection()))
            if outcomes is not None:
                raise StartError(outcomes[0].error or f"The server stopped. Log: {info['log']}")
            return
        while (health := record.health()).state == "starting":
            time.sleep(0.2)
        if health.state == "stopped":
            raise StartError(f"The server {record.name!r} did not start: {health.detail}\nLog: {info['log']}")
    except KeyboardInterrupt:
        print(f"It goes on starting. To stop it: toolshed down {record.name}", file=sys.stderr)
        raise
