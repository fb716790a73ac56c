"""The client of `http_server`. It imports no Ray, and works from any thread and event loop."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import itertools
import json
import os
import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

from PIL.Image import Image

from toolshed._util.event_loop import run_blocking, submit
from toolshed.errors import ConfigError, InputError, StartError, ToolFault, ToolshedError
from toolshed.runtime.episode.arguments import MAX_ARGUMENT_CHARS
from toolshed.sdk.names import dotted
from toolshed.sdk.spec import Schema
from toolshed.serving import http_protocol as protocol
from toolshed.serving.http_connection import LOOP, HttpConnection
from toolshed.serving.uploads import open_episode
from toolshed.tool_result import CallInfo, ToolResult
from toolshed.values import safe as wire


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
        self._connection = HttpConnection(self.url, token, token_file)
        self._closing: set[concurrent.futures.Future[None]] = set()
        atexit.register(self.close)
        try:
            self.describe()
        except ToolFault as error:
            raise StartError(f"{error} Is `toolshed serve` running there?") from None

    def describe(self) -> dict[str, Any]:
        """The server's `version`, `schemas`, `tools` and number of `open_episodes`."""
        return run_blocking(self._connection.describe(), LOOP)

    def versions(self) -> dict[str, dict[str, Any]]:
        return dict(self._connection.description["tools"])

    def episode(
        self,
        images: Sequence[Image] | None = None,
        *,
        allowed: Collection[str] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> RemoteEpisode:
        """An episode with these input images. `Episode` explains the options."""
        return RemoteEpisode(self, list(images or ()), allowed, context)

    def close(self) -> None:
        """Let the server hear of the episodes that were closed, then drop the connections."""
        concurrent.futures.wait(list(self._closing), timeout=5)
        run_blocking(self._connection.close(), LOOP)

    def _delete_episode(self, path: str) -> None:
        async def delete() -> None:
            with contextlib.suppress(ToolshedError):  # then it expires
                await self._connection.request("DELETE", path)

        self._closing.add(future := submit(delete(), LOOP))
        future.add_done_callback(self._closing.discard)


class _Call(NamedTuple):
    name: str
    arguments: str
    reply: asyncio.Future[ToolResult]


class RemoteEpisode:
    """An `Episode` in a server. Its variables stay there, so a result has their names and no values.

    Calls that are started together go in one request, and keep their order.
    """

    enable_variables = True

    def __init__(
        self,
        toolkit: RemoteToolkit,
        images: list[Image],
        allowed: Collection[str] | None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        self.had_side_effects = False
        self._toolkit, self._connection, self._images = toolkit, toolkit._connection, images
        self._description = self._connection.description
        self._allowed = None if allowed is None else sorted(allowed)
        self._context = dict(context or {}) if self._description.get("takes_context") else {}
        self._path = f"/episodes/{uuid.uuid4().hex}"
        self._number = 0  # of the latest request with calls
        self._waiting: list[_Call] = []
        self._cancelled: list[int] = []  # of the latest request's calls, whose variables must not count
        self._sender: asyncio.Task[None] | None = None
        self._opened = self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def schemas(self) -> list[Schema]:
        every: list[Schema] = self._description["schemas"]
        return [s for s in every if self._allowed is None or s["function"]["name"] in self._allowed]

    async def acall(self, name: str, arguments: Any = None) -> ToolResult:
        """As `Episode.acall`. A server that is lost, or has lost the episode, is a `ToolFault`."""
        if self._closed:
            raise ToolshedError("This episode is closed. Make its calls inside its `with` block.")
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        # One character past the limit is enough for the server to refuse the call as any episode does.
        call = _Call(name, text[: MAX_ARGUMENT_CHARS + 1], asyncio.get_running_loop().create_future())
        self._waiting.append(call)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        result = await call.reply
        if result.outcome == "fault":
            raise ToolFault(result.text)
        return result

    async def aclose_sessions(self) -> dict[str, Any]:
        """As `Episode.aclose_sessions`: what each tool's `close_session` returned."""
        if self._sender is not None and not self._sender.done():
            await asyncio.wait([self._sender])
        if not self._opened or not self._description.get("takes_context"):
            return {}
        return dict((await self._post(f"{self._path}/finish", []))["facts"])

    def close(self) -> None:
        """Have the server free the episode. This does not wait."""
        if not self._closed and self._sender is not None:
            self._toolkit._delete_episode(self._path)
        self._closed, self._images, self._context = True, [], {}

    async def _send_all(self) -> None:
        while waiting := [call for call in self._waiting if not call.reply.cancelled()]:
            self._waiting = waiting
            lengths = itertools.accumulate(
                len(call.arguments) for call in self._waiting[: protocol.MAX_CALLS]
            )
            count = max(1, sum(length <= MAX_ARGUMENT_CHARS for length in lengths))
            batch, self._waiting = self._waiting[:count], self._waiting[count:]
            try:
                results = await self._send([(call.name, call.arguments) for call in batch])
            except Exception as error:
                for call in batch:
                    if not call.reply.done():
                        call.reply.set_exception(error)
            else:
                self._cancelled = [position for position, call in enumerate(batch) if call.reply.cancelled()]
                for call, result in zip(batch, results, strict=True):
                    if not call.reply.done():
                        call.reply.set_result(result)
        if self._closed:  # the first request may have been overtaken by the one that closes
            self._toolkit._delete_episode(self._path)

    async def _send(self, calls: list[tuple[str, str]]) -> list[ToolResult]:
        try:
            chunks = await self._message(calls)
        except wire.WireError as error:
            raise InputError(f"The request is too large for {self._toolkit.url}. {error}") from None
        earlier, acting = self.had_side_effects, self._connection.description["side_effects"]
        self.had_side_effects |= any(dotted(name) in acting for name, _ in calls)
        try:
            answer = await self._post(self._path, chunks)
        except (InputError, ConfigError):  # it was refused unread
            self.had_side_effects = earlier
            raise
        self.had_side_effects = earlier or answer["had_side_effects"]
        return [_result(reply) for reply in answer["replies"]]

    async def _message(self, calls: list[tuple[str, str]]) -> list[wire.Buffer]:
        """The request for these calls. The episode is opened first, if need be."""
        if not self._opened and not self._closed and self._connection.version > 1:
            options = {"allowed": self._allowed, "context": self._context}
            await open_episode(self._connection, self._path, self._images, options)
            self._opened = True
        if self._closed:
            raise ToolshedError("The episode was closed before this call was sent.")
        if self._opened:
            cancelled = (
                {"cancelled": self._cancelled} if self._cancelled and self._connection.version > 1 else {}
            )
            chunks, self._cancelled = (
                wire.encode({"number": self._number + 1, "calls": calls} | cancelled),
                [],
            )
            self._number += 1
        else:
            opening = {"number": 0, "calls": calls, "images": self._images, "allowed": self._allowed}
            chunks, self._opened = await asyncio.to_thread(wire.encode, opening), True
        return chunks

    async def _post(self, path: str, chunks: list[wire.Buffer]) -> Any:
        body = await asyncio.wrap_future(submit(self._connection.request("POST", path, chunks), LOOP))
        return (
            wire.loads(body)
            if len(body) <= protocol.PIECE_BYTES
            else await asyncio.to_thread(wire.loads, body)
        )


def _result(reply: dict[str, Any]) -> ToolResult:
    variables = dict.fromkeys(reply.get("variables", ()))
    result = ToolResult(
        text=reply["text"], image=reply.get("images"), variables=variables, outcome=reply["outcome"]
    )
    result.info = CallInfo(**{k: v for k, v in reply.get("info", {}).items() if k in CallInfo.__slots__})
    return result
