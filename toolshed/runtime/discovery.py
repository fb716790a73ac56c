"""Finding a toolkit by name, and choosing the transport to its pools: Ray's, or a named server's gateway."""

from __future__ import annotations

import logging
import os
import socket
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, wait
from typing import Any

import ray

from toolshed._util.event_loop import run_blocking, submit
from toolshed.errors import StartError
from toolshed.runtime.cluster import addresses
from toolshed.runtime.cluster import connection as cluster
from toolshed.runtime.cluster.server_record import ServerRecord
from toolshed.runtime.config import NAMESPACE, PROTOCOL, SERVER_VERSION
from toolshed.runtime.registry import Listing, find_actor, look_up
from toolshed.runtime.transport.base import Stopped, Transport, TransportError
from toolshed.runtime.transport.gateway_client import Connection, GatewayTransport, Refused

log = logging.getLogger(__name__)

#: How long a server that says it is ready may give no answer to a new client.
UNREACHABLE_S = 60.0
_lock = threading.Lock()
_attachments: dict[tuple[int, str], Attachment] = {}


def locate(
    router_name: str, namespace: str, may_join: bool = False
) -> tuple[Listing, Mapping[str, Transport]]:
    """A toolkit's listing and pools: from this process's or machine's Ray, or else from a named server."""
    joins = may_join and not ray.is_initialized()
    address = addresses.recall(router_name, namespace) if joins else None
    is_on_ray = address or find_actor(router_name, namespace) is not None
    if not is_on_ray and namespace == NAMESPACE and (attachment := attach(router_name)):
        return attachment.look_up()
    if joins:
        cluster.connect(address, may_start=False)
    listing, pools = look_up(router_name, namespace)
    if listing.protocol != PROTOCOL:
        raise StartError(
            f"The toolkit {router_name!r} was started by another version of Toolshed. Use that version, or "
            "stop the toolkit (toolshed down, or shutdown_toolkit) and start it again."
        )
    return listing, pools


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
    """The connection to a named server, which is opened again when the server comes back on other nodes."""

    def __init__(self, record: ServerRecord) -> None:
        self._record = record
        self._opening = threading.Lock()
        self._connection: Connection | None = None
        self._gone = ""

    @property
    def is_open(self) -> bool:
        return self._connection is not None and self._connection.is_open

    def look_up(self) -> tuple[Listing, Mapping[str, Transport]]:
        """The toolkit's listing and its pools. It waits for a server that is queued or loading."""
        try:
            listing = self._open(UNREACHABLE_S).submit("listing").result()
        except TransportError as error:
            raise StartError(
                f"The server {self._record.name!r} went away while this process attached."
            ) from error
        return listing, {tool: GatewayTransport(self._present, tool) for tool in listing.pools}

    def _present(self) -> Connection:
        if self._gone or self._connection is None:
            raise Stopped(self._gone)
        return self._connection

    def _reopen_when_closed(self, receiving: Future[None]) -> None:
        wait([receiving])
        try:
            self._open(ready_timeout_s=None)
        except StartError as error:
            self._gone = str(error)

    def _open(self, ready_timeout_s: float | None) -> Connection:
        """`ready_timeout_s` bounds the wait for a server that says it is ready, as one on a dead node may."""
        name, limit = self._record.name, float(os.environ.get("TOOLSHED_SERVER_WAIT_S", 3600))
        with self._opening:
            started = not_ready_at = time.monotonic()
            logged = ""
            while self._connection is None or not self._connection.is_open:
                health, now = self._record.health(), time.monotonic()
                cause = health.detail
                if health.state == "stopped":
                    raise StartError(f"The server {name!r} has stopped ({cause}). See: toolshed logs {name}")
                if health.state != "ready":
                    not_ready_at = now
                    if logged != cause:
                        log.warning("Waiting for the server %r: %s", name, logged := cause)
                elif endpoint := self._record.connection():
                    try:
                        self._connection, self._gone = self._connect(endpoint), ""
                        break
                    except (OSError, EOFError) as error:
                        cause = f"{endpoint['host']}:{endpoint['port']}: {error!r}"
                if now - started > limit or (
                    ready_timeout_s is not None and now - not_ready_at > ready_timeout_s
                ):
                    raise StartError(
                        f"The server {name!r} did not answer in {now - started:.0f} s ({cause})."
                    )
                time.sleep(min(10.0, 0.5 + (now - started) / 30))
            return self._connection

    def _connect(self, endpoint: dict[str, Any]) -> Connection:
        name = self._record.name
        if endpoint["host"] == "127.0.0.1" and endpoint["node"] != socket.gethostname():
            raise StartError(
                f"The server {name!r} listens only to {endpoint['node']} itself. "
                "Start it with listen=0.0.0.0, or with cluster=slurm."
            )
        if endpoint["version"] != SERVER_VERSION:
            raise StartError(
                f"The server {name!r} runs Toolshed {endpoint['version']}, and this is {SERVER_VERSION}. "
                f"Use the server's version, or run `toolshed down {name}` and serve it again."
            )
        loop = f"toolshed-server-{name}"  # one for each server, since a buffer may pass from one to another
        try:
            connection = run_blocking(
                Connection.open(endpoint["host"], endpoint["port"], self._record.token()), loop
            )
        except Refused as error:
            raise StartError(
                f"The server {name!r} refused the token in {self._record.token_path}."
            ) from error
        receiving = submit(connection.receive_answers(), loop)
        threading.Thread(target=self._reopen_when_closed, args=[receiving], daemon=True).start()
        return connection
