"""Conversations in the layouts that trainers read: verl's and ShareGPT's.

Each converter takes `toolshed.agent.Message`s, such as a session's or a trajectory's `messages`, or those of
`messages_from_record`, or the `messages` of `session.get_history()`. `save_image` gets each image in reading
order, and returns the path to write for it.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from PIL.Image import Image

from toolshed._compat.formats import convert_tool_name as convert_tool_name
from toolshed._compat.formats import (
    convert_tool_schemas_to_simple_format as convert_tool_schemas_to_simple_format,
)
from toolshed._compat.formats import (
    extract_all_image_paths_from_messages as extract_all_image_paths_from_messages,
)
from toolshed._compat.formats import extract_image_path_from_message as extract_image_path_from_message
from toolshed._compat.formats import saved_in_home
from toolshed._compat.modules import add_aliased_modules
from toolshed._compat.values import HistoryEntry
from toolshed.agent import hermes
from toolshed.agent.messages import IMAGE_MARK, Message, ToolCall
from toolshed.agent.stored import load_message
from toolshed.errors import ConfigError
from toolshed.records import Blobs, Record
from toolshed.sdk.names import dotted
from toolshed.sdk.spec import Schema

__all__ = [
    "build_training_example",
    "convert_messages_to_sharegpt",
    "convert_messages_to_sharegpt_simple",
    "convert_messages_to_verl",
    "messages_from_record",
]

SaveImage = Callable[[Image], str]
Json = dict[str, Any]
Messages = Sequence[Message | Json]

_MEDIA_MARK = re.compile(r"<(image|video|audio)>")


def convert_messages_to_verl(messages: Messages, save_image: SaveImage | None = None) -> list[Json]:
    """`role` and `content`, with `tool_calls` or `tool_call_id`. Content with images is a list of parts."""
    converted, save_image = [], save_image or _default_saver(messages)
    for message in map(_as_message, messages):
        entry: Json = {"role": message.role, "content": message.text}
        if message.images:
            entry["content"] = [
                {"type": "text", "text": part}
                if isinstance(part, str)
                else {"type": "image", "image_path": _saved(part, save_image)}
                for part in message.parts()
            ]
        if message.tool_calls:
            entry["tool_calls"] = [
                {"name": call.name, "args": call.arguments} for call in map(_dotted, message.tool_calls)
            ]
        if message.call is not None:
            entry["tool_call_id"] = message.call.id
        converted.append(entry)
    return converted


def convert_messages_to_sharegpt(messages: Messages, save_image: SaveImage | None = None) -> list[Json]:
    """A turn for each text, call (`function_call`) and reply (`observation`). An image is `<image>`."""
    converted = []
    for message in map(_as_message, messages):
        if (content := marked_text(message.parts(), save_image)) or not message.tool_calls:
            role = "observation" if message.role == "tool" else message.role
            converted.append({"role": role, "content": content})
        for call in map(_dotted, message.tool_calls):
            text = json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
            converted.append({"role": "function_call", "content": marked_text([text])})
    return converted


def convert_messages_to_sharegpt_simple(
    messages: Messages, save_image: SaveImage | None = None
) -> list[Json]:
    """User and assistant turns in alternation, as a model reads and writes them in a rollout.

    Calls and replies stand in their tags, and what leads up to a call or an `<answer>` in `<think>`.
    """
    said = [_tagged(message) for message in map(_as_message, messages) if message.role != "system"]
    return [
        {"role": role, "content": marked_text(parts, save_image)} for role, parts in hermes.render(said, ())
    ]


def build_training_example(
    messages: Messages,
    tools: Sequence[Schema] = (),
    save_image: SaveImage | None = None,
    *,
    task_id: str = "",
    dataset_index: int = 0,
    score: float | None = None,
) -> Json:
    """One SFT example: the simple ShareGPT turns, with `system`, `images` and `tools` (JSON text)."""
    images: list[str] = []
    save_image, said = save_image or _default_saver(messages), [*map(_as_message, messages)]

    def note(image: Image) -> str:
        images.append(_saved(image, save_image))
        return images[-1]

    return {
        "task_id": task_id,
        "dataset_index": dataset_index,
        "score": score,
        "conversations": convert_messages_to_sharegpt_simple(said, note),
        "system": marked_text(["\n\n".join(each.text for each in said if each.role == "system")]),
        "images": images,
        "tools": json.dumps(list(tools), ensure_ascii=False),
    }


def messages_from_record(record: Record, blobs: Blobs) -> list[Message]:
    """The conversation of a record of a run folder, with its images loaded from the run's `blobs`."""
    # The first release kept only the role, text and images of the messages that came before the episode.
    no_calls: Json = {"calls": [], "call": None, "outcome": "ok"}
    entries: list[Mapping[str, Any]] = [{**no_calls, **each} for each in record.get("messages", ())]
    for number, turn in enumerate(record.get("turns", ())):
        calls = [call for call in record["calls"] if call.get("turn") == number]
        entries.append({**turn, "role": "assistant", "calls": calls})
        entries += [{**call, "role": "tool", "call": call, "served": call} for call in calls]
    return [load_message(entry, lambda position: blobs.open(record["images"][position])) for entry in entries]


def marked_text(parts: Iterable[str | Image], save_image: SaveImage | None = None) -> str:
    """Text with `<image>` for each image. Trainers count such marks, so one in the text itself is broken."""
    pieces = []
    for part in parts:
        if not isinstance(part, str) and save_image is not None:
            save_image(part)
        pieces.append(_MEDIA_MARK.sub(r"< \1>", part) if isinstance(part, str) else IMAGE_MARK)
    return "".join(pieces)


def _as_message(entry: Message | Json) -> Message:
    """A message, or one of a session's history, also after that has been saved as JSON."""
    if isinstance(entry, Message):
        return entry
    if isinstance(entry, HistoryEntry) and entry["content"] == entry.message.text:
        return cast(Message, entry.message)
    images = entry.message.images if isinstance(entry, HistoryEntry) else []
    if entry.get("num_images", 0) != len(images) or not isinstance(entry.get("content") or "", str):
        raise ConfigError("A saved history has lost its images. Convert session.messages while they exist.")
    calls = [
        ToolCall(call["function"]["name"], json.loads(call["function"]["arguments"]), call.get("id", ""))
        for call in entry.get("tool_calls") or ()
    ]
    answered = ToolCall(entry.get("name", ""), id=entry["tool_call_id"]) if "tool_call_id" in entry else None
    return Message(entry["role"], entry.get("content") or "", images, tool_calls=calls, call=answered)


def _default_saver(messages: Messages) -> SaveImage | None:
    return saved_in_home if any(isinstance(entry, HistoryEntry) for entry in messages) else None


def _saved(image: Image, save_image: SaveImage | None) -> str:
    if save_image is None:
        raise ConfigError(
            "The conversation has images. Give save_image, which stores one and returns its path."
        )
    return save_image(image)


def _dotted(call: ToolCall) -> ToolCall:
    return dataclasses.replace(call, name=dotted(call.name))


def _tagged(message: Message) -> Message:
    if message.role != "assistant":
        return message
    text = message.text
    if "<think>" not in text:
        start = len(text) if message.tool_calls else max(0, text.rfind("<answer>"))
        thought = "\n".join(filter(None, [message.reasoning.strip(), text[:start].strip()]))
        text = "\n".join(filter(None, [thought and f"<think>{thought}</think>", text[start:]]))
    return Message("assistant", text, tool_calls=[_dotted(call) for call in message.tool_calls])


add_aliased_modules(__name__)
