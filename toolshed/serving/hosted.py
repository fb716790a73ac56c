"""An episode as its server holds it: handles, and the answer to its latest numbered request."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from toolshed.errors import ToolFault
from toolshed.runtime.transport.payloads import Handle, Stored
from toolshed.tool_result import ToolResult
from toolshed.values import safe as wire
from toolshed.values.raw_images import RawEncoder, decode_raw

if TYPE_CHECKING:
    from toolshed.runtime.episode.episode import Episode

log = logging.getLogger(__name__)
Answer = dict[str, Any]


@dataclass
class HostedEpisode:
    """It is made when there is room for its images, and gets its `episode` when they have all come."""

    sizes: Mapping[str, int]  # what it has reserved in the `ImageStore`
    client: str | None = None
    episode: Episode | None = None
    opened_by_call: bool = False  # as clients of protocol 1 do
    number: int = -1
    answer: asyncio.Task[Answer] | None = None
    facts: asyncio.Task[Answer] | None = None
    results: dict[int, ToolResult] = field(default_factory=dict)  # of the latest request, by position
    asked_at: float = field(default_factory=time.monotonic)

    def accepts(self, number: int) -> bool:
        """Whether a request is new. A client that cannot know whether one arrived skips its number."""
        if self.opened_by_call:
            return number == self.number + 1 and (self.answer is None or self.answer.done())
        return number > self.number

    def start(self, number: int, calls: list[tuple[str, str]], cancelled: Collection[int]) -> None:
        """`cancelled` are positions in the request before, of calls whose replies reached no model."""
        assert self.episode is not None
        for position in self.results.keys() & cancelled:
            self.episode.withdraw(self.results[position])
        self.number, self.results = number, {}
        self.answer = asyncio.create_task(_answer(self.episode, calls, self.results))

    def close(self) -> None:
        for task in (self.answer, self.facts):
            if task:
                task.cancel()
        if self.episode:
            self.episode.close()


async def _answer(episode: Episode, calls: list[tuple[str, str]], results: dict[int, ToolResult]) -> Answer:
    async def reply(position: int) -> dict[str, Any]:
        try:
            result = results[position] = await episode.acall(*calls[position])
        except Exception as error:
            return _fault(error)
        return _reply(result)

    replies = await asyncio.gather(*map(reply, range(len(calls))))
    episode.calls.clear()  # the transcript is the client's to keep
    return {"replies": replies, "had_side_effects": episode.had_side_effects}


def _reply(result: ToolResult) -> dict[str, Any]:
    variables, images = result.outputs()
    reply = {"outcome": result.outcome, "text": result.text, "images": images}
    return reply | {"variables": list(variables), "info": asdict(result.info)}


def _fault(error: Exception) -> dict[str, Any]:
    if isinstance(error, ToolFault):
        return {"outcome": "fault", "text": str(error)}
    log.error("A call failed in the server.", exc_info=error)
    return {"outcome": "fault", "text": f"{type(error).__name__}: {error}"}


async def encoded(answer: Answer) -> list[wire.Buffer]:
    """An answer's message. It is made for each sending, so that no picture is held in between."""
    if any(reply.get("images") for reply in answer["replies"]):
        return await asyncio.to_thread(_encode, answer)
    return _encode(answer)


def _encode(answer: Answer) -> list[wire.Buffer]:
    try:
        return RawEncoder().message(answer | {"replies": [*map(_with_pictures, answer["replies"])]})
    except wire.WireError as error:
        lost = {"outcome": "fault", "text": f"The replies are too large to send. {error}"}
        return wire.encode(answer | {"replies": [lost] * len(answer["replies"])})


def _with_pictures(reply: dict[str, Any]) -> dict[str, Any]:
    try:
        return reply | {"images": [*map(_picture, reply.get("images", ()))]}
    except Exception as error:
        return _fault(error)


def _picture(image: Any) -> Any:
    if not isinstance(image, Handle):
        return image
    # Through copies, because a `Stored` keeps what it has loaded for as long as the episode keeps it.
    return decode_raw(image.data, [Stored(each.key, each.ref, each.restore).load() for each in image.buffers])
