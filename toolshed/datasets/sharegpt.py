"""SFT data in the layout of the paper's: `data/train.json`, with `images/` beside `data/`."""

from __future__ import annotations

import contextlib
import dataclasses
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, UnidentifiedImageError

from toolshed._util.files import replacing, to_json, write_json
from toolshed.agent import Message, PromptSpec, cells, hermes
from toolshed.agent.messages import Native
from toolshed.agent.pictures import fit
from toolshed.errors import InputError
from toolshed.formats import marked_text
from toolshed.sdk.spec import Schema
from toolshed.values.trusted import hash_bytes

from .cells import IMAGE_MARK
from .pictures import find_picture
from .tables import Row, read_table

#: `system`, `conversations` of role and content, `images` as paths or bytes, and whatever else describes it.
Example = dict[str, Any]

TRAIN_FILE = "data/train.json"
#: The set's name in LLaMA-Factory's `dataset_info.json`.
NAME = "toolshed_sft"
_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant", "system": "system"}
_PROBLEMS_SHOWN = 20


def sft_example(
    messages: Sequence[Message],
    schemas: Sequence[Schema],
    prompt: PromptSpec,
    file_of: Callable[[Image.Image], Path | None] = lambda image: None,
) -> Example:
    """A conversation up to the model's last turn, as the model saw it, for `write_sharegpt`.

    The system text ends with the `<tools>` block. Turns keep the model's own spacing, and images are scaled
    down or hidden as they were for it. Calls that went through an API's own fields get the Hermes layout.

    Args:
        messages: With the system message, and without calls that faulted.
        schemas: The functions that the model was offered.
        prompt: The spec that it ran under.
        file_of: An image's file, if it has one. That is copied where possible, which keeps a JPEG small.
    """
    turns = [position for position, message in enumerate(messages) if message.role == "assistant"]
    if not turns:
        raise InputError("The model has not replied yet, so there is no example to export.")
    shown = [_as_shown(message, schemas, prompt) for message in messages[: turns[-1] + 1]]
    example: Example = {"system": "", "conversations": [], "images": []}
    for role, parts in prompt.render(shown, schemas):
        if role == "system":
            example["system"] = marked_text(parts)
        else:
            example["conversations"].append({"role": role, "content": marked_text(parts)})
        example["images"] += [image_file(part, file_of(part)) for part in parts if not isinstance(part, str)]
    return example


def image_file(image: Image.Image, source: Path | bytes | None) -> bytes:
    """The image's source as it is, unless a trainer that just opens that would see other pixels."""
    data = source.read_bytes() if isinstance(source, Path) else source or b""
    with contextlib.suppress(UnidentifiedImageError), Image.open(io.BytesIO(data)) as stored:  # such as HEIC
        upright = stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
        is_still = stored.format == "MPO" or not getattr(stored, "is_animated", False)
        if upright and is_still and stored.mode == "RGB" and not stored.has_transparency_data:
            return data
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def _as_shown(message: Message, schemas: Sequence[Schema], prompt: PromptSpec) -> Message:
    if message.role != "assistant":
        images = [] if prompt.hide_tool_images and message.role == "tool" else message.images
        return dataclasses.replace(message, images=[fit(i, prompt.limits.max_image_pixels) for i in images])
    is_cell = any(cells.is_cell(call.name, call.id) for call in message.tool_calls)
    text = message.text if is_cell else hermes.render_assistant(message)  # a cell stays in its turn's text
    if message.tool_calls and not is_cell and prompt.tool_calls != "native":
        # A stored turn has its calls apart from its text, and `raw` for how the model wrote them.
        written = hermes.cut_at_stop(message.raw, prompt.stop, schemas)
        parsed = hermes.parse(written, schemas)
        if (parsed.text, len(parsed.tool_calls)) == (message.text, len(message.tool_calls)):
            text = written
    if message.reasoning.strip() and "</think>" not in text:  # a server had taken it out of the text
        text = f"<think>{message.reasoning}</think>\n{text}"
    return dataclasses.replace(message, native=Native("hermes", text))


