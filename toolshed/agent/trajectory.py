"""What came of an episode, and its entry in a run's records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from PIL.Image import Image

from toolshed.agent.cells import answer_in
from toolshed.agent.messages import Message, Usage
from toolshed.agent.pictures import same_picture
from toolshed.agent.stored import store_message
from toolshed.tool_result import CallInfo

StopReason = Literal[
    "answered",  # a turn made no call, or its cell called final_answer
    "done",  # the caller's `until` said so
    "max_turns",
    "max_tokens",  # a turn was cut off
    "max_total_tokens",
    "max_total_pixels",
    "context_full",
    "refusal",
]


@dataclass
class Trajectory:
    """A conversation: the prompt, then each of the model's turns followed by the replies to its calls."""

    messages: list[Message]
    prompt_length: int
    model: str = ""
    stop_reason: StopReason | None = None  # None until it has ended, and after an error
    #: The calls that a fault or a stop cut short, each with the cause. They are not among the `messages`.
    unanswered: list[Message] = field(default_factory=list)

    @property
    def turns(self) -> list[Message]:
        """The model's turns in this episode."""
        return [message for message in self.messages[self.prompt_length :] if message.role == "assistant"]

    @property
    def replies(self) -> list[Message]:
        """The replies to its calls, one for each."""
        return [message for message in self.messages[self.prompt_length :] if message.role == "tool"]

    @property
    def response(self) -> str:
        """The text of the last turn, without its calls; or the answer that its cell gave."""
        turns = self.turns
        if self.stop_reason == "answered" and self.messages[-1].role == "tool":
            return answer_in(self.messages[-1].text) or ""
        return turns[-1].text if turns else ""

    @property
    def usage(self) -> Usage:
        return sum((turn.usage for turn in self.turns), Usage())

    def to_record(self, images: Sequence[Image] = ()) -> dict[str, Any]:
        """The fields of a `toolshed.records.Record` that describe an episode.

        Args:
            images: The episode's images, so that positions in the record equal `image_index`. They stay
                PIL images here; the run folder stores them as blobs.
        """
        known = list(images)
        taken: set[int] = set()

        def position(image: Image) -> int:
            free = (index for index in range(len(known)) if index not in taken)
            found = next((index for index in free if same_picture(known[index], image)), len(known))
            if found == len(known):
                known.append(image)
            taken.add(found)
            return found

        # A record has stored messages in three lists, without the keys that their place there implies.
        opening = [store_message(message, position) for message in self.messages[: self.prompt_length]]
        turns: list[dict[str, Any]] = []
        calls: list[dict[str, Any]] = []
        for message in (*self.messages[self.prompt_length :], *self.unanswered):
            entry = store_message(message, position)
            entry |= {"started_at": message.started_at, "ended_at": message.ended_at}
            if entry.pop("role") == "tool":
                entry.pop("served", None)
                flat = entry.pop("call") | entry | asdict(message.info or CallInfo(attempts=0))
                if not flat.get("traceback"):
                    flat.pop("traceback", None)
                calls.append(flat | ({} if message.outcome == "fault" else {"turn": len(turns) - 1}))
            else:
                unused = ("images", "calls", *(() if message.reasoning else ("reasoning",)))
                kept = {key: value for key, value in entry.items() if key not in unused}
                turns.append(kept | {"model": self.model, "usage": asdict(message.usage)})
        totals = {"stop_reason": self.stop_reason, "usage": asdict(self.usage)}
        return {"images": known, "messages": opening, "turns": turns, "calls": calls, **totals}
