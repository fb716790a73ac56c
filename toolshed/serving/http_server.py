"""Episodes over HTTP, for trainers that share neither the tools' Ray cluster nor its versions.

Variables stay here. Only the prompt's images come in, and only text and the tools' images go out.
"""

from __future__ import annotations

import asyncio
import contextlib
import hmac
import os
import socket
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Self

from aiohttp import web

from toolshed._util.event_loop import run_blocking
from toolshed._util.files import plain
from toolshed._version import __version__
from toolshed.errors import ConfigError, StartError, ToolFault
from toolshed.records import redact
from toolshed.serving import http_protocol as protocol
from toolshed.serving.episodes import OpenEpisodes
from toolshed.serving.routes import EpisodeRoutes

if TYPE_CHECKING:
    from toolshed.runtime.client import ToolkitClient

_LOOP = "toolshed-http-server"


class EpisodeServer:
    """Listens from creation until `close`.

    Args:
        toolkit: The tools.
        token: What every request must bear.
        host: The address to listen on.
        port: By default, one that the system picks.
        expiry_s: How long an episode may go without a request.
        image_gb: The bound on the open episodes' distinct input images. Further episodes wait for room.
    """

    def __init__(
        self,
        toolkit: ToolkitClient,
        token: str,
        host: str = "127.0.0.1",
        port: int = 0,
        expiry_s: float = protocol.EXPIRY_S,
        image_gb: float = protocol.IMAGE_GB,
    ) -> None:
        if not token:
            raise ConfigError("The token must not be empty.")
        self._toolkit, self._expiry_s = toolkit, expiry_s
        self._bearer = f"Bearer {token}".encode()
        self._episodes = OpenEpisodes(expiry_s, int(image_gb * 2**30))
        self._revision = uuid.uuid4().hex
        self._closing = asyncio.Event()
        try:
            self._runner = run_blocking(self._start(host, port), _LOOP)
        except (OSError, OverflowError) as error:
            raise StartError(f"Cannot listen on {host}:{port}: {error}. Give another port.") from error
        self.url = f"http://{_shown(host)}:{self._runner.addresses[0][1]}"

    def announce_change(self) -> None:
        """Have the clients read the schemas again, after the toolkit's tools have changed."""
        self._revision = uuid.uuid4().hex

    def close(self) -> None:
        async def close() -> None:
            self._closing.set()
            await self._runner.cleanup()

        run_blocking(close(), _LOOP)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def _start(self, host: str, port: int) -> web.AppRunner:
        app = web.Application(middlewares=[self._authorize])
        app.cleanup_ctx.append(self._expiring)
        routes = EpisodeRoutes(self._toolkit, self._episodes, self._expiry_s)
        episode, image, client = (
            f"{protocol.PREFIX}/{kind}/{{id:[0-9a-f]{{32}}}}" for kind in ("episodes", "images", "clients")
        )
        app.router.add_get(f"{protocol.PREFIX}/tools", self._describe)
        app.router.add_get(client, self._heartbeat)
        app.router.add_put(image, routes.upload)
        app.router.add_put(episode, routes.open)
        app.router.add_post(episode, routes.call)
        app.router.add_post(f"{episode}/finish", routes.finish)
        app.router.add_delete(episode, routes.close)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, auto_decompress=False)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, backlog=4096).start()
        except BaseException:
            await runner.cleanup()
            raise
        return runner

    @web.middleware
    async def _authorize(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, self._bearer):
            raise web.HTTPUnauthorized(text="Send the server's token, as `Authorization: Bearer TOKEN`.")
        if (size := request.content_length or 0) > protocol.MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(protocol.MAX_BODY, size)
        try:
            return await handler(request)
        except (ToolFault, StartError) as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None

    async def _expiring(self, app: web.Application) -> AsyncIterator[None]:
        async def sweep() -> None:
            while True:
                await asyncio.sleep(min(protocol.HEARTBEAT_S, self._expiry_s / 4))
                self._episodes.close_abandoned()

        sweeper = asyncio.create_task(sweep())
        yield
        sweeper.cancel()
        self._episodes.close_all()

    async def _describe(self, request: web.Request) -> web.Response:
        methods = {f"{tool}.{m.name}": m for tool, spec in self._toolkit.specs.items() for m in spec.listed()}
        return web.json_response(
            {
                "version": __version__,
                "protocol": protocol.PROTOCOL,
                "revision": self._revision,
                "schemas": self._toolkit.episode().schemas(),
                "side_effects": [name for name, method in methods.items() if method.side_effects],
                "takes_context": any(name[0] == "_" for each in methods.values() for name in each.names),
                "tools": plain(redact(self._toolkit.versions())),
                "open_episodes": len(self._episodes),
                "image_bytes": self._episodes.images.used,
            }
        )

    async def _heartbeat(self, request: web.Request) -> web.StreamResponse:
        """An endless answer, by which each end sees that the other lives. A line is the tools' revision."""
        response = web.StreamResponse(headers={"X-Accel-Buffering": "no"})  # or a proxy holds the lines back
        with self._episodes.heartbeat_of(request.match_info["id"]), contextlib.suppress(ConnectionError):
            await response.prepare(request)
            while not self._closing.is_set():
                await response.write(f"{self._revision}\n".encode())
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), protocol.HEARTBEAT_S)
        return response


def public_host(listen: str) -> str:
    """The name by which other machines reach what listens on this address."""
    if listen not in ("0.0.0.0", "::"):
        return listen
    return os.environ.get("TOOLSHED_NODE_ADDRESS") or socket.gethostname()


def _shown(listen: str) -> str:
    return f"[{host}]" if ":" in (host := public_host(listen)) else host
