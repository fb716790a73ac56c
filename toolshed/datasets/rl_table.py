"""Questions as the Parquet file that RL trainers read, in verl's layout."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from toolshed._util.files import replacing
from toolshed.agent.messages import valid_text
from toolshed.errors import InputError, require
from toolshed.formats import marked_text
from toolshed.images import load_depth, load_image
from toolshed.prompts import SYSTEM_PROMPT

from .pictures import Picture
from .questions import IMAGE_MARK, Question

_ROWS_PER_GROUP = 64


def write_rl_table(questions: Iterable[Question], path: Path, system_prompt: str | None = None) -> int:
    """Write the questions with their images and measured depth inside, and return their number.

    `system_prompt` replaces each row's own. Every image is decoded, so that none fails during training.
    """
    arrow, parquet = require("pyarrow", "eval"), require("pyarrow.parquet", "eval")
    schema, count = _schema(arrow), 0
    rows = (_row(question, index, system_prompt) for index, question in enumerate(questions))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file, parquet.ParquetWriter(file, schema, compression="zstd") as writer:
            while group := list(itertools.islice(rows, _ROWS_PER_GROUP)):
                writer.write_table(arrow.Table.from_pylist(group, schema))
                count += len(group)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    return count


def _schema(arrow: Any) -> Any:
    text, data, number, whole = arrow.string(), arrow.binary(), arrow.float64(), arrow.int64()
    camera = arrow.struct(dict.fromkeys(("fx", "fy", "cx", "cy"), number) | {"width": whole, "height": whole})
    about = {"index": whole} | dict.fromkeys(("id", "question", "qa_type", "task"), text)
    return arrow.schema(
        {
            "data_source": text,
            "prompt": arrow.list_(arrow.struct({"role": text, "content": text})),
            "images": arrow.list_(arrow.struct({"bytes": data})),
            "depth": arrow.list_(arrow.struct({"bytes": data, "unit": text, "camera": camera})),
            "reward_model": arrow.struct({"style": text, "ground_truth": text}),
            "extra_info": arrow.struct(about),
        }
    )


def _row(question: Question, index: int, system_prompt: str | None) -> dict[str, Any]:
    system = system_prompt or question.system or SYSTEM_PROMPT
    pieces = question.text.split(IMAGE_MARK)
    if len(pieces) == 1:
        pieces = [*[""] * len(question.pictures), *pieces]
    prompt = {"system": marked_text([system]), "user": IMAGE_MARK.join(marked_text([p]) for p in pieces)}
    try:
        images = [{"bytes": _image_file(picture)} for picture in question.pictures]
        depth = [_depth(picture) for picture in question.pictures]
    except InputError as error:
        raise InputError(f"{question.id}: {error}") from None
    return {
        "data_source": question.benchmark,
        "prompt": [{"role": role, "content": valid_text(text)} for role, text in prompt.items()],
        "images": images,
        "depth": depth if any(depth) else [],
        "reward_model": {"style": "rule", "ground_truth": valid_text(question.truth)},
        "extra_info": {
            "index": index,
            "id": valid_text(question.id),
            "question": valid_text("".join(pieces).strip()),
            "qa_type": valid_text(question.type),
            "task": question.task,
        },
    }


def _image_file(picture: Picture) -> bytes:
    """The file as it is, unless a trainer that just opens it would see other pixels than evaluation does."""
    image = load_image(picture.source)
    data = picture.source.read_bytes() if isinstance(picture.source, Path) else picture.source
    with Image.open(io.BytesIO(data)) as stored:
        upright = stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
        if upright and stored.mode == "RGB" and not stored.has_transparency_data:
            return data
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def _depth(picture: Picture) -> dict[str, Any] | None:
    if picture.depth is None or picture.camera is None:
        return None
    file = io.BytesIO()
    np.save(file, load_depth(picture.depth, picture.depth_unit))
    return {"bytes": file.getvalue(), "unit": "m", "camera": asdict(picture.camera)}
