"""Which of a table's columns hold which part of a question, and which were left unread."""

from __future__ import annotations

import functools
import itertools
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toolshed.errors import ConfigError, InputError, unknown

from .cells import decoded, is_filled, listed
from .pictures import looks_like_image
from .tables import Row, column_name

#: What each part of a question may be called. The first name that a row fills wins.
COLUMNS = {
    "question": ("prompt", "question", "problem", "query", "instruction"),
    "answer": ("reward_model", "ground_truth", "answer", "correct_answer", "truth", "gt", "label",
               "reward_model.ground_truth", "answers", "gt_answer", "mask", "mask_path"),
    "image": ("images", "decoded_image", "image", "image_path", "image_file", "image_base64", "image_url",
              "file_name", "filename", "img", "photo", "picture", "file", "path", "image_paths",
              "image_filename", "img_path", "rgb_path"),
    "video": ("videos", "video", "video_path", "video_file", "video_paths", "video_url"),
    "choices": ("choices", "options", "candidates"),
    "hint": ("hint",),
    "type": ("qa_type", "question_type", "type", "category", "sub_task"),
    "task": ("task",),
    "id": ("id", "question_id", "idx"),
    "system": ("system", "system_prompt"),
}  # fmt: skip
#: Columns of other harnesses' layouts, which go by one name.
_FIXED = {name: (name,) for name in ("data_source", "extra_info", "depth", "index", "visual_indices")}
_NUMBERED_IMAGE = re.compile(r"(image|img|image_path|image_file|photo|picture)_?(\d{1,3})(_path)?")
_OPTION = re.compile(r"(?:option|choice)_?([a-z]|\d{1,2})")


@dataclass(frozen=True)
class Layout:
    """Where the parts stand in the rows that have one set of columns."""

    names: dict[str, list[str]]  # for each key of COLUMNS, those of its names that are there
    numbered_images: dict[str, int]  # a column for each image, such as image_1
    options: dict[str, str]  # a column for each option, with its letter


