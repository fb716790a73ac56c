"""Find the Ray cluster that a toolkit runs on, from this machine."""

from __future__ import annotations

import contextlib
import os
import secrets
import socket
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote

import psutil

from toolshed._util.home import home
from toolshed.runtime.cluster.head import GUEST_PREFIX

#: Set to its token's path on a cluster that belongs to one job or server, which other programs must not join.
PRIVATE_TOKEN_VARIABLE = "TOOLSHED_PRIVATE_TOKEN_PATH"


def token_environment(path: Path) -> dict[str, str]:
    """The variables that give a cluster and its driver a token of their own. The file is made if need be."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with contextlib.suppress(FileExistsError), open(os.open(path, flags, 0o600), "w") as file:
        file.write(secrets.token_hex(32))
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(path), PRIVATE_TOKEN_VARIABLE: str(path)}


def _note(router_name: str, namespace: str) -> Path:
    name = quote(f"{socket.gethostname()} {namespace} {router_name}", safe="")
    return home() / "toolkits" / name


def remember(router_name: str, namespace: str, address: str) -> None:
    """Note a toolkit's cluster, so that it is found when this machine runs several."""
    with contextlib.suppress(OSError):  # with a read-only home, clients find the newest cluster instead
        note = _note(router_name, namespace)
        note.parent.mkdir(exist_ok=True)
        note.write_text(address)


def forget(router_name: str, namespace: str) -> None:
    with contextlib.suppress(OSError):
        _note(router_name, namespace).unlink()


def recall(router_name: str, namespace: str) -> str | None:
    """The noted address of a toolkit, if that cluster still runs here."""
    try:
        address = _note(router_name, namespace).read_text()
    except OSError:
        return None
    return address if address in local_clusters() else None


def local_toolkits() -> list[tuple[str, str]]:
    """The namespace and name of each noted toolkit whose cluster still runs here."""
    notes = [unquote(note.name).split(" ", 2) for note in sorted(home().glob("toolkits/*"))]
    here = [(note[1], note[2]) for note in notes if len(note) == 3 and note[0] == socket.gethostname()]
    return [(namespace, name) for namespace, name in here if recall(name, namespace)]


def local_clusters() -> list[str]:
    """The clusters that this user has a node of on this machine, newest first. It sends no packet."""
    found = []
    for process, address in _nodes():
        with contextlib.suppress(psutil.Error, OSError):
            if _is_ours(process):
                found.append((process.create_time(), address))
    return list(dict.fromkeys(address for _, address in sorted(found, reverse=True)))


def has_node_of(address: str) -> bool:
    """Whether this machine runs a node of that cluster, under whichever name its head was given."""
    host, _, port = address.rpartition(":")
    others = (other.rpartition(":") for _, other in _nodes())
    return any(its_port == port and _same_host(host, its_host) for its_host, _, its_port in others)


def _nodes() -> Iterator[tuple[psutil.Process, str]]:
    """This machine's Ray nodes, other than guests, and their clusters' addresses."""
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error, OSError):
            flags = process.cmdline() if process.info["name"] == "raylet" else []
            for flag in flags:
                if flag.startswith("--gcs-address=") and f"/{GUEST_PREFIX}" not in " ".join(flags):
                    yield process, flag.partition("=")[2]


def _same_host(one: str, other: str) -> bool:
    own = {address.address for card in psutil.net_if_addrs().values() for address in card}

    def resolved(host: str) -> set[str]:
        try:
            found = {str(entry[4][0]) for entry in socket.getaddrinfo(host.strip("[]"), None)}
        except OSError:
            return set()
        return {"here" if ip in own or ip.startswith("127.") else ip for ip in found}

    return one == other or bool(resolved(one) & resolved(other))


def _is_ours(process: psutil.Process) -> bool:
    """Whether it runs as this user, with this token, and not in another container's network."""
    if process.uids().real != os.getuid():
        return False
    if process.environ().get(PRIVATE_TOKEN_VARIABLE) not in (None, os.environ.get("RAY_AUTH_TOKEN_PATH")):
        return False
    return not psutil.LINUX or os.readlink(f"/proc/{process.pid}/ns/net") == os.readlink("/proc/self/ns/net")
