"""A seeded benchmark from the simulator's scenes, with exact truth, in the paper's Parquet layout."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from toolshed._util.files import replacing
from toolshed._util.home import home
from toolshed.errors import InputError, require
from toolshed.geometry import Array
from toolshed.prompts import SYSTEM_PROMPT
from toolshed.sim import make_scene, make_walk

from .scene_questions import ask_about
from .views.questions import ask_about_views

VERSION = 1  # part of the cached file's name: raise it when the questions or the scenes change
_SCENES_PER_SEED = 100_000
_FIRST_SCENE = 1_000_000  # clear of the scenes that tests and demos use
_DEPTH_UNIT_M = 0.0001


def cached_benchmark(scenes: int, seed: int = 0, views: int | None = None) -> Path:
    """The benchmark's file under TOOLSHED_HOME, written on first use."""
    name = f"v{VERSION}-seed{seed}-scenes{scenes}{f'-views{views}' if views else ''}"
    path = home() / "benchmarks" / name / "generated.parquet"
    if not path.exists():
        write_benchmark(path, scenes, seed, views)
    return path


def write_benchmark(path: Path, scenes: int, seed: int = 0, views: int | None = None) -> int:
    """Write the questions about `scenes` scenes, and return their number. Two seeds share no scene.

    With `views`, each scene has that many images, and its questions need several of them.
    """
    if views is not None and not 4 <= views <= 16:
        raise InputError(f"Give 4 to 16 views, not {views}.")
    if not 0 < scenes <= _SCENES_PER_SEED or seed < 0:
        raise InputError(f"Give 1 to {_SCENES_PER_SEED:,} scenes and a seed from 0, not {scenes} and {seed}.")
    arrow, parquet = require("pyarrow", "eval"), require("pyarrow.parquet", "eval")
    count = 0
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            writer = None
            for number in range(scenes):
                rows = list(_rows(_FIRST_SCENE + seed * _SCENES_PER_SEED + number, count, views))
                if rows:
                    table = arrow.Table.from_pylist(rows)
                    # A dictionary page holds a scene's image once, however many questions it has.
                    writer = writer or parquet.ParquetWriter(
                        file, table.schema, compression="zstd", dictionary_pagesize_limit=2**24
                    )
                    writer.write_table(table)
                    count += len(rows)
            if writer is None:
                raise InputError("No scene shows an object clearly. Ask for more scenes.")
            writer.close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    return count


def _rows(scene_seed: int, first_index: int, views: int | None) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(scene_seed)
    if views is None:
        scene = make_scene(scene_seed)
        photos, depths, camera = [scene.image], [scene.depth], scene.camera
        questions, marks = ask_about(scene, rng), "<image>"
    else:
        walk = make_walk(scene_seed, views)
        photos, depths, camera = walk.images, [image.info["depth"] for image in walk.images], walk.camera
        questions, marks = ask_about_views(walk, rng), "".join(f"Image {n}: <image>\n" for n in range(views))
    images = [{"image": "data:image/png;base64," + base64.b64encode(_png(one)).decode()} for one in photos]
    depth = [{"bytes": _depth_png(one), "unit": _DEPTH_UNIT_M, "camera": asdict(camera)} for one in depths]
    for index, asked in enumerate(questions, first_index):
        yield {
            "data_source": f"toolshed/generated-{asked.type}",
            "prompt": [
                {"role": "system", "content": SYSTEM_PROMPT},
                {"role": "user", "content": marks + asked.text},
            ],
            "images": images,
            "depth": depth,
            "reward_model": {"style": "rule", "ground_truth": asked.truth},
            "extra_info": {
                "index": index,
                "question": asked.text,
                "qa_type": asked.type,
                "task": asked.task,
                "scene": scene_seed,
            },
        }


def _depth_png(metres: Array) -> bytes:
    steps = np.rint(np.nan_to_num(metres, posinf=0) / _DEPTH_UNIT_M)
    return _png(Image.fromarray(np.where(steps < 65535, steps, 0).astype(np.uint16)))


def _png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
