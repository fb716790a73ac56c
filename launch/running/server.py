"""The process that is a named server: it holds the toolkit and its gateway until told to stop, or idle."""

from __future__ import annotations

import contextlib
import gc
import hmac
import os
import pickle
import signal
import socket
import sys
import threading
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import psutil

from toolshed._util.command import guarded
from toolshed._util.files import write_json
from toolshed.errors import StartError
from toolshed.records import redact
from toolshed.runtime.cluster.addresses import token_environment
from toolshed.runtime.cluster.server_record import ServerRecord, write_token
from toolshed.runtime.config import NAMESPACE, SERVER_VERSION, parse_tool_configs
from toolshed.sdk.spec import Schema
from toolshed.tools_yaml import build_tools_yaml, openrlhf_agent, write_tools_yaml

from ..config.settings import Settings
from .driver import open_toolkit
from .processes import end_processes, is_alive
from .sweep import RunResult

if TYPE_CHECKING:
    from toolshed.serving.http_server import EpisodeServer


def host(settings: Settings) -> None:
    from toolshed.runtime.cluster.connection import connect
    from toolshed.runtime.registry import look_up
    from toolshed.runtime.transport.gateway import GatewayServer
    from toolshed.runtime.transport.segments import write_for_many_clients
    from toolshed.serving.http_protocol import IMAGE_GB
    from toolshed.serving.http_server import EpisodeServer, public_host

    name, on_slurm = settings["name"], settings["cluster"]["kind"] == "slurm"
    record = ServerRecord(name)
    if record.changed_tools_path.exists():
        settings = settings | {"tools": pickle.loads(record.changed_tools_path.read_bytes())}
    listen = settings["listen"] or ("0.0.0.0" if on_slurm else "127.0.0.1")
    # HTTP shows its token to the network, so it must not be the one that opens Ray and the gateway.
    http_token = hmac.new(record.token(), b"http", "sha256").hexdigest()
    limits = settings["episode_minutes"] * 60, settings.get("image_gb") or IMAGE_GB
    write_for_many_clients()
    with (
        open_toolkit(settings, name) as toolkit,
        contextlib.closing(GatewayServer(*look_up(name, NAMESPACE), record.token(), listen)) as gateway,
        EpisodeServer(toolkit, http_token, listen, settings["http_port"], *limits) as http,
    ):
        gateway.look_up = lambda: look_up(name, NAMESPACE)
        gateway.change_tools = _ToolChanges(record, toolkit, http, settings["tools"], on_slurm)
        if not on_slurm:  # there the job watches its Ray nodes
            threading.Thread(target=_end_with_ray, args=[record, _own_raylet()], daemon=True).start()
        write_token(record.http_token_path, http_token)
        _write_for_trainers(record, toolkit.episode().schemas(), http.url)
        gc.freeze()  # or each full collection would search the libraries too, and hold up every client
        stop = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        place = {"host": public_host(listen), "port": gateway.port, "node": socket.gethostname()}
        details = {"ray_address": connect(), "token_path": record.token_path, "version": SERVER_VERSION}
        write_json(record.connection_path, place | details | {"url": http.url, "folder": os.getcwd()})
        print(f"The server {name!r} is ready on {place['host']}:{gateway.port}.", flush=True)
        ready_at, idle_minutes = time.monotonic(), settings["idle_minutes"]
        try:
            while not stop.wait(1) and not record.stopped_path.exists():
                if idle_minutes and _is_idle(toolkit, idle_minutes * 60, ready_at):
                    record.mark_stopped(f"idle for {idle_minutes:g} minutes")
        finally:
            record.connection_path.unlink(missing_ok=True)
    print(f"The server {name!r} has stopped.", flush=True)


@dataclass
class _ToolChanges:
    """Gives the toolkit a new tool set, and brings up to date all that describes the server's tools."""

    record: ServerRecord
    toolkit: Any
    http: EpisodeServer
    tools: Settings
    may_be_requeued: bool
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __call__(self, tools: Settings) -> str:
        with self._lock:
            try:
                changes = str(self.toolkit.update(tools))
            finally:  # some tools may have changed, though another did not load
                self._publish(tools)
            print(changes, flush=True)
            return changes

    def _publish(self, asked: Settings) -> None:
        from toolshed.runtime.registry import look_up

        wanted, running = parse_tool_configs(asked), look_up(self.record.name, NAMESPACE)[0].configs
        self.tools = {key: (asked if wanted.get(key) == running[key] else self.tools)[key] for key in running}
        self.http.announce_change()
        _write_for_trainers(self.record, self.toolkit.episode().schemas(), self.http.url)
        if self.may_be_requeued:
            write_token(self.record.changed_tools_path, pickle.dumps(self.tools))  # they may hold secrets
        write_json(self.record.info_path, self.record.info() | {"tools": redact(self.tools)})


def _own_raylet() -> psutil.Process | None:
    """The process of the Ray node that this driver is attached to, unless it is out of sight."""
    import ray

    flag = f"--node_id={ray.get_runtime_context().get_node_id()}"
    return next(
        (each for each in psutil.process_iter(["cmdline"]) if flag in (each.info["cmdline"] or ())), None
    )


def _end_with_ray(record: ServerRecord, raylet: psutil.Process | None) -> None:
    """A driver cannot attach to a second node, so the server ends, and `toolshed serve` starts a new one."""
    while raylet and is_alive(raylet):
        time.sleep(0.2)
    if raylet and record.connection():
        record.mark_stopped("its Ray node died")
        print(f"The server {record.name!r} has stopped, because its Ray node died.", flush=True)
        keepers = psutil.Process().children()
        family = psutil.Process().children(recursive=True)
        for keeper in keepers:  # which removes the cluster's folder
            with contextlib.suppress(psutil.Error):
                keeper.terminate()
        psutil.wait_procs(keepers, timeout=5)
        end_processes(family)
        os._exit(1)  # an orderly exit would wait for Ray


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
