"""Finding a toolkit by name, and choosing the transport to its pools: Ray's, or a named server's gateway."""

from __future__ import annotations

import contextlib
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
from toolshed.runtime.transport.gateway_client import Connection, GatewayTransport, Refused, Silent

log = logging.getLogger(__name__)

#: How long a server that says it is ready may give no answer to a new client.
UNREACHABLE_S = 60.0
#: A client pings its server this often. Calls fail once this many pings in a row have brought no message.
PING_S, MISSED_PINGS = 1.0, 15
_lock = threading.Lock()
_attachments: dict[tuple[int, str], Attachment] = {}


def locate(
    router_name: str, namespace: str, may_join: bool = False
) -> tuple[Listing, Mapping[str, Transport]]:
    """A toolkit's listing and pools: from this process's or machine's Ray, or else from a named server."""
    joins = may_join and not ray.is_initialized()
    address = addresses.recall(router_name, namespace) if joins else None
    is_on_ray = address or find_actor(router_name, namespace) is not None
    if not is_on_ray and namespace == NAMESPACE:
        if attachment := attach(router_name):
            return attachment.look_up()
        _refuse_if_stopped_server(router_name)
    if joins:
        cluster.connect(address, may_start=False)
    listing, pools = look_up(router_name, namespace)
    if listing.protocol != PROTOCOL:
        raise StartError(
            f"The toolkit {router_name!r} was started by another version of Toolshed. Use that version, or "
            "stop the toolkit (toolshed down, or shutdown_toolkit) and start it again."
        )
    return listing, pools


def _refuse_if_stopped_server(name: str) -> None:
    """A server's name must not lead into whichever Ray cluster runs here: a driver ends with its cluster.

    `$RAY_ADDRESS` may still name a cluster with a toolkit of that name, unless this process used the server.
    """
    if (record := ServerRecord.ever_started(name)) is None:
        return
    names_a_cluster = os.environ.get("RAY_ADDRESS", "") not in ("", "auto")
    if not names_a_cluster or (os.getpid(), str(record.folder)) in _attachments:
        cause = record.health().detail if record.info() else "it is being started again"
        raise StartError(
            f"The server {name!r} has stopped ({cause}). Start it with `toolshed serve`. If you mean a "
            "toolkit of that name in a Ray cluster, set RAY_ADDRESS to the cluster's HOST:PORT."
        )


def attach(name: str) -> Attachment | None:
    """This process's one attachment to a server, or None if none of that name is up or coming up."""
    record = ServerRecord.find(name)
    if record is None:
        return None
    key = os.getpid(), str(record.folder)
    if not (key in _attachments and _attachments[key].is_open) and record.health().state == "stopped":
        return None
    with _lock:
        return _attachments.setdefault(key, Attachment(record))


class Attachment:
    """The connection to a named server, which is opened again when the server comes back on other nodes."""

    def __init__(self, record: ServerRecord) -> None:
        self._record = record
        self._opening = threading.Lock()
        self._connection: Connection | None = None
        self._gone = ""
        self._silent = False  # it is being opened again, and the server is frozen

    @property
    def is_open(self) -> bool:
        return self._connection is not None and self._connection.is_open

    def look_up(self) -> tuple[Listing, Mapping[str, Transport]]:
        """The toolkit's listing and its pools. It waits for a server that is queued or loading."""
        listing = self.ask("listing")
        return listing, {tool: GatewayTransport(self._present, tool) for tool in listing.pools}

    def ask(self, method: str, *args: Any) -> Any:
        """Call one of the gateway's own methods, and wait."""
        if self._silent:
            raise StartError(self._no_answer())
        try:
            return self._open(UNREACHABLE_S).submit(method, *args).result()
        except TransportError as error:
            raise StartError(f"Cannot reach the server {self._record.name!r}. {error}") from error

    def _present(self) -> Connection:
        if self._gone or self._silent or self._connection is None:
            raise Stopped(self._gone or self._no_answer())
        return self._connection

    def _no_answer(self) -> str:
        name = self._record.name
        return f"The server {name!r} is up and does not answer. To replace it, run: toolshed down {name}"

    def _watch(self, connection: Connection, receiving: Future[None], address: tuple[str, int]) -> None:
        """Ping the server until the connection closes, and then open another.

        It counts pings and not seconds, so that a pause of this process is not blamed on the server.
        """
        received = missed = 0
        while not wait([receiving], PING_S).done:
            missed = missed + 1 if received == connection.messages_received else 0
            received = connection.messages_received
            if missed <= 1:
                with contextlib.suppress(TransportError):
                    connection.submit("ping")
            elif missed == MISSED_PINGS:
                if self._is_frozen(address):
                    connection.loop.call_soon_threadsafe(connection.freeze, self._no_answer())
                else:  # its node has died, or its job is suspended: wait for it as for any that moves
                    connection.loop.call_soon_threadsafe(connection.close)
        try:
            self._open(ready_timeout_s=None)
        except StartError as error:
            self._gone = str(error)
        finally:
            self._silent = False

    def _is_frozen(self, address: tuple[str, int]) -> bool:
        """The kernel still takes connections for a process that does not run."""
        try:
            socket.create_connection(address, 5).close()
            return self._record.health().state == "ready"
        except (OSError, StartError):
            return False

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
                    not_ready_at, self._silent = now, False
                    if logged != cause:
                        log.warning("Waiting for the server %r: %s", name, logged := cause)
                elif endpoint := self._record.connection():
                    try:
                        self._connection, self._gone, self._silent = self._connect(endpoint), "", False
                        break
                    except (OSError, EOFError) as error:
                        self._silent = ready_timeout_s is None and isinstance(error, Silent)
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
        address = endpoint["host"], endpoint["port"]
        loop = f"toolshed-server-{name}"  # one for each server, since a buffer may pass from one to another
        try:
            connection = run_blocking(Connection.open(*address, self._record.token()), loop)
        except Refused as error:
            raise StartError(
                f"The server {name!r} refused the token in {self._record.token_path}."
            ) from error
        receiving = submit(connection.receive_answers(), loop)
        threading.Thread(target=self._watch, args=[connection, receiving, address], daemon=True).start()
        return connection
