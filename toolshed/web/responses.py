"""Replies that carry any value, and any text, as strict JSON."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from starlette.responses import Response, StreamingResponse

from toolshed._util.files import plain, to_json
from toolshed.errors import ToolshedError
from toolshed.records import redact_text

#: For a URL that names its content.
FOREVER = {"Cache-Control": "private, max-age=31536000, immutable"}


class Json(Response):
    """NumPy values, dataclasses, NaN and lone surrogates all pass."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return to_json(plain(content))


def json_lines(events: AsyncIterable[Any]) -> StreamingResponse:
    """One event a line, for `stream` in api.js. An error ends it, and is thrown there."""

    async def lines() -> AsyncIterator[bytes]:
        try:
            async for event in events:
                yield to_json(plain(event)) + b"\n"
        except ToolshedError as error:
            yield to_json({"stream_error": explain(error)}) + b"\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson", headers={"X-Accel-Buffering": "no"})


def explain(error: BaseException) -> str:
    """An error in words for the page, without secrets."""
    if isinstance(error, ToolshedError):
        return redact_text(str(error))
    return redact_text(f"{type(error).__name__}: {error}. The app's terminal has the traceback.")
