"""The server's reading and writing of bodies, in bounded memory and without holding up its event loop."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, TypeVar

import numpy as np
import pydantic
from aiohttp import web

from toolshed._util.byte_budget import ByteBudget
from toolshed.serving import http_protocol as protocol
from toolshed.values import safe as wire

Model = TypeVar("Model", bound=pydantic.BaseModel)

#: Large bodies that are being read take this much memory together. Further senders wait, unread.
RECEIVING_BYTES = 512 * 2**20
#: A sender that stops in the middle of a body for this long loses its place.
STALLED_S = 20.0


@contextlib.asynccontextmanager
async def received(request: web.Request, budget: ByteBudget) -> AsyncIterator[wire.Buffer]:
    """A request's body, which counts against the budget until the block ends."""
    size = request.content_length
    if size is not None and size <= protocol.PIECE_BYTES:
        yield await request.read()
        return
    async with budget.holding(size or protocol.MAX_BODY):
        body, filled = np.empty(size or protocol.MAX_BODY, np.uint8).data, 0  # untouched pages cost nothing
        while piece := await _next_piece(request):
            if filled + len(piece) > len(body):
                raise web.HTTPRequestEntityTooLarge(protocol.MAX_BODY, filled + len(piece))
            body[filled : filled + len(piece)] = piece
            filled += len(piece)
        yield body[:filled]


async def _next_piece(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(STALLED_S):
            return (await request.content.readchunk())[0] or await request.content.readany()
    except (TimeoutError, ConnectionError):
        raise web.HTTPRequestTimeout(text="The rest of the body did not come. Send it again.") from None


async def parse(model: type[Model], body: wire.Buffer, decoder: type[wire.Decoder] | None = None) -> Model:
    try:
        is_small = len(body) <= protocol.PIECE_BYTES
        value = wire.loads(body, decoder) if is_small else await asyncio.to_thread(wire.loads, body, decoder)
        return model.model_validate(value)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise web.HTTPBadRequest(text=f"{'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    except wire.WireError as error:
        raise web.HTTPBadRequest(text=str(error)) from None


async def send(request: web.Request, chunks: list[Any]) -> web.StreamResponse:
    """Answer with a message. Its pixels go from where they are stored to the socket, a piece at a time."""
    size = sum(map(len, chunks))
    if size <= protocol.PIECE_BYTES:
        return web.Response(body=b"".join(chunks))
    response = web.StreamResponse(headers={"Content-Length": str(size)})
    with contextlib.suppress(ConnectionError):  # the client asks again, if it lives
        await response.prepare(request)
        for piece in protocol.pieces(chunks):
            await response.write(piece)
    return response
