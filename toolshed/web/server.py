"""Serving the app from a thread of this process."""

from __future__ import annotations

import getpass
import ipaddress
import os
import re
import secrets
import socket
import threading
from typing import Self

from toolshed.errors import ConfigError, StartError, require
from toolshed.web.site import Site

TOKEN_VARIABLE = "TOOLSHED_UI_TOKEN"


class WebServer:
    """The app, serving until `stop` or the end of the process. Port 0 picks a free one.

    Attributes:
        address: Such as `http://127.0.0.1:7001/`.
        url: The address with the token: the link to open.
    """

    def __init__(self, site: Site, port: int, host: str = "127.0.0.1", token: str | None = None) -> None:
        uvicorn = require("uvicorn", "web")
        require("fastapi", "web")
        from toolshed.web.app import create_app
        from toolshed.web.guards import Guard

        self.site, self.token = site, token or read_token()
        app = create_app(site)
        listener = listen(host, port)
        bound, self.port = listener.getsockname()[:2]
        self._is_private = ipaddress.ip_address(bound).is_loopback
        node = socket.gethostname()
        shown = node if ipaddress.ip_address(bound).is_unspecified else f"[{host}]" if ":" in host else host
        self.address = f"http://{shown}:{self.port}/"
        self.url = f"{self.address}?token={self.token}"
        config = uvicorn.Config(
            Guard(app, self.token, [host] if self._is_private else [host, node, node.partition(".")[0]]),
            log_config=None,  # the process's logging is its owner's
            log_level="warning",
            access_log=False,
            loop="asyncio",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="web", daemon=True)
        self._thread.start()
        while not self._server.started:
            self._thread.join(0.01)
            if not self._thread.is_alive():
                listener.close()
                raise StartError("The web app did not start. The log above has the cause.")

    def directions(self) -> str:
        """What to print: the link, and how to reach it from another machine."""
        lines = [f"Open {self.url}"]
        if not self._is_private:
            lines.append("warning: this is plain HTTP, so the network can read the token. Prefer a tunnel.")
        elif os.environ.keys() & {"SLURM_JOB_ID", "SSH_CONNECTION"}:
            node, login = socket.gethostname(), os.environ.get("SLURM_SUBMIT_HOST")
            user = getpass.getuser()
            jump = f" -J {user}@{login}" if login and login != node else ""
            tunnel = f"ssh -N -L {self.port}:127.0.0.1:{self.port}{jump} {user}@{node}"
            lines.append(f"From another machine, first run: {tunnel}")
        return "\n".join(lines)

    def stop(self) -> None:
        self._server.should_exit = True
        if threading.current_thread() is not self._thread:
            self._thread.join(10)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise StartError(
            f"The web app cannot listen on {host}, port {port} ({error}). Give another port; 0 picks one."
        ) from None


def read_token() -> str:
    """The environment's token, or a new one."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or secrets.token_hex(24)
    if not re.fullmatch(r"[A-Za-z0-9_.~-]{16,256}", token):
        raise ConfigError(f"${TOKEN_VARIABLE} must be 16 to 256 letters, digits or any of _ . ~ -")
    return token
