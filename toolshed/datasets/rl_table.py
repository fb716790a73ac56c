"""Questions as the Parquet file that RL trainers read, in verl's layout."""

from __future__ import annotations

import io
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from toolshed._util.files import plain, replacing, to_json
from toolshed.agent.messages import valid_text
from toolshed.errors import InputError, require
from toolshed.formats import marked_text
from toolshed.images import load_depth, load_image
from toolshed.prompts import SYSTEM_PROMPT
from toolshed.scoring import TASKS
from toolshed.scoring.settings import JUDGE

from .cells import IMAGE_MARK, VIDEO_MARK
from .pictures import Picture
from .questions import Question
from .sharegpt import image_file
from .tables import column_name
from .views.videos import VideoFrame, split_at_videos, video_cells

_ROWS_PER_GROUP = 64


def write_rl_table(questions: Iterable[Question], path: Path, system_prompt: str | None = None) -> int:
    """Write the questions with their images and measured depth inside, and return their number.

    `system_prompt` replaces each row's own. Every image is decoded, so that none fails during training.
    A video stays a file, which the table names by its absolute path.
    """
    arrow, parquet = require("pyarrow", "eval"), require("pyarrow.parquet", "eval")
    questions = list(questions) if isinstance(questions, Iterator) else questions  # they are read twice
    extras, benchmarks, has_videos = [], set(), False
    for index, question in enumerate(questions):
        extras.append(_extra_info(question, index))
        benchmarks.add(question.benchmark)
        has_videos |= any(isinstance(picture, VideoFrame) for picture in question.pictures)
    if any(not isinstance(extra["options"], str) for extra in extras):
        # The table has `options` of its own. Scorers then read the options from the question.
        extras = [
            extra | {"options": one.extra.get("options")}
            for extra, one in zip(extras, questions, strict=True)
        ]
    schema = _schema(arrow, extras)
    if has_videos:
        video = arrow.struct({"video": arrow.string(), "nframes": arrow.int64()})
        schema = schema.append(arrow.field("videos", arrow.list_(video)))
    rows = (
        _row(question, extra, system_prompt, len(benchmarks) > 1, path.with_suffix(".videos"))
        for question, extra in zip(questions, extras, strict=True)
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file, parquet.ParquetWriter(file, schema, compression="zstd") as writer:
            while group := list(itertools.islice(rows, _ROWS_PER_GROUP)):
                writer.write_table(arrow.Table.from_pylist(group, schema))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    return len(extras)


def _extra_info(question: Question, index: int) -> dict[str, Any]:
    """The row's own `extra_info`, with all that a trainer needs to score as evaluation does."""
    is_own = question.task not in (*TASKS, JUDGE)
    defaults = {
        "index": index,
        "id": question.id,
        "question": "".join(split_at_videos(question.text, question.pictures))
        .replace(IMAGE_MARK, "")
        .strip(),
        "options": json.dumps(dict(question.options), ensure_ascii=False) if question.options else "",
    }
    word = str(question.extra.get("task") or "")  # a user's scorer may read it
    keeps_word = is_own and ":" in question.task and word and column_name(word) not in (*TASKS, JUDGE)
    scoring = {"qa_type": question.type, "task": word if keeps_word else question.task, "own_scorer": is_own}
    return {key: _storable(value) for key, value in (defaults | dict(question.extra) | scoring).items()}


def _storable(value: Any) -> Any:
    if isinstance(value, dict):  # Parquet has no struct without fields
        return {valid_text(str(key)): _storable(item) for key, item in value.items()} or None
    if isinstance(value, list):
        return [_storable(item) for item in value]
    return valid_text(value) if isinstance(value, str) else value


def _schema(arrow: Any, extras: list[dict[str, Any]]) -> Any:
    text, data, number, whole = arrow.string(), arrow.binary(), arrow.float64(), arrow.int64()
    camera = arrow.struct(dict.fromkeys(("fx", "fy", "cx", "cy"), number) | {"width": whole, "height": whole})
    about = {"index": whole}
    for key in dict.fromkeys(key for extra in extras for key in extra):
        try:
            about[key] = arrow.array([extra.get(key) for extra in extras]).type
        except (arrow.ArrowException, OverflowError, TypeError) as error:
            raise InputError(
                f"extra_info.{key} does not fit one Parquet column ({str(error)[:200]}). Give it the same "
                "kind of value in every row, such as text."
            ) from None
    return arrow.schema(
        {
            "id": text,
            "data_source": text,
            "prompt": arrow.list_(arrow.struct({"role": text, "content": text})),
            "images": arrow.list_(arrow.struct({"bytes": data})),
            "depth": arrow.list_(arrow.struct({"bytes": data, "unit": text, "camera": camera})),
            "reward_model": arrow.struct({"style": text, "ground_truth": text}),
            "extra_info": arrow.struct(about),
            "label_json": text,
        }
    )


def _row(
    question: Question, extra: dict[str, Any], system_prompt: str | None, is_mixed: bool, video_folder: Path
) -> dict[str, Any]:
    system = system_prompt or question.system or SYSTEM_PROMPT
    stills = [picture for picture in question.pictures if not isinstance(picture, VideoFrame)]
    text = question.text if IMAGE_MARK in question.text else IMAGE_MARK * len(stills) + question.text
    user = VIDEO_MARK.join(
        IMAGE_MARK.join(marked_text([words]) for words in piece.split(IMAGE_MARK))
        for piece in split_at_videos(text, question.pictures)
    )
    prompt = {"system": marked_text([system]), "user": user}
    try:
        images = [{"bytes": image_file(load_image(one.source), one.source)} for one in stills]
        depth = [_depth(picture) for picture in stills]
        videos = {"videos": cells} if (cells := video_cells(question.pictures, video_folder)) else {}
    except InputError as error:
        raise InputError(f"{question.id}: {error}") from None
    source, truth = valid_text(question.data_source or question.benchmark), valid_text(question.truth)
    return {
        "id": valid_text(question.id if is_mixed else question.id.removeprefix(f"{question.benchmark}/")),
        "data_source": source,
        "prompt": [{"role": role, "content": valid_text(text)} for role, text in prompt.items()],
        "images": images,
        "depth": depth if any(depth) else [],
        "reward_model": {"style": "rule", "ground_truth": truth},
        "extra_info": extra,
        # OpenRLHF hands its agent one column besides the prompt and the images.
        "label_json": to_json(
            plain(extra | {"ground_truth": truth, "data_source": source} | videos)
        ).decode(),
        **videos,
    }


def _depth(picture: Picture) -> dict[str, Any] | None:
    if picture.depth is None or picture.camera is None:
        return None
    file = io.BytesIO()
    np.save(file, load_depth(picture.depth, picture.depth_unit))
    return {"bytes": file.getvalue(), "unit": "m", "camera": asdict(picture.camera)}
