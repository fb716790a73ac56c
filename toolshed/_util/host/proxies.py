"""Keeping requests to this machine away from `http_proxy`, whose own loopback is another machine's."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def is_loopback(url: str) -> bool:
    """Whether a URL names this machine. Engines print their address as 0.0.0.0, which counts too."""
    host = (urlsplit(url).hostname or "").rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def without_loopback_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """An environment for a child process whose HTTP clients are not ours: `no_proxy` gains loopback."""
    listed = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    has_proxy = any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment)
    if not has_proxy or listed.strip() == "*":  # a star means every host only while it stands alone
        return dict(environment)
    hosts = ",".join(dict.fromkeys(filter(None, [*map(str.strip, listed.split(",")), *_LOOPBACK_NAMES])))
    return {**environment, "no_proxy": hosts, "NO_PROXY": hosts}
