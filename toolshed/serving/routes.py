"""The requests that make an episode: open it, upload its images, call, finish and close.

A client may send any of them again. Opening runs no call, so a request that comes again after its episode was
closed is refused, and no side effect is repeated.
"""

from __future__ import annotations

import asyncio
import contextlib
from typing import TYPE_CHECKING, Annotated, Any

import pydantic
from aiohttp import web

from toolshed._util.byte_budget import ByteBudget
from toolshed.errors import ToolFault
from toolshed.runtime.transport.payloads import Handle, pack
from toolshed.serving import bodies
from toolshed.serving import http_protocol as protocol
from toolshed.serving.episodes import OpenEpisodes
from toolshed.serving.hosted import Answer, HostedEpisode, encoded
from toolshed.values import safe as wire
from toolshed.values.raw_images import RawDecoder, RawImage

if TYPE_CHECKING:
    from toolshed.runtime.client import ToolkitClient
    from toolshed.runtime.episode.episode import Episode

_Id = Annotated[str, pydantic.Field(pattern="^[0-9a-f]{32}$")]
_Image = pydantic.InstanceOf[RawImage]


class _Opening(pydantic.BaseModel, extra="forbid"):
    images: list[tuple[_Id, Annotated[int, pydantic.Field(gt=0, le=protocol.MAX_BODY)]]] = []  # key, size
    allowed: list[str] | None = None
    context: dict[str, Any] = {}
    client: _Id | None = None


class _Upload(pydantic.RootModel[_Image]):
    pass


class _Batch(pydantic.BaseModel, extra="forbid"):
    """Calls that start together. A repeated number gets the same answer.

    In protocol 1, number 0 also opens the episode, with `images` and `allowed`.
    """

    number: int = pydantic.Field(ge=0)
    calls: list[tuple[str, str]] = pydantic.Field(max_length=protocol.MAX_CALLS)  # name, JSON arguments
    cancelled: list[int] = pydantic.Field(default=[], max_length=protocol.MAX_CALLS)
    images: list[_Image] = []
    allowed: list[str] | None = None


class EpisodeRoutes:
    def __init__(self, toolkit: ToolkitClient, episodes: OpenEpisodes, expiry_s: float) -> None:
        self._toolkit, self._episodes, self._expiry_s = toolkit, episodes, expiry_s
        self._images = episodes.images
        self._receiving = ByteBudget(bodies.RECEIVING_BYTES)

    @property
    def _poll_s(self) -> float:
        return min(protocol.POLL_S, self._expiry_s / 2)

    async def open(self, request: web.Request) -> web.Response:
        """Answers with the images that the client must upload before it asks again. With none, it is open."""
        name = request.match_info["id"]
        async with bodies.received(request, self._receiving) as body:
            opening = await bodies.parse(_Opening, body)
        sizes = dict(opening.images) | ({f"context of {name}": len(body)} if opening.context else {})
        keys = [key for key, _ in opening.images]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._poll_s):
                hosted = await self._episodes.admit(name, sizes, opening.client)
                if hosted.sizes != sizes:
                    raise web.HTTPConflict(text="The episode was opened with other images.")
                if not (wanted := await self._images.to_ask_for(keys)):
                    hosted = self._episodes.find(name)
                    hosted.episode = hosted.episode or self._toolkit.episode(
                        [*map(self._images.handle, keys)], allowed=opening.allowed, context=opening.context
                    )
                return web.Response(body=wire.dumps({"upload": wanted}))
        return web.Response(status=202)

    async def upload(self, request: web.Request) -> web.Response:
        key = request.match_info["id"]
        if (size := self._images.awaited_size(key)) is None:
            await request.release()
            return web.Response(status=204)
        if request.content_length != size:
            raise web.HTTPBadRequest(text=f"The image was announced with {size:,} bytes.")
        with self._images.receiving(key):
            async with bodies.received(request, self._receiving) as body:
                image = (await bodies.parse(_Upload, body, RawDecoder)).root
                self._images.put(key, await asyncio.to_thread(_store, key, body, image))
        return web.Response(status=204)

    async def call(self, request: web.Request) -> web.StreamResponse:
        name, handles = request.match_info["id"], []
        async with bodies.received(request, self._receiving) as body:
            batch = await bodies.parse(_Batch, body, RawDecoder)
            if opens := (not batch.number and name not in self._episodes):
                handles = [await asyncio.to_thread(pack, image) for image in batch.images]
                size = len(body) // max(1, len(handles))
            del body, batch.images  # the call may be long, and must not hold the pixels
        if opens and not await self._open_by_call(name, handles, size, batch.allowed):
            return web.Response(status=202)
        hosted = self._opened(name)
        if hosted.accepts(batch.number):
            hosted.start(batch.number, batch.calls, batch.cancelled)
        if batch.number != hosted.number or hosted.answer is None:
            raise web.HTTPConflict(text=f"The episode is at request {hosted.number}, not {batch.number}.")
        if (answer := await self._result(name, hosted.answer)) is None:
            return web.Response(status=202)
        return await bodies.send(request, await encoded(answer))

    async def finish(self, request: web.Request) -> web.StreamResponse:
        """Close the episode's sessions, and answer with their facts."""
        hosted = self._opened(name := request.match_info["id"])
        assert hosted.episode is not None
        hosted.facts = hosted.facts or asyncio.create_task(_facts(hosted.episode))
        if (answer := await self._result(name, hosted.facts)) is None:
            return web.Response(status=202)
        try:
            return await bodies.send(request, await asyncio.to_thread(wire.encode, answer))
        except wire.WireError as error:
            raise ToolFault(f"What close_session returned cannot be sent over HTTP. {error}") from None

    async def close(self, request: web.Request) -> web.Response:
        self._episodes.close(request.match_info["id"])
        return web.Response(status=204)

    async def _open_by_call(
        self, name: str, handles: list[Handle], size: int, allowed: list[str] | None
    ) -> bool:
        """False if there was no room in time."""
        try:
            async with asyncio.timeout(self._poll_s):
                hosted = await self._episodes.admit(name, {each.key(): size for each in handles}, None)
        except TimeoutError:
            return False
        if hosted.episode is None:
            hosted.episode, hosted.opened_by_call = self._toolkit.episode(handles, allowed=allowed), True  # type: ignore[arg-type]
        return True

    def _opened(self, name: str) -> HostedEpisode:
        if (hosted := self._episodes.find(name)).episode is None:
            raise web.HTTPConflict(text="The episode's images have not all been uploaded.")
        return hosted

    async def _result(self, name: str, task: asyncio.Task[Answer]) -> Answer | None:
        """None if the client should ask again."""
        await asyncio.wait([task], timeout=self._poll_s)
        self._episodes.find(name)
        return task.result() if task.done() else None


def _store(key: str, body: wire.Buffer, image: RawImage) -> Handle:
    if protocol.image_key([body]) != key:
        raise web.HTTPBadRequest(text="The image is not the one that was announced. Has it been changed?")
    return pack(image)


async def _facts(episode: Episode) -> Answer:
    return {"facts": await episode.aclose_sessions()}
