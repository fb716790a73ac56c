"""From a row, in another harness's layout or under everyday column names, to a question."""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from toolshed.errors import InputError
from toolshed.scoring import TASKS, detect_task
from toolshed.values.trusted import hash_bytes

from . import truths
from .cells import (
    MAX_IMAGES,
    VIDEO_MARK,
    decoded,
    is_filled,
    is_video_part,
    listed,
    marks_as_words,
    marks_at,
    place_images,
    read_prompt,
    tidy,
)
from .columns import Columns, Layout
from .options import AnswerKey, Options, read_options, with_options
from .pictures import ImagesByIndex, Picture, find_picture
from .settings import DataSettings
from .sources import Source
from .tables import Row, read_table
from .views.videos import find_video, place_videos

MAX_QUESTION_CHARS = 100_000


@dataclass(frozen=True)
class Question:
    """One row of a benchmark. A policy is shown `system`, `text` and `pictures`, and nothing else."""

    id: str
    benchmark: str
    type: str  # `limit` samples evenly across these, and each gets a line in the results
    task: str  # the scorer
    text: str
    truth: str
    pictures: tuple[Picture, ...]
    system: str | None = None
    #: Letter to text, from the table's columns. Empty when the options stand only in the question's text.
    options: Mapping[str, str] = field(default_factory=dict, hash=False)
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)  # the row's `extra_info`
    data_source: str = ""
    task_word: str | None = None  # the row's `task`, if that names no scorer

    def fingerprint(self) -> str:
        """Equal for two rows only if they ask the same thing of the same images."""
        asked = json.dumps([self.task, self.text, self.truth, self.system])
        return hash_bytes(asked.encode(), *(picture.fingerprint().encode() for picture in self.pictures))[:16]


