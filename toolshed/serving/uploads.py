"""Opening an episode from its client: name the images by hash, and send those that the server lacks."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache
from PIL.Image import Image

from toolshed._util.event_loop import in_turn, submit
from toolshed.errors import InputError, ToolFault
from toolshed.serving import http_protocol as protocol
from toolshed.serving.http_connection import LOOP, HttpConnection
from toolshed.values import safe as wire
from toolshed.values.trusted import pixel_fingerprint

#: How long an episode waits for the server to have room for its images.
ROOM_WAIT_S = 600.0
_named: LRUCache[tuple[str, str], tuple[str, int]] = LRUCache(1024)  # the key and size of recent images


async def open_episode(
    connection: HttpConnection, path: str, images: Sequence[Image], options: dict[str, Any]
) -> None:
    """Call it on any event loop. It raises `WireError` for an image that is too large."""
    named = await asyncio.wrap_future(in_turn(lambda: [*map(_key_and_size, images)])) if images else []
    try:
        opening = wire.encode(options | {"images": named, "client": connection.client_id})
    except wire.WireError as error:
        raise InputError(f"The episode's context cannot be sent over HTTP. {error}") from None
    by_key = {key: image for (key, _), image in zip(named, images, strict=True)}
    await asyncio.wrap_future(submit(_open(connection, path, opening, by_key), LOOP))


def _key_and_size(image: Image) -> tuple[str, int]:
    """The message is dropped, since most images of a step are copies that the server will not ask for."""
    attached = protocol.image_key(wire.encode(wire.image_info(image.info)))
    if (seen := (pixel_fingerprint(image), attached)) not in _named:
        chunks = wire.encode(image)
        _named[seen] = protocol.image_key(chunks), sum(map(len, chunks))
    return _named[seen]


async def _open(
    connection: HttpConnection, path: str, opening: list[wire.Buffer], images: dict[str, Image]
) -> None:
    while True:
        try:
            async with asyncio.timeout(ROOM_WAIT_S):
                wanted = wire.loads(await connection.request("PUT", path, opening))["upload"]
        except TimeoutError:
            raise ToolFault(
                f"{connection.url} had no room for this episode's images in {ROOM_WAIT_S:g} s. "
                "Open fewer episodes at once, or raise the server's image_gb."
            ) from None
        if not wanted:
            return
        asked_at = time.monotonic()
        for key in wanted:
            async with connection.uploading:
                if connection.uploaded_at.get(key, 0) > asked_at:  # by another episode, while this one waited
                    continue
                chunks = await asyncio.to_thread(wire.encode, images[key])
                await connection.request("PUT", f"/images/{key}", chunks)
                connection.uploaded_at[key] = time.monotonic()