class Columns:
    """Finds the parts of one benchmark's rows, and remembers the columns that it took them from.

    Args:
        named: The user's own names for the keys of `COLUMNS`. A list names exactly the columns to read.
    """

    def __init__(self, named: Mapping[str, str | Sequence[str] | None]) -> None:
        self._named: dict[str, list[str]] = {}
        for key, given in named.items():
            if key not in COLUMNS:
                raise ConfigError(unknown("key of data.columns", key, COLUMNS))
            if given not in (None, ""):
                self._named[key] = [
                    column_name(n) for n in ([given] if isinstance(given, str) else given or ())
                ]
        self._lists = {key for key in self._named if not isinstance(named[key], str)}
        self._layout = functools.lru_cache(64)(self._find_layout)
        self.added: set[str] = set()  # given to a published benchmark's rows, and not in its files
        self._seen: dict[str, None] = {}
        self._used: dict[str, str] = {}  # each column that was read, with its part
        self._known: dict[str, str] = {}  # each column that would have been read if no other came first
        self._holds_images: dict[str, bool] = {}  # for each column that a checked row fills

    def is_header(self, names: Iterable[str]) -> bool:
        found = {part for name in names for part in (name, name.partition(".")[0])}
        return all(found & set(self._named.get(key, COLUMNS[key])) for key in ("question", "answer"))

    def layout(self, row: Row) -> Layout:
        return self._layout(tuple(row))

    def cell(self, row: Row, layout: Layout, key: str) -> Any:
        """The first filled cell for this part, or None."""
        for name in layout.names[key]:
            if is_filled(cell := row[name]):
                self._used[name] = key
                return cell
        return None

    def needed(self, row: Row, layout: Layout, key: str) -> Any:
        if (cell := self.cell(row, layout, key)) is not None:
            return cell
        if layout.names[key] or (key == "image" and layout.numbered_images):
            raise InputError(f"the {key} is missing")
        found = ", ".join(list(row)[:20])[:300]
        raise InputError(f"no {key} among the columns {found}; name it with data.columns.{key}=NAME")

    def images(self, row: Row, layout: Layout) -> dict[int, Any]:
        """Each image's cell, by the number under which the question may refer to it."""
        filled = {name: number for name, number in layout.numbered_images.items() if is_filled(row[name])}
        cell = self.cell(row, layout, "image")
        if not filled:
            return dict(enumerate(listed(decoded(cell)), 1))
        if cell is not None or len(set(filled.values())) < len(filled):
            names = ",".join([*(n for n in layout.names["image"] if row[n] is cell), *filled])
            raise InputError(
                f"it is unclear which images to show; keep those of data.columns.image=[{names}]"
            )
        self._used |= dict.fromkeys(filled, "image")
        cells = {number: listed(decoded(row[name])) for name, number in filled.items()}
        if all(len(group) == 1 for group in cells.values()):
            return {number: group[0] for number, group in cells.items()}
        return dict(enumerate(itertools.chain(*cells.values()), 1))

    def choices(self, row: Row, layout: Layout) -> Any:
        """The one cell that holds all options, or else the options' own cells by letter."""
        if (cell := self.cell(row, layout, "choices")) is not None or not layout.options:
            return cell
        self._used |= dict.fromkeys(layout.options, "choices")
        return {letter: row[name] for name, letter in layout.options.items()}

    def use(self, names: Iterable[str], part: str) -> None:
        """Note columns that were read in some other way."""
        self._used |= dict.fromkeys(names, part)

    def note_filled(self, row: Row) -> None:
        for name, cell in row.items():
            if name not in self._holds_images and is_filled(cell):
                self._holds_images[name] = any(map(looks_like_image, listed(decoded(cell))[:1]))

    def absent(self) -> set[tuple[str, str]]:
        """The user's keys and names that no row has had."""
        return {(key, name) for key, names in self._named.items() for name in names if name not in self._seen}

    def usage(self) -> dict[str, Any]:
        """`used` has each column's part. `unused_images` are those of the `unused` that hold images."""
        empty = {name: part for name, part in self._known.items() if name not in self._holds_images}
        names = [name for name in self._seen if name not in self.added]
        used = {name: part for name in names if (part := self._used.get(name) or empty.get(name))}
        unused = [name for name in names if name not in used]
        # A name of COLUMNS that was passed over is the same image again, such as its path beside its bytes.
        images = [
            name
            for name in unused
            if self._holds_images.get(name) and self._known.get(name) in (None, "video")
        ]
        return {"used": used, "unused": unused, "unused_images": images}

    def _find_layout(self, present: tuple[str, ...]) -> Layout:
        wanted = COLUMNS | _FIXED | self._named
        names = {key: [name for name in usual if name in present] for key, usual in wanted.items()}
        images, options = self._image_columns(present, names["image"]), self._option_columns(present)
        taken = {*images, *self._named.get("video", ())}
        names["image"] = [name for name in names["image"] if name not in taken]
        names["choices"] = [name for name in names["choices"] if name not in options]
        self._seen |= dict.fromkeys(present)
        self._known |= {name: key for key in COLUMNS for name in names[key]}
        self._known |= dict.fromkeys(images, "image") | dict.fromkeys(options, "choices")
        return Layout(names, images, options)

    def _image_columns(self, present: Sequence[str], plain: Sequence[str]) -> dict[str, int]:
        named = self._named.get("image")
        if named is not None and "image" in self._lists:
            return {name: number for number, name in enumerate(named, 1) if name in present}
        found = [match for name in present if (match := _NUMBERED_IMAGE.fullmatch(name))]
        first = _NUMBERED_IMAGE.fullmatch(named[0]) if named else None
        if named:  # image_1 stands for image_1, image_2 and so on
            found = [match for match in found if first and match.group(1, 3) == first.group(1, 3)]
            if first and found and int(first[2]) > min(int(match[2]) for match in found):
                return {}
        numbers = {match[0]: int(match[2]) for match in sorted(found, key=lambda match: int(match[2]))}
        return {plain[0]: 1} | numbers if plain and min(numbers.values(), default=0) == 2 else numbers

    def _option_columns(self, present: Sequence[str]) -> dict[str, str]:
        letters, named = string.ascii_uppercase, self._named.get("choices")
        if named is not None and "choices" in self._lists and len(named) != 1:
            return {name: letter for name, letter in zip(named, letters, strict=False) if name in present}
        if len({"a", "b", "c"}.intersection(present)) >= 2:
            # Beyond H, a lone letter is more likely a coordinate or a count than an option.
            more = itertools.takewhile(present.__contains__, letters[7:].lower())
            return {name: name.upper() for name in (*"abcdefg", *more) if name in present}
        labels = {name: match[1] for name in present if (match := _OPTION.fullmatch(name))}
        first = 0 if "0" in labels.values() else 1
        found = {n: letters[int(x) - first :][:1] if x.isdigit() else x.upper() for n, x in labels.items()}
        if len(set(found.values()) - {""}) < len(found):
            raise InputError(
                "the options' columns are unclear; name them with data.columns.choices=[NAME,NAME]"
            )
        return dict(sorted(found.items(), key=lambda item: item[1])) if len(found) > 1 else {}


def usage_lines(benchmark: str, usage: Mapping[str, Any]) -> list[str]:
    """`Columns.usage` for the terminal."""

    def shown(names: Iterable[str]) -> str:
        return ", ".join(name[:80] if name.isprintable() else ascii(name[:80]) for name in names)[:1000]

    benchmark = shown([benchmark])
    used = (name if name == part else f"{name} (as {part})" for name, part in usage["used"].items())
    lines = [f"{benchmark}: columns used: {shown(used)}. Not used: {shown(usage['unused']) or 'none'}."]
    if usage["unused_images"]:
        lines.append(
            f"{benchmark}: the model is not shown the images in {shown(usage['unused_images'])}. "
            "To show several columns, give data.columns.image=[NAME,NAME]. "
            "For a video, give data.columns.video=NAME."
        )
    if usage["used"].get("label") == "answer" and (masks := {"mask", "mask_path"} & set(usage["unused"])):
        lines.append(
            f"{benchmark}: the truth is taken from label. "
            f"To score points against the masks, give data.columns.answer={min(masks)}."
        )
    return lines
