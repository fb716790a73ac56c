"""Episodes over HTTP, for trainers that share neither the tools' Ray cluster nor its versions.

Variables stay here. Only the prompt's images come in, and only text and the tools' images go out.
"""

from __future__ import annotations

import asyncio
import contextlib
import hmac
import logging
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

import pydantic
from aiohttp import web
from PIL.Image import Image

from toolshed._util.event_loop import run_blocking
from toolshed._util.files import plain
from toolshed._version import __version__
from toolshed.errors import ConfigError, StartError, ToolFault
from toolshed.records import redact
from toolshed.serving import http_protocol as protocol
from toolshed.values import safe as wire

if TYPE_CHECKING:
    from toolshed.runtime.client import ToolkitClient
    from toolshed.runtime.episode.episode import Episode

log = logging.getLogger(__name__)
_LOOP = "toolshed-http-server"


class _Batch(pydantic.BaseModel, arbitrary_types_allowed=True, extra="forbid"):
    """Calls that start together. Number 0 opens the episode, and a repeated number gets the same answer."""

    number: int = pydantic.Field(ge=0)
    calls: list[tuple[str, str]] = pydantic.Field(max_length=protocol.MAX_CALLS)  # name, JSON arguments
    images: list[Image] = []
    allowed: list[str] | None = None


@dataclass
class _Hosted:
    episode: Episode
    number: int = -1
    answer: asyncio.Task[bytes] | None = None
    asked_at: float = field(default_factory=time.monotonic)

    def close(self) -> None:
        if self.answer:
            self.answer.cancel()
        self.episode.close()


class EpisodeServer:
    """Listens from creation until `close`.

    Args:
        toolkit: The tools.
        token: What every request must bear.
        host: The address to listen on.
        port: By default, one that the system picks.
        expiry_s: How long an episode may go without a request.
    """

    def __init__(
        self,
        toolkit: ToolkitClient,
        token: str,
        host: str = "127.0.0.1",
        port: int = 0,
        expiry_s: float = protocol.EXPIRY_S,
    ) -> None:
        if not token:
            raise ConfigError("The token must not be empty.")
        self._toolkit, self._expiry_s = toolkit, expiry_s
        self._bearer = f"Bearer {token}".encode()
        self._episodes: dict[str, _Hosted] = {}
        try:
            self._runner = run_blocking(self._start(host, port), _LOOP)
        except (OSError, OverflowError) as error:
            raise StartError(f"Cannot listen on {host}:{port}: {error}. Give another port.") from error
        shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self._runner.addresses[0][1]}"

    def close(self) -> None:
        run_blocking(self._runner.cleanup(), _LOOP)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def _start(self, host: str, port: int) -> web.AppRunner:
        app = web.Application(middlewares=[self._authorize], client_max_size=protocol.MAX_BODY)
        app.cleanup_ctx.append(self._expiring)
        app.router.add_get(f"{protocol.PREFIX}/tools", self._describe)
        episode = protocol.PREFIX + "/episodes/{id:[0-9a-f]{32}}"
        app.router.add_post(episode, self._post)
        app.router.add_delete(episode, self._delete)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, auto_decompress=False)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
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
        return await handler(request)

    async def _expiring(self, app: web.Application) -> AsyncIterator[None]:
        async def sweep() -> None:
            while True:
                await asyncio.sleep(min(10.0, self._expiry_s / 4))
                oldest = time.monotonic() - self._expiry_s
                for name in [name for name, hosted in self._episodes.items() if hosted.asked_at < oldest]:
                    self._episodes.pop(name).close()

        sweeper = asyncio.create_task(sweep())
        yield
        sweeper.cancel()
        while self._episodes:
            self._episodes.popitem()[1].close()

    async def _describe(self, request: web.Request) -> web.Response:
        specs = self._toolkit.specs
        acting = [f"{tool}.{m.name}" for tool, spec in specs.items() for m in spec.listed() if m.side_effects]
        return web.json_response(
            {
                "version": __version__,
                "schemas": self._toolkit.episode().schemas(),
                "side_effects": acting,
                "tools": plain(redact(self._toolkit.versions())),
                "open_episodes": len(self._episodes),
            }
        )

    async def _post(self, request: web.Request) -> web.Response:
        try:
            batch = _Batch.model_validate(await asyncio.to_thread(wire.loads, await request.read()))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise web.HTTPBadRequest(text=f"{'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
        except wire.WireError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        hosted = self._find(request.match_info["id"], batch)
        hosted.asked_at = time.monotonic()
        if batch.number == hosted.number + 1 and (hosted.answer is None or hosted.answer.done()):
            hosted.number = batch.number
            hosted.answer = asyncio.create_task(_answer(hosted.episode, batch.calls))
        if batch.number != hosted.number or hosted.answer is None:
            raise web.HTTPConflict(text=f"The episode is at request {hosted.number}, not {batch.number}.")
        answer = hosted.answer
        await asyncio.wait([answer], timeout=min(protocol.POLL_S, self._expiry_s / 2))
        hosted.asked_at = time.monotonic()
        if not answer.done():
            return web.Response(status=202)
        if answer.cancelled():
            raise web.HTTPGone(text="The episode was closed.")
        return web.Response(body=answer.result())

    def _find(self, name: str, batch: _Batch) -> _Hosted:
        if name not in self._episodes:
            if batch.number:
                raise web.HTTPGone(
                    text=f"The episode was idle for {self._expiry_s:g} s, or the server restarted."
                )
            if len(self._episodes) >= protocol.MAX_EPISODES:
                raise web.HTTPServiceUnavailable(text=f"{protocol.MAX_EPISODES:,} episodes are open already.")
            self._episodes[name] = _Hosted(self._toolkit.episode(batch.images, allowed=batch.allowed))
        return self._episodes[name]

    async def _delete(self, request: web.Request) -> web.Response:
        with contextlib.suppress(KeyError):
            self._episodes.pop(request.match_info["id"]).close()
        return web.Response(status=204)


async def _answer(episode: Episode, calls: list[tuple[str, str]]) -> bytes:
    replies = await asyncio.gather(*(_reply(episode, *call) for call in calls))
    whole = {"replies": replies, "had_side_effects": episode.had_side_effects}
    try:
        return await asyncio.to_thread(wire.dumps, whole)
    except wire.WireError as error:
        lost = {"outcome": "fault", "text": f"The replies are too large to send. {error}"}
        return wire.dumps(whole | {"replies": [lost] * len(calls)})


async def _reply(episode: Episode, name: str, arguments: str) -> dict[str, Any]:
    try:
        result = await episode.acall(name, arguments)
        variables, images = result.outputs()
        images = await asyncio.to_thread(lambda: list(result.image)) if images else []
    except ToolFault as error:
        return {"outcome": "fault", "text": str(error)}
    except Exception as error:
        log.exception("A call of %s failed in the server.", name[:200])
        return {"outcome": "fault", "text": f"{type(error).__name__}: {error}"}
    reply = {"outcome": result.outcome, "text": result.text, "images": images}
    return reply | {"variables": list(variables), "info": asdict(result.info)}
