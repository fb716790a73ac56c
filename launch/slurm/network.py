"""Which of a node's addresses the job uses."""

from __future__ import annotations

import contextlib
import os
import socket

import psutil

from toolshed.errors import StartError
from toolshed.runtime.cluster.ray_command import NODE_ADDRESS_VARIABLE


def interface_environment(interface: str) -> dict[str, str]:
    """The variables that keep Toolshed, NCCL and Gloo to one interface, unless the user has set them."""
    addresses = {
        name: own[0]
        for name, entries in psutil.net_if_addrs().items()
        if (own := [entry.address for entry in entries if entry.family == socket.AF_INET])
    }
    if interface not in addresses:
        known = ", ".join(f"{name} ({address})" for name, address in addresses.items())
        raise StartError(f"cluster.interface is {interface}, but those with an IPv4 address are {known}.")
    # To NCCL a name is a prefix, unless it follows "=".
    libraries = {"NCCL_SOCKET_IFNAME": f"={interface}", "GLOO_SOCKET_IFNAME": interface}
    libraries = {name: os.environ.get(name, value) for name, value in libraries.items()}
    return {NODE_ADDRESS_VARIABLE: addresses[interface], **libraries}


def address_towards(peer: str) -> str | None:
    """This node's address on the way to another of the job's. Connecting a UDP socket sends nothing."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((peer, 9))
        return str(probe.getsockname()[0])
    return None
