"""A conversation that lasts over several questions, with its images and variables."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from toolshed._compat.values import HistoryEntry
from toolshed.agent.messages import Message
from toolshed.agent.pictures import same_picture
from toolshed.agent.trajectory import Trajectory
from toolshed.errors import InputError
from toolshed.images import load_image
from toolshed.runtime.episode.episode import Episode

ImageLike = Image.Image | np.ndarray[Any, Any] | str | os.PathLike[str] | bytes


class ConversationSession:
    """Made by `ToolAgent.create_session`. Images may be PIL images, arrays, paths or a file's bytes.

    `initial_images` take the first values of `image_index`. The model sees them with the first user
    message, and passing one of them there again does not add it twice.
    """

    def __init__(
        self,
        session_id: str,
        initial_images: Iterable[ImageLike] | ImageLike | None = None,
        open_episode: Callable[[], Episode] = lambda: Episode(None),
    ) -> None:
        self.session_id = session_id
        self.messages: list[Message] = []
        self._faults: list[dict[str, Any]] = []
        self._open_episode = open_episode
        self._unseen = _as_images(initial_images)
        self.episode = open_episode()
        for image in self._unseen:
            self.episode.add_image(image)

    @property
    def images(self) -> list[Image.Image]:
        """Every image, by `image_index`."""
        return self.episode.images

    def add_system_message(self, text: str) -> None:
        self.messages.append(Message("system", text))

    def add_user_message(self, text: str, images: Iterable[ImageLike] | ImageLike | None = None) -> None:
        given = _as_images(images)
        shown, unmatched = list(self._unseen), list(self._unseen)
        for image in given:
            match = next((index for index, other in enumerate(unmatched) if same_picture(image, other)), None)
            if match is None:
                self.episode.add_image(image)
                shown.append(image)
            else:
                del unmatched[match]
        self._unseen = []
        self.messages.append(Message("user", text, shown))

    def get_history(self) -> dict[str, Any]:
        """`session_id`, `num_images`, and `messages` as JSON in the layout of Chat Completions.

        If a fault or a stop has cut calls short, which the model never sees, they are in `faults`: each
        with its `name`, `arguments`, `error`, and `position`, the number of messages before it.
        """
        messages = [HistoryEntry(_entry(message), message) for message in self.messages]
        history = {"session_id": self.session_id, "messages": messages, "num_images": self.episode.num_images}
        return history | ({"faults": copy.deepcopy(self._faults)} if self._faults else {})

    def add_trajectory(self, trajectory: Trajectory) -> None:
        """Add a response's messages, ahead of any that were added while it was being made."""
        start = trajectory.prompt_length
        self.messages[start:start] = trajectory.messages[start:]
        self._faults += [
            {"name": reply.call.name, "arguments": reply.call.arguments, "error": reply.text}
            | {"position": len(trajectory.messages)}
            for reply in trajectory.unanswered
            if reply.call
        ]

    def store_variables(self, variables: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> None:
        """Store a dict of values, or the `[{"name", "value"}]` list of `ToolResult.to_dict`."""
        pairs = (
            variables.items()
            if isinstance(variables, Mapping)
            else [(v["name"], v["value"]) for v in variables]
        )
        for name, value in pairs:
            self.episode.store(name, value)

    def get_variables(self) -> dict[str, Any]:
        """Every variable, loaded. `session.episode.variables[name]` loads just one."""
        return dict(self.episode.variables)

    def get_tool_generated_images(self) -> list[Image.Image]:
        return [image for message in self.messages if message.role == "tool" for image in message.images]

    def clear(self) -> None:
        """Forget the messages, and free the images and variables."""
        self.episode.close()
        self._faults = []
        self.messages, self._unseen, self.episode = [], [], self._open_episode()


def _as_images(images: Iterable[ImageLike] | ImageLike | None) -> list[Image.Image]:
    if images is None:
        return []
    if isinstance(images, np.ndarray | str | bytes) or not isinstance(images, Iterable):
        return [_as_image(images)]
    return [_as_image(image) for image in images]


def _as_image(image: object) -> Image.Image:
    if isinstance(image, Image.Image):
        image.load()  # its file may be closed by the time it is needed
        return image
    if isinstance(image, str | bytes | os.PathLike):
        return load_image(image)
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] in ((), (3,), (4,)):
        return Image.fromarray(image)
    raise InputError(f"Give a PIL image, an H×W×3 uint8 array, a path or bytes, not {type(image).__name__}.")


def _entry(message: Message) -> dict[str, Any]:
    entry: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.images:
        entry["num_images"] = len(message.images)
    if message.tool_calls:
        entry["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments_text},
            }
            for call in message.tool_calls
        ]
    if message.call is not None:
        entry |= {"tool_call_id": message.call.id, "name": message.call.name, "outcome": message.outcome}
    return entry
