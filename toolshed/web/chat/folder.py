"""A saved conversation: `chat.json` and `blobs/` in a folder of its own.

Every later release must open these. So the file's keys are spelled out here, not taken from the classes, and
a change that an earlier release would misread raises `FORMAT_VERSION`.
"""

from __future__ import annotations

import io
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL.Image import Image

from toolshed._util.files import inside, read_json, replacing, to_json
from toolshed.agent.messages import Message
from toolshed.agent.prompt import PromptSpec
from toolshed.agent.stored import load_message, store_message
from toolshed.datasets.sharegpt import sft_example, write_sharegpt
from toolshed.errors import InputError
from toolshed.images import load_image, to_rgb
from toolshed.records import Blobs
from toolshed.runtime.episode.variables import loaded
from toolshed.sdk.spec import Schema
from toolshed.values.saved import Loader, Saver

FORMAT_VERSION = 1


@dataclass
class Conversation:
    """What is saved.

    Attributes:
        messages: All that happened, with the calls that faulted, which a model never sees.
        tools: The schemas of every function that a model was offered in it.
        prompt: The spec of the last answer. The first release did not save it.
        images: By `image_index`.
        variables: Each name's values, oldest first. They may be handles.
        unsaved: The variables that an earlier save had to leave out.
    """

    title: str = ""
    model: str = ""
    system: str = ""
    tools: Sequence[Schema] = ()
    messages: list[Message] = field(default_factory=list)
    images: Sequence[Image] = ()
    variables: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    unsaved: Sequence[str] = ()
    prompt: PromptSpec | None = None


class ChatFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        # By identity, so that a cloud is fetched and hashed once.
        self._saved: dict[int, tuple[Any, Any]] = {}

    def changed_at(self) -> float | None:
        try:
            return (self.path / "chat.json").stat().st_mtime
        except OSError:
            return None

    def document(self) -> dict[str, Any]:
        document = read_json(inside(self.path, "chat.json"))
        if (version := document.get("format_version")) != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format_version {version!r}, and this Toolshed reads {FORMAT_VERSION}. "
                "Upgrade Toolshed to open it."
            )
        return document

    def read(self) -> Conversation:
        document, load = self.document(), Loader(self.path, load_image).value
        try:
            return Conversation(
                title=str(document["title"]),
                model=str(document["model"]),
                system=str(document["system"]),
                tools=document["tools"],
                messages=[load_message(entry, load) for entry in document["messages"]],
                images=[load(image) for image in document["images"]],
                variables={name: list(map(load, values)) for name, values in document["variables"].items()},
                unsaved=list(map(str, document["unsaved"])),
                prompt=_read_prompt(document["prompt"]) if "prompt" in document else None,
            )
        except (
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            OSError,
            EOFError,
            RecursionError,
        ) as error:
            cause = str(error).rstrip(".") if isinstance(error, InputError) else repr(error)
            raise InputError(
                f"{self.path} is damaged: {cause}. Restore it from a copy, or delete it."
            ) from None

    def write(self, conversation: Conversation) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        blobs, earlier = Blobs(self.path), self._saved
        values = Saver(self.path, lambda image: blobs.put(to_rgb(image))["blob"])
        now: dict[int, tuple[Any, Any]] = {}

        def save(value: Any) -> Any:
            now[id(value)] = (
                now.get(id(value)) or earlier.get(id(value)) or (value, values.tree(loaded(value)))
            )
            return now[id(value)][1]

        variables, unsaved = {}, set(conversation.unsaved) - set(conversation.variables)
        for name, history in conversation.variables.items():
            try:
                variables[name] = list(map(save, history))
            except OSError:
                raise
            except Exception:  # it has no saved form, was lost with its node, or needs a tool's library
                unsaved.add(name)
        document = {
            "format_version": FORMAT_VERSION,
            **{key: getattr(conversation, key) for key in ("title", "model", "system", "tools")},
            "messages": [store_message(message, save) for message in conversation.messages],
            "images": list(map(save, conversation.images)),
            "variables": variables,
            "unsaved": sorted(unsaved),
        }
        if conversation.prompt is not None:
            document["prompt"] = conversation.prompt.model_dump(mode="json")
        with replacing(self.path / "chat.json") as file:
            file.write(to_json(document, indent=1))
        self._saved = now


def conversation_zip(name: str, conversation: Conversation) -> bytes:
    """A folder to unpack among another machine's conversations. It is written afresh, saved or not."""
    with tempfile.TemporaryDirectory() as scratch:
        ChatFolder(Path(scratch)).write(conversation)
        return _zipped(Path(scratch), name)


def sharegpt_zip(
    name: str, messages: Sequence[Message], tools: Sequence[Schema], prompt: PromptSpec
) -> bytes:
    """The conversation up to the model's last turn, as an SFT set of one example."""
    example = sft_example(messages, tools, prompt) | {"task_id": name}
    with tempfile.TemporaryDirectory() as scratch:
        write_sharegpt([example], Path(scratch) / "set")
        return _zipped(Path(scratch) / "set", f"{name}-sharegpt")


def _read_prompt(saved: Mapping[str, Any]) -> PromptSpec:
    """A later release may have saved more fields, which must not keep a conversation from opening."""
    known = {key: value for key, value in saved.items() if key in PromptSpec.model_fields}
    limits = {key: value for key, value in saved["limits"].items() if key in vars(PromptSpec().limits)}
    return PromptSpec().changed(**known | {"limits": limits})


def _zipped(folder: Path, name: str) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in sorted(filter(Path.is_file, folder.rglob("[!.]*"))):
            member = str(path.relative_to(folder))
            archive.write(inside(folder, member), f"{name}/{member}")
    return file.getvalue()
