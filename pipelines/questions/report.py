"""What was asked and what was not, and a page of sample questions with their evidence drawn."""

from __future__ import annotations

import base64
import io
import itertools
import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from toolshed.records import Blobs, ImageRef
from toolshed.records.annotations import ASSUMED_UP, CAVEATS
from toolshed.records.report import Card, Mark, Stat, Table, write_page

from .asking import Asked
from .image import AnnotatedImage

SAMPLES_PER_TYPE = 6
_COLOURS = ("#e11dc8", "#0ea5e9", "#f59e0b")
_ANSWER_COLOUR = "#22c55e"
_MEANINGS = {name: caveat.meaning for name, caveat in CAVEATS.items()} | {"assumed_up": ASSUMED_UP}


class _Sample(NamedTuple):
    """All that a card needs. It holds no pixels, except a mask as its truth."""

    id: str
    type: str
    text: str
    truth: str
    task: str
    evidence: str
    caveats: list[str]
    picture: ImageRef
    marks: list[Mark]


@dataclass
class Findings:
    """Counts, and an even random sample of each type's questions."""

    types: Sequence[str]
    questions: Counter[str] = field(default_factory=Counter)  # by type
    answers: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    caveats: Counter[str] = field(default_factory=Counter)
    set_aside: Counter[str] = field(default_factory=Counter)  # objects, by the reason
    dropped: Counter[str] = field(default_factory=Counter)  # candidates, by the reason
    passed_over: Counter[str] = field(default_factory=Counter)  # images, by the reason
    _samples: dict[str, list[_Sample]] = field(default_factory=lambda: defaultdict(list))
    _rng: random.Random = field(default_factory=lambda: random.Random(0))

    def add(self, image: AnnotatedImage, questions: Sequence[Asked]) -> None:
        self.set_aside.update(image.set_aside.values())
        for asked in questions:
            candidate, kept = asked.candidate, self._samples[asked.type]
            self.questions[asked.type] += 1
            self.caveats.update(asked.caveats)
            if candidate.task in ("choice", "yes_no", "count"):
                self.answers[asked.type][asked.truth] += 1
            is_full = len(kept) == SAMPLES_PER_TYPE
            place = self._rng.randrange(self.questions[asked.type]) if is_full else len(kept)
            if place < SAMPLES_PER_TYPE:
                words = asked.id, asked.type, asked.text, asked.truth, candidate.task, candidate.evidence
                kept[place : place + 1] = [_Sample(*words, asked.caveats, image.picture, [*_marks(asked)])]

    def tables(self) -> list[Table]:
        by_type = [
            [
                kind,
                self.questions[kind],
                ", ".join(f"{a}: {n:,}" for a, n in sorted(self.answers[kind].items())),
            ]
            for kind in self.types
        ]
        caveats = [(f"{name}: {_MEANINGS[name]}", count) for name, count in self.caveats.most_common()]
        tables = [
            Table("Questions", ("Type", "Count", "Answers"), by_type),
            Table("Answers that are estimates", ("Caveat", "Questions"), caveats),
            Table("Objects not measured", ("The object", "Count"), self.set_aside.most_common()),
            Table("Questions dropped", ("Why", "Count"), self.dropped.most_common()),
            Table("Images", ("The image", "Count"), self.passed_over.most_common()),
        ]
        return [table for table in tables if table.rows]

    def write_report(self, path: Path, blobs: Blobs, about: str, stats: Sequence[Stat]) -> None:
        notes = ["The answers are model-labelled.", f"Each type shows up to {SAMPLES_PER_TYPE} at random."]
        in_turns = itertools.zip_longest(*(self._samples[kind] for kind in self.types))
        with tempfile.TemporaryDirectory() as folder:
            scratch = Blobs(Path(folder))
            cards = (_card(sample, blobs, scratch) for turn in in_turns for sample in turn if sample)
            write_page(
                path, scratch, "Questions", about, cards, stats=stats, tables=self.tables(), notes=notes
            )


def _card(sample: _Sample, blobs: Blobs, scratch: Blobs) -> Card:
    answer, marks = sample.truth, sample.marks
    if sample.task == "point_in_mask":
        mask = scratch.put(Image.open(io.BytesIO(base64.b64decode(sample.truth.rpartition(",")[2]))))
        answer, marks = "the green mask", [Mark("mask", (), _ANSWER_COLOUR, "answer", mask), *marks]
    fields = {"Question": sample.text, "Answer": answer, "Evidence": sample.evidence}
    fields["Caveats"] = "; ".join(_MEANINGS[name] for name in sample.caveats)
    return Card(
        sample.id,
        " ".join(sample.text.split())[:200],
        answer[:20],
        "warn" if sample.caveats else "good",
        scratch.put_preview(blobs.open(sample.picture)),
        marks,
        {"Type": sample.type, "Caveat": sample.caveats or ["none"]},
        {name: value for name, value in fields.items() if value},
    )


def _marks(asked: Asked) -> Iterator[Mark]:
    """Each object's 3D box if the answer rests on it, and its box in the picture otherwise."""
    centres = []
    for one, colour in zip(asked.candidate.objects, itertools.cycle(_COLOURS), strict=False):
        colour = _COLOURS[0] if asked.candidate.task == "count" else colour
        if asked.candidate.basis != "picture" and (box := one.found["box_3d"]):
            corners = box["corners_2d"]
            yield from (Mark("line", [corners[a], corners[b]], colour, one.name) for a, b in box["edges"])
            centres.append([sum(along) / len(corners) for along in zip(*corners, strict=True)])
        elif one.found["box"]:
            x0, y0, x1, y1 = one.found["box"]
            yield Mark("polygon", [(x0, y0), (x1, y0), (x1, y1), (x0, y1)], colour, one.name)
    if asked.type == "distance":
        yield Mark("line", centres, _ANSWER_COLOUR, "answer")
