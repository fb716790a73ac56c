"""The app of `start_toolkit(dashboard=True)`. It is an actor, so it lives exactly as long as the pools."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import ray

from toolshed.errors import StartError, ToolshedError, require
from toolshed.runtime.client import ToolkitClient
from toolshed.runtime.transport.base import RayTransport
from toolshed.web.server import WebServer, listen, read_token
from toolshed.web.site import Site


class DashboardPlan:
    """All that can be checked before the tools load, which may take minutes."""

    def __init__(self, port: int) -> None:
        require("fastapi", "web")
        require("uvicorn", "web")
        self._token = read_token()
        with listen("127.0.0.1", port) as trial:
            self._port: int = trial.getsockname()[1]

    def start(self, router_name: str, namespace: str, options: dict[str, Any]) -> Any:
        """Start the actor, print its link, and return its handle."""
        hosts = ray.remote(Host).options(**options)
        host: Any = hosts.remote(router_name, namespace, self._port, self._token, Path("outputs").absolute())
        if isinstance(said := RayTransport(host).call_blocking("directions"), ToolshedError):
            ray.kill(host)
            raise StartError(f"The dashboard did not start. {said}")
        print(f"The dashboard of {router_name!r} is up. {said}", flush=True)
        return host


class Host:
    """All its state is in its arguments, so the link still works after Ray has restarted it."""

    def __init__(self, router_name: str, namespace: str, port: int, token: str, runs: Path) -> None:
        self._server: WebServer | ToolshedError
        try:
            site = Site(ToolkitClient(router_name, namespace), runs=[runs], start_page="dashboard")
            self._server = WebServer(site, port, token=token)
        except ToolshedError as error:
            self._server = error

    def directions(self) -> str | ToolshedError:
        return self._server.directions() if isinstance(self._server, WebServer) else self._server

    def stop(self) -> None:
        if isinstance(self._server, WebServer):
            self._server.stop()
