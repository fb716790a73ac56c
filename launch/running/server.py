"""The process that is a named server: it holds the toolkit and its gateway until told to stop, or idle."""

from __future__ import annotations

import contextlib
import hmac
import os
import pickle
import signal
import socket
import sys
import threading
import time
from typing import Any

from toolshed._util.command import guarded
from toolshed._util.files import write_json
from toolshed.errors import StartError
from toolshed.runtime.cluster.addresses import token_environment
from toolshed.runtime.cluster.server_record import ServerRecord, write_token
from toolshed.runtime.config import NAMESPACE, SERVER_VERSION
from toolshed.sdk.spec import Schema
from toolshed.tools_yaml import build_tools_yaml, openrlhf_agent, write_tools_yaml

from ..config.settings import Settings
from .driver import open_toolkit
from .sweep import RunResult


def host(settings: Settings) -> None:
    from toolshed.runtime.cluster.connection import connect
    from toolshed.runtime.registry import look_up
    from toolshed.runtime.transport.gateway import GatewayServer
    from toolshed.serving.http_server import EpisodeServer, public_host

    name, node = settings["name"], socket.gethostname()
    record = ServerRecord(name)
    listen = settings["listen"] or ("0.0.0.0" if settings["cluster"]["kind"] == "slurm" else "127.0.0.1")
    # HTTP shows its token to the network, so it must not be the one that opens Ray and the gateway.
    http_token = hmac.new(record.token(), b"http", "sha256").hexdigest()
    with (
        open_toolkit(settings, name) as toolkit,
        contextlib.closing(GatewayServer(*look_up(name, NAMESPACE), record.token(), listen)) as gateway,
        EpisodeServer(
            toolkit, http_token, listen, settings["http_port"], settings["episode_minutes"] * 60
        ) as http,
    ):
        write_token(record.http_token_path, http_token)
        _write_for_trainers(record, toolkit.episode().schemas(), http.url)
        stop = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        place = {"host": public_host(listen), "port": gateway.port, "node": node}
        details = {"ray_address": connect(), "token_path": record.token_path, "version": SERVER_VERSION}
        write_json(record.connection_path, place | details | {"url": http.url})
        print(f"The server {name!r} is ready on {place['host']}:{gateway.port}.", flush=True)
        ready_at, idle_minutes = time.monotonic(), settings["idle_minutes"]
        try:
            while not stop.wait(1) and not record.stopped_path.exists():
                if idle_minutes and _is_idle(toolkit, idle_minutes * 60, ready_at):
                    record.mark_stopped(f"idle for {idle_minutes:g} minutes")
        finally:
            record.connection_path.unlink(missing_ok=True)
    print(f"The server {name!r} has stopped.", flush=True)


def _write_for_trainers(record: ServerRecord, schemas: list[Schema], url: str) -> None:
    far = {"url": url, "token_file": str(record.http_token_path)}
    for path, place in ((record.tools_yaml_path, None), (record.http_yaml_path, far)):
        write_tools_yaml(
            path, build_tools_yaml(schemas, router_name=record.name, extra_config=place, path=path)
        )
    write_tools_yaml(record.agent_path, openrlhf_agent(record.http_yaml_path))


def _is_idle(toolkit: Any, seconds: float, ready_at: float) -> bool:
    with contextlib.suppress(StartError):  # a pool that Ray is restarting is not idle
        if time.monotonic() - ready_at >= seconds:
            return all(tool["idle_s"] >= seconds for tool in toolkit.get_tool_status().values())
    return False


def _host_locally(argv: list[str]) -> int:
    settings = pickle.load(sys.stdin.buffer)  # through a pipe, so that no secret is saved
    record = ServerRecord(settings["name"])
    if settings["cluster"]["kind"] == "local":
        os.environ.update(token_environment(record.token_path))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        host(settings)
    except Exception as error:
        record.mark_stopped(RunResult.failure(error).error or "")
        raise
    return 0


if __name__ == "__main__":
    raise SystemExit(guarded(_host_locally, []))
