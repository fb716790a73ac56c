"""A client's requests to one server: the token, sending again, and noticing a server that is frozen."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import uuid
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import aiohttp
from cachetools import LRUCache

from toolshed.errors import ConfigError, InputError, ToolFault, ToolshedError
from toolshed.serving import http_protocol as protocol
from toolshed.values.safe import Buffer

LOOP = "toolshed-http-client"  # connections cannot change event loops, so all of them live on one
TOKEN_VARIABLE = "TOOLSHED_TOKEN"
#: The waits before a request is sent again over a new connection.
RESEND_AFTER_S = (0.0, 0.5, 2.0)
#: Requests fail once the server has missed this many heartbeats in a row.
MISSED_HEARTBEATS = 15


class HttpConnection:
    """Its coroutines run on the background loop named `LOOP`."""

    def __init__(self, url: str, token: str | None, token_file: str | os.PathLike[str] | None) -> None:
        self.url, self.client_id = url, uuid.uuid4().hex
        self.description: dict[str, Any] = {}
        self.uploading = asyncio.Semaphore(4)  # so that the first images arrive early, and not all late
        self.uploaded_at: LRUCache[str, float] = LRUCache(protocol.MAX_EPISODES)  # by image key
        self._token, self._token_file = token or os.environ.get(TOKEN_VARIABLE), token_file
        self._headers = self._authorization()
        self._session: aiohttp.ClientSession | None = None
        self._waiting: set[asyncio.Timeout] = set()  # one for each request that is under way
        self._missed = 0
        self._heartbeat: asyncio.Task[None] | None = None
        self._watchdog: asyncio.Task[None] | None = None

    @property
    def version(self) -> int:
        return int(self.description.get("protocol", 1))

    async def describe(self) -> dict[str, Any]:
        body = await self.request("GET", "/tools")
        with contextlib.suppress(ValueError):
            if isinstance(found := json.loads(body), dict) and "schemas" in found:
                self.description = found
                return found
        raise ConfigError(f"{self.url} is not a Toolshed server.")

    async def request(self, method: str, path: str, chunks: Sequence[Buffer] = ()) -> bytes:
        """Every request may be repeated: the server runs each numbered one once."""
        if self.version > 1 and (self._heartbeat is None or self._heartbeat.done()):
            self._heartbeat = asyncio.create_task(self._listen())
        is_watched = self.version > 1 or method == "GET"  # without a heartbeat, a slow call is silent too
        if is_watched and self._watchdog is None:
            self._watchdog = asyncio.create_task(self._watch())
        try:
            async with asyncio.timeout(None) as limit:
                if is_watched:
                    self._waiting.add(limit)
                return await self._until_answered(method, path, chunks)
        except TimeoutError:
            silence = MISSED_HEARTBEATS * protocol.HEARTBEAT_S
            raise ToolFault(f"{self.url} does not answer (no sign of life for {silence:g} s).") from None
        finally:
            self._waiting.discard(limit)
            if not self._waiting and self._watchdog:
                self._watchdog.cancel()
                self._watchdog = None

    async def close(self) -> None:
        session, self._session = self._session, None
        if self._heartbeat:
            self._heartbeat.cancel()
            await asyncio.wait([self._heartbeat])
        if session:
            await session.close()

    def _send(self, method: str, path: str, headers: dict[str, str], data: Any = None) -> Any:
        if self._session is None:
            timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=4 * protocol.POLL_S)
            self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)
        address = f"{self.url}{protocol.PREFIX}{path}"
        return self._session.request(method, address, data=data, headers=headers, allow_redirects=False)

    async def _until_answered(self, method: str, path: str, chunks: Sequence[Buffer]) -> bytes:
        size, waits = sum(map(len, chunks)), iter(RESEND_AFTER_S)
        length = {"Content-Length": str(size)} if size else {}
        while True:
            headers = self._headers  # another request may renew them meanwhile
            data = _streamed(chunks) if size > protocol.PIECE_BYTES else b"".join(chunks) or None
            try:
                async with self._send(method, path, headers | length, data) as response:
                    status, answer = response.status, await response.read()
                if status == 408:  # this process was paused in the middle of the body
                    raise TimeoutError
            except (aiohttp.ClientError, TimeoutError) as error:
                if (wait := next(waits, None)) is None:
                    raise ToolFault(f"{self.url} does not answer ({str(error) or 'timed out'}).") from None
                await asyncio.sleep(wait)
                continue
            self._missed, waits = 0, iter(RESEND_AFTER_S)
            if status in (200, 204):
                return bytes(answer)
            if status == 401 and headers != (renewed := self._authorization()):
                self._headers = renewed  # the server was started again
            elif status != 202:
                raise self._error_for(status, answer.decode(errors="replace")[:500])

    async def _listen(self) -> None:
        """Keep the heartbeat connection up. With no server it ends, and the next request starts it again."""
        failures = 0
        while failures * protocol.HEARTBEAT_S < protocol.CLIENT_GONE_S:
            with contextlib.suppress(aiohttp.ClientError, TimeoutError, ToolshedError):
                async with self._send("GET", f"/clients/{self.client_id}", self._headers) as response:
                    while response.status == 200 and (line := await response.content.readline()):
                        self._missed = failures = 0
                        if line.strip().decode() != self.description["revision"]:
                            await self.describe()
            failures = failures + 1 if not self._waiting else 0
            await asyncio.sleep(protocol.HEARTBEAT_S)

    async def _watch(self) -> None:
        """It counts wake-ups and not seconds, so that a pause of this process is not blamed on the server."""
        self._missed = 0
        while True:
            await asyncio.sleep(protocol.HEARTBEAT_S)
            self._missed += 1
            while self._missed >= MISSED_HEARTBEATS and self._waiting:
                self._waiting.pop().reschedule(0)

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

    def _error_for(self, status: int, text: str) -> ToolshedError:
        if status == 401:
            source = self._token_file if not self._token else f"{TOKEN_VARIABLE} or the token argument"
            return ConfigError(f"{self.url} refused the token from {source}.")
        if status == 404:
            return ConfigError(f"{self.url} is not a Toolshed server of this version.")
        return (InputError if status in (400, 413) else ToolFault)(f"{self.url} answered {status}: {text}")


async def _streamed(chunks: Sequence[Buffer]) -> AsyncIterator[memoryview]:
    for piece in protocol.pieces(chunks):
        yield piece
        await asyncio.sleep(0)  # a socket that takes everything would never let another request run
