"""The client of `http_server`. It imports no Ray, and works from any thread and event loop."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import io
import itertools
import json
import os
import uuid
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Self

import aiohttp
from PIL.Image import Image

from toolshed._util.event_loop import run_blocking, submit
from toolshed.errors import ConfigError, InputError, StartError, ToolFault, ToolshedError
from toolshed.sdk.names import dotted
from toolshed.sdk.spec import Schema
from toolshed.serving import http_protocol as protocol
from toolshed.tool_result import CallInfo, ToolResult
from toolshed.values import safe as wire

_LOOP = "toolshed-http-client"  # connections cannot change event loops, so all of them live on one
TOKEN_VARIABLE = "TOOLSHED_TOKEN"
#: The waits before a request is sent again over a new connection.
RESEND_AFTER_S = (0.0, 0.5, 2.0)


class RemoteToolkit:
    """The tools of a server, as episodes. Making one asks the server for its schemas, and blocks.

    Args:
        url: The address that `toolshed serve` prints.
        token: Its token. By default `$TOOLSHED_TOKEN`, or else what `token_file` holds.
        token_file: A file with the token.
    """

    def __init__(
        self, url: str, token: str | None = None, *, token_file: str | os.PathLike[str] | None = None
    ) -> None:
        if not url.startswith(("http://", "https://")):
            raise ConfigError(f"The server's url must start with http:// or https://; it is {url!r}.")
        self.url = url.rstrip("/")
        self._token, self._token_file = token or os.environ.get(TOKEN_VARIABLE), token_file
        self._headers = self._authorization()
        self._session: aiohttp.ClientSession | None = None
        self._closing: set[concurrent.futures.Future[None]] = set()
        atexit.register(self.close)
        try:
            self._description = self.describe()
        except ToolFault as error:
            raise StartError(f"{error} Is `toolshed serve` running there?") from None

    def describe(self) -> dict[str, Any]:
        """The server's `version`, `schemas`, `tools` and number of `open_episodes`."""
        body = run_blocking(self._request("GET", "/tools"), _LOOP)
        with contextlib.suppress(ValueError):
            if isinstance(found := json.loads(body), dict) and "schemas" in found:
                return found
        raise ConfigError(f"{self.url} is not a Toolshed server.")

    def versions(self) -> dict[str, dict[str, Any]]:
        return dict(self._description["tools"])

    def episode(
        self, images: Sequence[Image] | None = None, *, allowed: Collection[str] | None = None
    ) -> RemoteEpisode:
        """An episode with these input images, in which the `allowed` functions, or all, may be called."""
        return RemoteEpisode(self, list(images or ()), allowed)

    def close(self) -> None:
        """Let the server hear of the episodes that were closed, then drop the connections."""
        concurrent.futures.wait(list(self._closing), timeout=5)
        session, self._session = self._session, None
        if session is not None:
            run_blocking(session.close(), _LOOP)

    def _authorization(self) -> dict[str, str]:
        if not self._token and not self._token_file:
            raise ConfigError(f"{self.url} needs its token. Give token_file, or set {TOKEN_VARIABLE}.")
        try:
            token = self._token or Path(self._token_file or "").expanduser().read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ConfigError(
                f"Cannot read the token of {self.url}: {error}. Copy the file here, or set {TOKEN_VARIABLE}."
            ) from None
        if not (token := token.strip()).isascii() or not token.isprintable():
            raise ConfigError(f"The token of {self.url} must be one line of plain text.")
        return {"Authorization": f"Bearer {token}"}

    async def _request(self, method: str, path: str, body: bytes | None = None) -> bytes:
        """Every request may be repeated: the server runs each numbered one once."""
        if self._session is None:
            timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=4 * protocol.POLL_S)
            self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)
        session, waits = self._session, iter(RESEND_AFTER_S)
        while True:
            headers = self._headers  # another request may renew them meanwhile
            try:
                address = f"{self.url}{protocol.PREFIX}{path}"
                data = aiohttp.BytesIOPayload(io.BytesIO(body)) if body else None
                async with session.request(
                    method, address, data=data, headers=headers, allow_redirects=False
                ) as response:
                    status, answer = response.status, await response.read()
            except (aiohttp.ClientError, TimeoutError) as error:
                if (wait := next(waits, None)) is None:
                    raise ToolFault(f"{self.url} does not answer ({str(error) or 'timed out'}).") from None
                await asyncio.sleep(wait)
                continue
            if status in (200, 204):
                return answer
            if status == 401 and headers != (renewed := self._authorization()):
                self._headers = renewed  # the server was started again
            elif status != 202:
                raise self._error_for(status, answer.decode(errors="replace")[:500])

    def _error_for(self, status: int, text: str) -> ToolshedError:
        if status == 401:
            source = self._token_file if not self._token else f"{TOKEN_VARIABLE} or the token argument"
            return ConfigError(f"{self.url} refused the token from {source}.")
        if status == 404:
            return ConfigError(f"{self.url} is not a Toolshed server of this version.")
        return (InputError if status in (400, 413) else ToolFault)(f"{self.url} answered {status}: {text}")

    def _delete_episode(self, path: str) -> None:
        async def delete() -> None:
            with contextlib.suppress(ToolshedError):  # then it expires
                await self._request("DELETE", path)

        self._closing.add(future := submit(delete(), _LOOP))
        future.add_done_callback(self._closing.discard)


