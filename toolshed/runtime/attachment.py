"""Attaching to a server by name, and finding it again when it comes back on other nodes."""

from __future__ import annotations

import logging
import os
import socket
import threading
import time
from types import SimpleNamespace
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError

from toolshed import __version__
from toolshed.errors import StartError
from toolshed.runtime.cluster import addresses
from toolshed.runtime.cluster import connection as cluster
from toolshed.runtime.cluster.server_record import ServerRecord
from toolshed.runtime.config import NAMESPACE
from toolshed.runtime.registry import Listing, find_actor, look_up
from toolshed.runtime.transport.gateway_client import Connection, Pending, Refused

log = logging.getLogger(__name__)

#: How long a server that says it is ready may give no answer to a new client.
UNREACHABLE_S = 60.0
_lock = threading.Lock()
_attachments: dict[tuple[int, str], Attachment] = {}


def locate(router_name: str, namespace: str, may_join: bool = False) -> tuple[Listing, dict[str, Any]]:
    """A toolkit's listing and pools: from this process's or machine's Ray, or else from a named server."""
    joins = may_join and not ray.is_initialized()
    address = addresses.recall(router_name, namespace) if joins else None
    is_near = address or find_actor(router_name, namespace) is not None
    if not is_near and namespace == NAMESPACE and (attachment := attach(router_name)):
        return attachment.look_up()
    if joins:
        cluster.connect(address, may_start=False)
    return look_up(router_name, namespace)


def attach(name: str) -> Attachment | None:
    """This process's one attachment to a server, or None if none of that name is up or coming up."""
    record = ServerRecord.find(name)
    if record is None:
        return None
    with _lock:
        key = os.getpid(), str(record.folder)
        attachment = _attachments.setdefault(key, Attachment(record))
    return attachment if attachment.is_open or record.health().state != "stopped" else None


class Attachment:
    """Its pools act as Ray's actor handles do: unavailable while the server moves, dead once it has gone."""

    def __init__(self, record: ServerRecord) -> None:
        self._record = record
        self._opening = threading.Lock()
        self._connection: Connection | None = None
        self._gone = ""

    @property
    def is_open(self) -> bool:
        return self._connection is not None and not self._connection.lost

    def look_up(self) -> tuple[Listing, dict[str, Any]]:
        """The toolkit's listing and its pools. It waits for a server that is queued or loading."""
        try:
            listing = self._open(UNREACHABLE_S).ask("listing").result()
        except RayError as error:
            raise StartError(
                f"The server {self._record.name!r} went away while this process attached."
            ) from error
        return listing, {tool: _FarPool(self, tool) for tool in listing.pools}

    def call(self, tool: str, method: str, args: Any, kwargs: Any) -> Pending:
        if self._gone or self._connection is None:
            return Pending().fail(RayActorError(error_msg=self._gone))
        return self._connection.ask("call", tool, method, args, kwargs)

    def _follow(self) -> None:
        try:
            self._open(patience_s=None)
        except StartError as error:
            self._gone = str(error)

    def _open(self, patience_s: float | None) -> Connection:
        """`patience_s` bounds the wait for a server that says it is ready, as one on a dead node may."""
        name, limit = self._record.name, float(os.environ.get("TOOLSHED_SERVER_WAIT_S", 3600))
        with self._opening:
            started = claimed = time.monotonic()
            told = ""
            while self._connection is None or self._connection.lost:
                health, now = self._record.health(), time.monotonic()
                cause = health.detail
                if health.state == "stopped":
                    raise StartError(f"The server {name!r} has stopped ({cause}). See: toolshed logs {name}")
                if health.state != "ready":
                    claimed = now
                    if told != cause:
                        log.warning("Waiting for the server %r: %s", name, told := cause)
                elif place := self._record.connection():
                    try:
                        self._connection, self._gone = self._connect(place), ""
                        break
                    except OSError as error:
                        cause = f"{place['host']}:{place['port']}: {error}"
                if now - started > limit or (patience_s is not None and now - claimed > patience_s):
                    raise StartError(
                        f"The server {name!r} did not answer in {now - started:.0f} s ({cause})."
                    )
                time.sleep(min(10.0, 0.5 + (now - started) / 30))
            return self._connection

    def _connect(self, place: dict[str, Any]) -> Connection:
        name = self._record.name
        if place["host"] == "127.0.0.1" and place["node"] != socket.gethostname():
            raise StartError(
                f"The server {name!r} listens only to {place['node']} itself. "
                "Start it with listen=0.0.0.0, or with cluster=slurm."
            )
        if place["version"] != __version__:
            raise StartError(
                f"The server {name!r} runs Toolshed {place['version']}, and this is {__version__}."
            )
        try:
            return Connection(place["host"], place["port"], self._record.token(), self._follow)
        except Refused as error:
            raise StartError(
                f"The server {name!r} refused the token in {self._record.token_path}."
            ) from error


class _FarPool:
    def __init__(self, attachment: Attachment, tool: str) -> None:
        self._attachment, self._tool = attachment, tool

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        return SimpleNamespace(
            remote=lambda *args, **kwargs: self._attachment.call(self._tool, method, args, kwargs)
        )