class RowReader:
    """Reads the rows of one benchmark. A row's InputError lacks only its place."""

    def __init__(self, source: Source, settings: DataSettings) -> None:
        self.source, self.columns, self._settings = source, Columns(settings.columns), settings
        self._answers = AnswerKey(settings.answer_as, self._answers_with_options)
        self._shared = ImagesByIndex(self._images_with_index)
        self._scorer_named = functools.lru_cache(256)(settings.scorer_named)

    def rows(self) -> Iterator[tuple[str, Row]]:
        """Each row's file and place, and its cells."""
        prepare = self.source.benchmark and self.source.benchmark.prepare
        for path in self.source.files:
            name = str(path)
            for place, row in read_table(path, self.columns.is_header):
                prepared = prepare(row, self.columns) if prepare else row
                if prepared is not row:
                    self.columns.added |= prepared.keys() - row.keys()
                yield f"{name}, {place}", prepared

    def id_of(self, row: Row, position: int) -> str:
        own = self.columns.cell(row, self.columns.layout(row), "id")
        return f"{self.source.name}/{f'{position:05d}' if own is None else str(own).strip()[:200]}"

    def type_of(self, row: Row) -> str:
        """The question's type, with as little of the row read as will tell it. No image is looked for."""
        layout = self.columns.layout(row)
        extra = self._extra(row, layout)
        word, kind = self._labels(row, layout, extra)
        if kind or (word and not self._scorer_named(word)):
            return (kind or word)[:200]
        source, cell = str(row.get("data_source") or ""), self.columns.choices(row, layout)
        has_options = cell is not None and bool(read_options(cell))
        if task := self._scorer_named(self._settings.task or word):
            if _is_category(self._scorer_named(word), has_options, self._answer(row, layout)):
                return word
        elif has_options:
            task = "choice"
        elif truths.is_mask(answer := self._answer(row, layout)):
            task = "point_in_mask"
        else:
            truth = truths.accepted_text(answer, is_plural=row.get("answers") is answer)
            text = "" if len(truth) == 1 and truth.isalpha() else self._prompt(row, layout)[1]
            task = detect_task(truth, source, {"question": text})
        return f"{source} {task}".strip()[:200]

    def read(self, row: Row, question_id: str) -> Question:
        columns, layout = self.columns, self.columns.layout(row)
        extra, (system, text, inline) = self._extra(row, layout), self._prompt(row, layout)
        choices = columns.choices(row, layout)
        if options := {} if choices is None else read_options(choices):
            text = with_options(text, options)

        word, kind = self._labels(row, layout, extra)
        answer = self._answer(row, layout)
        is_category = _is_category(self._scorer_named(word), bool(options), answer)
        scorer = self._scorer_named(self._settings.task or ("" if is_category else word))
        truth = self._truth(row, answer, options, choices, scorer)
        source = str(columns.cell(row, layout, "data_source") or "")
        about = {"task": "" if is_category else word, "qa_type": kind, "question": text}
        task = self._settings.choose(truth, source, extra | about)
        task_word = word if word and (is_category or not self._scorer_named(word)) else None
        if self.source.benchmark and (instruction := self.source.benchmark.instructions.get(task)):
            text = f"{text}\n{instruction}"

        stills = [part for part in inline if not is_video_part(part)]
        clips = self._video_cells(row, layout, bool(stills)) or list(filter(is_video_part, inline))
        pictures = self._pictures(row, layout, stills, is_needed=not clips)
        videos = [find_video(cell, self.source.image_roots, self._settings.video_frames) for cell in clips]
        text, shown = place_videos(place_images(text, list(pictures)), list(pictures.values()), videos)
        if len(text) > MAX_QUESTION_CHARS:
            raise InputError(f"the question is over the limit of {MAX_QUESTION_CHARS:,} characters")
        return Question(
            id=question_id,
            benchmark=self.source.name,
            type=(kind or task_word or f"{source} {task}".strip())[:200],
            task=task,
            text=text,
            truth=truth,
            pictures=shown,
            system=system or str(columns.cell(row, layout, "system") or "") or None,
            options={letter: marks_as_words(one) for letter, one in options.items()} or _saved_options(extra),
            extra=extra,
            data_source=source,
            task_word=None if self._settings.task else task_word,
        )

    def _prompt(self, row: Row, layout: Layout) -> tuple[str, str, list[Any]]:
        cell, positions = (
            self.columns.needed(row, layout, "question"),
            self.columns.cell(row, layout, "visual_indices"),
        )
        if isinstance(cell, str) and positions is not None:
            cell = marks_at(cell, decoded(positions))
        system, text, inline = read_prompt(cell)
        hint = self.columns.cell(row, layout, "hint")
        if hint is not None and (hint := tidy(str(hint))) not in ("", "nan"):
            is_included = " " in hint and hint in text  # a single word may be there by chance
            text = text if is_included else f"Hint: {hint}\n{text}"
        return system, text, inline

    def _answer(self, row: Row, layout: Layout) -> Any:
        return truths.answer_in(self.columns.needed(row, layout, "answer"))

    def _extra(self, row: Row, layout: Layout) -> dict[str, Any]:
        if (cell := self.columns.cell(row, layout, "extra_info")) is None:
            return {}
        if not isinstance(extra := decoded(cell), dict):
            return {"extra_info": extra}
        # Parquet gives each row every key that any row has.
        return {key: value for key, value in extra.items() if value is not None}

    def _labels(self, row: Row, layout: Layout, extra: Mapping[str, Any]) -> tuple[str, str]:
        """The row's task and type, as they are written."""
        word = self.columns.cell(row, layout, "task") or extra.get("task") or ""
        kind = self.columns.cell(row, layout, "type") or extra.get("qa_type") or ""
        return str(word).strip(), str(kind).strip()

    def _truth(self, row: Row, answer: Any, options: Options, choices: Any, scorer: str | None) -> str:
        is_own = scorer is not None and scorer not in TASKS
        if options:
            cells = decoded(choices)
            are_texts = not isinstance(cells, list) or all(isinstance(cell, str) for cell in cells)
            with contextlib.suppress(*[InputError] * is_own):  # a user's scorer may take any truth
                is_number = isinstance(answer, int | float) and are_texts
                return self._answers.letter(truths.accepted_text(answer, False), options, is_number)
        if (scorer in (None, "point_in_mask") or not isinstance(answer, str)) and truths.is_mask(answer):
            return truths.mask_text(answer, self.source.image_roots)
        if is_own:
            return truths.for_own_scorer(answer)
        return truths.accepted_text(answer, is_plural=row.get("answers") is answer)

    def _video_cells(self, row: Row, layout: Layout, has_inline_images: bool) -> list[Any]:
        """Beside images, a `video` column often only names the recording that they were taken from."""
        cell = next((row[name] for name in layout.names["video"] if is_filled(row[name])), None)
        if (cells := listed(decoded(cell))) and (has_inline_images or self.columns.images(row, layout)):
            is_asked_for = self._settings.columns.get("video") or VIDEO_MARK in self._prompt(row, layout)[1]
            if not is_asked_for:
                return []
        self.columns.cell(row, layout, "video")  # which notes it as used
        return cells

    def _pictures(self, row: Row, layout: Layout, inline: list[Any], is_needed: bool) -> dict[int, Picture]:
        roots = self.source.image_roots
        cells = self.columns.images(row, layout) or dict(enumerate(inline, 1))
        if not cells and not is_needed:
            return {}
        cells = cells or {1: self.columns.needed(row, layout, "image")}
        if (
            "index" in row
            and len(cells) == 1
            and ImagesByIndex.may_be_index(cell := next(iter(cells.values())))
        ):
            try:
                find_picture(cell, roots)
            except InputError:
                if (shared := self._shared.get(str(cell))) is None:
                    raise
                self.columns.use(["index"], "index")
                cells = dict(enumerate(listed(decoded(shared)), 1))
        if len(cells) > MAX_IMAGES:
            raise InputError(f"the row is over the limit of {MAX_IMAGES} images")
        depths = iter(listed(decoded(row.get("depth"))))
        pictures = {number: find_picture(cell, roots, next(depths, None)) for number, cell in cells.items()}
        if "depth" in row and (not row["depth"] or any(picture.depth for picture in pictures.values())):
            self.columns.use(["depth"], "depth")
        return pictures

    def _answers_with_options(self) -> Iterator[tuple[str, Options]]:
        for _, row in self.rows():
            with contextlib.suppress(InputError):  # it is reported when the row is read
                layout = self.columns.layout(row)
                if (cell := self.columns.choices(row, layout)) is not None and (
                    options := read_options(cell)
                ):
                    yield truths.accepted_text(self._answer(row, layout), False), options

    def _images_with_index(self) -> Iterator[tuple[str, Any]]:
        for _, row in self.rows():
            yield str(row.get("index")), self.columns.cell(row, self.columns.layout(row), "image")


def _is_category(scorer: str | None, has_options: bool, answer: Any) -> bool:
    """Whether a row's `task` only happens to name a scorer, as "Count" does for CV-Bench's choices."""
    if scorer not in ("count", "number", "text"):
        return False
    return has_options or (scorer != "text" and bool(re.fullmatch(r"\(?[A-Z]\)?", truths.as_text(answer))))


def _saved_options(extra: Mapping[str, Any]) -> Options:
    """Those that `toolshed make-rl-data` put into `extra_info`. The prompt lists them already."""
    saved = decoded(extra["options"]) if isinstance(extra.get("options"), str) else None
    if isinstance(saved, dict) and all(re.fullmatch("[A-Z]", key) for key in saved):
        return {letter: str(text) for letter, text in saved.items()}
    return {}
