"""Coloured squares on a grid, each cell at its own distance from the camera.

The distances are drawn apart from the colours and travel as a depth map, which only tools can read. So
the pixels say nothing about the answer, and no policy without tools can expect more than one in six.
"""

from __future__ import annotations

import io
import random
import string
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from toolshed.errors import ConfigError, require, unknown
from toolshed.geometry import Camera

COLOURS = ("red", "green", "blue", "yellow", "purple", "orange")
METRES = (1, 2, 3, 4, 5, 6)
GRID = 5
SIZE = 40  # pixels a side

_CELL = SIZE // GRID
_OPTIONS = " ".join(f"({letter}) {m} m" for letter, m in zip(string.ascii_uppercase, METRES, strict=False))
_KINDS = ("pointing", "distance")


@dataclass(frozen=True)
class Scene:
    cells: dict[str, tuple[int, int]]  # each colour's column and row
    metres: list[list[int]]  # by row and column
    asked: str

    @classmethod
    def draw(cls, rng: random.Random) -> Scene:
        places = rng.sample([(column, row) for column in range(GRID) for row in range(GRID)], len(COLOURS))
        metres = [rng.choices(METRES, k=GRID) for _ in range(GRID)]
        return cls(dict(zip(COLOURS, places, strict=True)), metres, rng.choice(COLOURS))

    def image(self) -> Image.Image:
        image = Image.new("RGB", (GRID, GRID), "white")
        for colour, (column, row) in self.cells.items():
            image.paste(colour, (column, row, column + 1, row + 1))
        return image.resize((SIZE, SIZE), Image.Resampling.NEAREST)

    def depth(self) -> Image.Image:
        return Image.fromarray(np.array(self.metres, np.uint16).repeat(_CELL, 0).repeat(_CELL, 1))

    def question(self, kind: str) -> tuple[str, str, str]:
        """The text, its scorer and the truth."""
        column, row = self.cells[self.asked]
        if kind == "pointing":
            corners = [((column + dx) / GRID, (row + dy) / GRID) for dx in (0, 1) for dy in (0, 1)]
            return f"Point to the {self.asked} square.", "point_in_hull", str(corners)
        letter = string.ascii_uppercase[METRES.index(self.metres[row][column])]
        return f"How far away is the {self.asked} square? {_OPTIONS}", "choice", letter


def write_questions(*, out: Path, kind: str, split: str, count: int, seed: int = 0) -> Path:
    """Write `count` questions, each about its own scene, into the folder `out`, in verl's layout.

    Args:
        kind: `pointing`, which takes one tool, or `distance`, which takes three.
        split: Any name. Each split and seed draws its own scenes.
    """
    if kind not in _KINDS:
        raise ConfigError(unknown("kind of question", kind, _KINDS))
    if type(count) is not int or count < 1:
        raise ConfigError(f"count must be a whole number from 1, not {count!r}.")
    arrow, parquet = require("pyarrow", "eval"), require("pyarrow.parquet", "eval")
    out.mkdir(parents=True, exist_ok=True)
    path = out / f"{split}.parquet"
    parquet.write_table(arrow.Table.from_pylist(list(_rows(kind, f"{split} {seed}", count))), path)
    return path


def _rows(kind: str, seed: str, count: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(seed)
    camera = asdict(Camera.centred(SIZE, SIZE, SIZE))
    for index in range(count):
        scene = Scene.draw(rng)
        text, task, truth = scene.question(kind)
        yield {
            "data_source": f"toolshed/tiny-{kind}",
            "prompt": [{"role": "user", "content": f"<image>{text}"}],
            "images": [{"bytes": png(scene.image())}],
            "depth": [{"bytes": png(scene.depth()), "unit": 1.0, "camera": camera}],
            "reward_model": {"style": "rule", "ground_truth": truth},
            "extra_info": {"index": index, "qa_type": kind, "task": task},
        }


def png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