def read_sharegpt(path: Path) -> list[Example]:
    """The examples of a file, or of a folder that has `data/train.json`. Lists all that cannot be used."""
    file = next((p for p in (path / TRAIN_FILE, path / "train.json", path) if p.is_file()), None)
    if file is None:
        raise InputError(f"{path} is no ShareGPT file, and no folder with a {TRAIN_FILE}.")
    folder = file.absolute().parent
    examples, problems = [], []
    for place, row in read_table(file, lambda names: bool({"conversations", "messages"} & set(names))):
        try:
            examples.append(_example(row, [folder.parent, folder, folder.parent / "images"]))
        except InputError as error:
            problems.append(f"  {file}, {place}: {error}")
    if problems:
        head = f"{len(problems)} of {len(problems) + len(examples)} examples cannot be used:"
        raise InputError("\n".join([head, *problems[:_PROBLEMS_SHOWN]]))
    if not examples:
        raise InputError(f"{file} has no examples.")
    return examples


def write_sharegpt(examples: Iterable[Example], folder: Path) -> Path:
    """Write the set, and LLaMA-Factory's entry for it. Returns the examples' file."""
    path = folder / TRAIN_FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    (folder / "images").mkdir(exist_ok=True)
    with replacing(path) as file:
        file.write(b"[")
        for number, example in enumerate(examples):
            images = [_place(image, folder) for image in example["images"]]
            file.write(b"," * bool(number) + b"\n" + to_json(example | {"images": images}))
        file.write(b"\n]\n")
    entry = {
        "file_name": TRAIN_FILE,
        "formatting": "sharegpt",
        "columns": {"messages": "conversations", "system": "system", "images": "images"},
        "tags": {
            "role_tag": "role",
            "content_tag": "content",
            "user_tag": "user",
            "assistant_tag": "assistant",
        },
    }
    write_json(folder / "dataset_info.json", {NAME: entry})
    return path


def _example(row: Row, roots: list[Path]) -> Example:
    listed = row.get("conversations") or row.get("messages")
    if not isinstance(listed, list) or not all(isinstance(turn, dict) for turn in listed):
        raise InputError("`conversations` must be a list of {role, content}")
    turns = list(_turns(listed))
    system = turns.pop(0)["content"] if turns and turns[0]["role"] == "system" else row.get("system") or ""
    if not turns or [turn["role"] for turn in turns] != ["user", "assistant"] * (len(turns) // 2):
        raise InputError("the turns must alternate, from the user's to the assistant's")
    given = row.get("images") or row.get("image") or []
    images = [find_picture(cell, roots).source for cell in (given if isinstance(given, list) else [given])]
    if (marks := sum(turn["content"].count(IMAGE_MARK) for turn in turns)) != len(images):
        raise InputError(f"it has {marks} {IMAGE_MARK} marks and {len(images)} images")
    return {"system": str(system), "conversations": turns, "images": images}


def _turns(listed: list[dict[str, Any]]) -> Iterator[dict[str, str]]:
    for entry in listed:
        turn = {str(key).strip().lower(): value for key, value in entry.items()}
        role = str(turn.get("role", turn.get("from"))).strip().lower()
        content = turn.get("content", turn.get("value"))
        if role not in _ROLES:
            raise InputError(f"a turn is by {role[:20]!r}; write calls and replies as tags in the text")
        if not isinstance(content, str):
            raise InputError("a turn's content must be text")
        yield {"role": _ROLES[role], "content": content}


def _place(image: Path | bytes, folder: Path) -> str:
    """Copy an image under its content's name, so that each is there once."""
    data = image.read_bytes() if isinstance(image, Path) else image
    suffix = image.suffix.lower() if isinstance(image, Path) else ".jpg" if data[0] == 0xFF else ".png"
    name = f"images/{hash_bytes(data)}{suffix}"
    if not (folder / name).exists():
        with replacing(folder / name) as file:
            file.write(data)
    return name