class RemoteEpisode:
    """An `Episode` in a server. Its variables stay there, so a result has their names and no values.

    Calls that are started together go in one request, and keep their order.
    """

    enable_variables = True

    def __init__(self, toolkit: RemoteToolkit, images: list[Image], allowed: Collection[str] | None) -> None:
        self.had_side_effects = False
        self._toolkit, self._images = toolkit, images
        self._allowed = None if allowed is None else sorted(allowed)
        self._path = f"/episodes/{uuid.uuid4().hex}"
        self._numbers = itertools.count()
        self._waiting: list[tuple[str, str, asyncio.Future[ToolResult]]] = []
        self._sender: asyncio.Task[None] | None = None
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def schemas(self) -> list[Schema]:
        every: list[Schema] = self._toolkit._description["schemas"]
        return [s for s in every if self._allowed is None or s["function"]["name"] in self._allowed]

    async def acall(self, name: str, arguments: Any = None) -> ToolResult:
        """As `Episode.acall`. A server that is lost, or has lost the episode, is a `ToolFault`."""
        if self._closed:
            raise ToolshedError("This episode is closed. Make its calls inside its `with` block.")
        reply: asyncio.Future[ToolResult] = asyncio.get_running_loop().create_future()
        self._waiting.append(
            (name, arguments if isinstance(arguments, str) else json.dumps(arguments), reply)
        )
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        result = await reply
        if result.outcome == "fault":
            raise ToolFault(result.text)
        return result

    def close(self) -> None:
        """Have the server free the episode. This does not wait."""
        if not self._closed and self._sender is not None:
            self._toolkit._delete_episode(self._path)
        self._closed, self._images = True, []

    async def _send_all(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[: protocol.MAX_CALLS], self._waiting[protocol.MAX_CALLS :]
            try:
                results = await self._send([(name, arguments) for name, arguments, _ in batch])
            except Exception as error:
                for *_, reply in batch:
                    if not reply.done():
                        reply.set_exception(error)
            else:
                for (*_, reply), result in zip(batch, results, strict=True):
                    if not reply.done():
                        reply.set_result(result)
        if self._closed:  # the first request may have been overtaken by the one that closes
            self._toolkit._delete_episode(self._path)

    async def _send(self, calls: list[tuple[str, str]]) -> list[ToolResult]:
        if self._closed:
            raise ToolshedError("The episode was closed before this call was sent.")
        message: dict[str, Any] = {"number": next(self._numbers), "calls": calls}
        if not message["number"]:
            message |= {"images": self._images, "allowed": self._allowed}
        try:
            body = await asyncio.to_thread(wire.dumps, message)
        except wire.WireError as error:
            raise InputError(f"The request is too large for {self._toolkit.url}. {error}") from None
        earlier, acting = self.had_side_effects, self._toolkit._description["side_effects"]
        self.had_side_effects |= any(dotted(name) in acting for name, _ in calls)
        body = await asyncio.wrap_future(submit(self._toolkit._request("POST", self._path, body), _LOOP))
        answer = await asyncio.to_thread(wire.loads, body)
        self.had_side_effects = earlier or answer["had_side_effects"]
        return [_result(reply) for reply in answer["replies"]]


def _result(reply: dict[str, Any]) -> ToolResult:
    variables = dict.fromkeys(reply.get("variables", ()))
    result = ToolResult(
        text=reply["text"], image=reply.get("images"), variables=variables, outcome=reply["outcome"]
    )
    result.info = CallInfo(**{k: v for k, v in reply.get("info", {}).items() if k in CallInfo.__slots__})
    return result
