"""A server's open episodes: opening them within its bounds, and closing those that nobody will use again."""

from __future__ import annotations

import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping

from aiohttp import web
from cachetools import LRUCache

from toolshed.serving import http_protocol as protocol
from toolshed.serving.hosted import HostedEpisode
from toolshed.serving.image_store import ImageStore


class OpenEpisodes:
    """Use it from one event loop. It refuses by raising the HTTP error."""

    def __init__(self, expiry_s: float, image_bytes: int) -> None:
        self.images = ImageStore(image_bytes)
        self._expiry_s = expiry_s
        self._open: dict[str, HostedEpisode] = {}
        # Why the server closed each. Otherwise a first request that is sent again would open it anew.
        self._closed: LRUCache[str, str] = LRUCache(8 * protocol.MAX_EPISODES)
        self._heartbeats: Counter[str] = Counter()  # each client's open connections
        self._gone_since: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._open)

    def __contains__(self, name: str) -> bool:
        return name in self._open

    def find(self, name: str) -> HostedEpisode:
        if name not in self._open:
            cause = f"The episode was closed or idle for {self._expiry_s:g} s, or the server restarted."
            raise web.HTTPGone(text=self._closed.get(name, cause))
        self._open[name].asked_at = time.monotonic()
        return self._open[name]

    async def admit(self, name: str, sizes: Mapping[str, int], client: str | None) -> HostedEpisode:
        """The episode of that name. A new one waits for room for its images."""
        if name not in self._open and name not in self._closed:
            if (size := sum(sizes.values())) > self.images.limit:
                text = f"The episode's images take {size / 2**30:.3g} GB. Raise the server's image_gb."
                raise web.HTTPRequestEntityTooLarge(self.images.limit, size, text=text)
            if len(self._open) >= protocol.MAX_EPISODES:
                raise web.HTTPServiceUnavailable(text=f"{protocol.MAX_EPISODES:,} episodes are open already.")
            await self.images.reserve(sizes)
            if name in self._open or name in self._closed:  # by the same request, sent again
                self.images.release(sizes)
            else:
                self._open[name] = HostedEpisode(sizes, client)
        return self.find(name)

    def close(self, name: str, cause: str | None = None) -> None:
        if hosted := self._open.pop(name, None):
            if cause:
                self._closed[name] = cause
            self.images.release(hosted.sizes)
            hosted.close()

    def close_all(self) -> None:
        for name in list(self._open):
            self.close(name)
        self.images.drop_unused(at_once=True)

    @contextlib.contextmanager
    def heartbeat_of(self, client: str) -> Iterator[None]:
        """While this lasts the client lives. The kernel closes the connection of one that is killed."""
        self._heartbeats[client] += 1
        self._gone_since.pop(client, None)
        try:
            yield
        finally:
            self._heartbeats[client] -= 1
            if not self._heartbeats[client]:
                del self._heartbeats[client]

    def close_abandoned(self) -> None:
        now = time.monotonic()
        absent = {each.client for each in self._open.values() if each.client} - self._heartbeats.keys()
        self._gone_since = {client: self._gone_since.get(client, now) for client in absent}
        for name, hosted in list(self._open.items()):
            if now - hosted.asked_at > self._expiry_s:
                self.close(name, f"The episode was idle for {self._expiry_s:g} s, and was closed.")
            elif now - self._gone_since.get(hosted.client or "", math.inf) > protocol.CLIENT_GONE_S:
                self.close(name, "The episode was closed when the server lost its client's connection.")
        self.images.drop_unused()
