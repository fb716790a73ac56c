"""A data set: its files, the check of its rows, and an even sample of them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cachetools

from toolshed._util.settings import parse_settings
from toolshed.errors import InputError
from toolshed.records.ids import choose_ids, question_of
from toolshed.values.trusted import hash_bytes

from .columns import usage_lines
from .questions import Question, RowReader
from .settings import DataSettings
from .sources import find_sources
from .tables import Row

Strata = dict[tuple[str, str], list[str]]  # the ids of each benchmark and type

_PROBLEMS_SHOWN = 20
#: So many rows may be held in memory. `mixed` holds more, if it would otherwise need over `_PASSES` passes.
_HELD, _PASSES = 512, 32


class _Entry(NamedTuple):
    id: str
    place: str
    row: Row
    reader: RowReader


class _Sample(NamedTuple):
    """The rows that `limit` chose."""

    ids: list[str]  # in the order of `evenly`
    held: list[_Entry] | None  # in the files' order, if they are few
    readers: list[RowReader]  # with the columns that they saw
    rows: Counter[str]  # of each benchmark


#: A command builds its pipeline once for the check and once for the run. A large table is sampled only once.
_last_sample: cachetools.LRUCache[object, _Sample] = cachetools.LRUCache(1)
_LARGE = 10_000  # rows


class Dataset:
    """Questions that stream from their files. Only ids, fingerprints and a small sample stay in memory.

    Example:
        for question in Dataset(path="questions.csv", limit=50):
            image = question.pictures[0].load()
    """

    def __init__(self, **settings: Any) -> None:
        if isinstance(settings.get("path"), Path):
            settings["path"] = str(settings["path"])
        self.settings = parse_settings(DataSettings, settings, "data")
        self._strata: Strata = {}
        self._held: list[_Entry] | None = None
        self._rows: Counter[str] = Counter()
        self._task_words: dict[str, set[str]] = defaultdict(set)

    def __iter__(self) -> Iterator[Question]:
        return self._questions(self.fingerprints)

    def __len__(self) -> int:
        return len(self.fingerprints)

    def mixed(self) -> Iterator[Question]:
        """The questions in the order in which `limit` takes them: any first part is an even sample."""
        self.check()
        order = iter(self.fingerprints) if self.settings.limit else evenly(self._strata, self.settings.seed)
        while keys := list(itertools.islice(order, max(_HELD, len(self) // _PASSES))):
            held = {question.id: question for question in self._questions(set(keys))}
            yield from (held[key] for key in keys)

    def check(self) -> None:
        """Read every chosen row once. Raises InputError listing the missing images and unusable rows."""
        len(self)

    def columns(self) -> dict[str, dict[str, Any]]:
        """For each benchmark, the columns that were `used`, each with its part, and the `unused`."""
        self.check()
        return {reader.source.name: reader.columns.usage() for reader in self._readers}

    def describe(self) -> str:
        """What the check found, for the terminal."""
        lines = [line for name, usage in self.columns().items() for line in usage_lines(name, usage)]
        for word, tasks in itertools.islice(self._task_words.items(), _PROBLEMS_SHOWN):
            lines.append(
                f"The task {word[:40]!r} is taken as a type, and scored by {', '.join(sorted(tasks))}."
            )
        if len(self) < self._rows.total():
            key = "data.limit" if self.settings.ids is None else "data.ids"
            lines.append(f"{key} chose {len(self):,} of {self._rows.total():,} rows, and those were checked.")
        return "\n".join(lines)

    @property
    def files(self) -> list[Path]:
        """The tables. The first use downloads or generates what is not yet there."""
        return [path for reader in self._readers for path in reader.source.files]

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        """The id and fingerprint of each chosen question."""
        problems, found = _Problems(), {}
        chosen = self._chosen(problems)
        self._strata = defaultdict(list)
        for entry in self._entries() if self._held is None else self._held:
            if chosen is None or entry.id in chosen:
                with problems.noted(entry.place):
                    question = self._checked(entry)
                    found[entry.id] = question.fingerprint()
                    self._strata[question.benchmark, question.type].append(entry.id)
        problems.raise_if_any(self._rows.total())
        if empty := [reader.source for reader in self._readers if not self._rows[reader.source.name]]:
            raise InputError(f"{empty[0].files[0]} has no rows.")
        for key, name in sorted(set.intersection(*(reader.columns.absent() for reader in self._readers))):
            raise InputError(f"data.columns.{key} names the column {name!r}, which the table does not have.")
        return found if chosen is None else {key: found[key] for key in chosen}

    def _chosen(self, problems: _Problems) -> dict[str, None] | None:
        """The ids of the rows to use, or None for all. `ids` chooses from all rows, whatever `limit` is."""
        if (names := self.settings.ids) is None:
            return dict.fromkeys(self._sample(self.settings.limit, problems)) if self.settings.limit else None
        ids = dict.fromkeys(entry.id for entry in self._entries())
        questions = [name if name in ids else question_of(name) for name in names]
        return dict.fromkeys(choose_ids(questions, ids, "data.ids"))

    def _checked(self, entry: _Entry) -> Question:
        entry.reader.columns.note_filled(entry.row)
        question = entry.reader.read(entry.row, entry.id)
        self.settings.check_truth(question.task, question.truth)
        for picture in () if self.settings.first_frame else question.pictures:
            picture.check_still()
        if question.task_word:
            self._task_words[question.task_word].add(question.task)
        return question

    def _sample(self, limit: int, problems: _Problems) -> list[str]:
        files = [(path.absolute(), path.stat().st_size, path.stat().st_mtime_ns) for path in self.files]
        key = (self.settings.model_dump_json(), *files)
        if (sample := _last_sample.get(key)) is None:
            sample = self._take_sample(limit, problems)
            if sample.rows.total() >= _LARGE and not problems.count:
                _last_sample[key] = sample
        self._held, self._readers, self._rows = sample.held, sample.readers, sample.rows
        return sample.ids

    def _take_sample(self, limit: int, problems: _Problems) -> _Sample:
        """The ids that `evenly` gives first, in one pass that reads only each row's id and type.

        More rows can only push a row back in that order, so those past `limit` can be dropped at any time.
        """
        strata: Strata = defaultdict(list)
        kept: dict[str, _Entry | None] = {}

        def drop_the_rest() -> list[str]:
            first = list(itertools.islice(evenly(strata, self.settings.seed), limit))
            for key in kept.keys() - first:
                del kept[key]
            for stratum, ids in list(strata.items()):
                strata[stratum] = [key for key in ids if key in kept]
                if not strata[stratum]:
                    del strata[stratum]
            return first

        for entry in self._entries():
            try:
                strata[entry.reader.source.name, entry.reader.type_of(entry.row)].append(entry.id)
            except (InputError, RecursionError) as error:
                problems.add(entry.place, error)
                continue
            kept[entry.id] = entry if limit <= _HELD else None
            if len(kept) > 2 * limit + 100:
                drop_the_rest()
        first = drop_the_rest()
        held = list(filter(None, kept.values())) if limit <= _HELD else None
        return _Sample(first, held, self._readers, self._rows)

    def _questions(self, wanted: Mapping[str, str] | set[str]) -> Iterator[Question]:
        for entry in self._entries() if self._held is None else self._held:
            if entry.id in wanted:
                try:
                    yield entry.reader.read(entry.row, entry.id)
                except InputError as error:
                    raise InputError(f"{entry.place} has changed since it was checked: {error}.") from None

    def _entries(self) -> Iterator[_Entry]:
        for reader in self._readers:
            uses: dict[str, int] = {}
            position = -1
            for position, (place, row) in enumerate(reader.rows()):
                key = reader.id_of(row, position)
                while key in uses:  # a table may repeat an id
                    uses[key] += 1
                    key = f"{key}#{uses[key]}"
                uses[key] = 1
                yield _Entry(key, place, row, reader)
            self._rows[reader.source.name] = position + 1

    @functools.cached_property
    def _readers(self) -> list[RowReader]:
        sources = find_sources(self.settings)
        if self.settings.image_root:
            roots = [Path(self.settings.image_root).expanduser()]
            sources = [dataclasses.replace(source, image_roots=roots) for source in sources]
        return [RowReader(source, self.settings) for source in sources]


class _Problems:
    """The rows that cannot be used, gathered so that the user can mend them all at once."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self.count = 0

    def add(self, place: str, error: Exception) -> None:
        self.count += 1
        if self.count <= _PROBLEMS_SHOWN:
            self._lines.append(
                f"  {place}: {error if isinstance(error, InputError) else 'nested too deeply'}"
            )

    @contextlib.contextmanager
    def noted(self, place: str) -> Iterator[None]:
        try:
            yield
        except (InputError, RecursionError) as error:
            self.add(place, error)

    def raise_if_any(self, rows: int) -> None:
        if self.count:
            more = [f"  and {self.count - len(self._lines)} more"] * (self.count > len(self._lines))
            raise InputError("\n".join([f"{self.count} of {rows} rows cannot be used:", *self._lines, *more]))


def evenly(strata: Mapping[tuple[str, str], list[str]], seed: int) -> Iterator[str]:
    """The ids, shuffled, taking turns between benchmarks and within each between types."""

    def shuffled(name: str) -> str:
        return hash_bytes(f"{seed}/{name}".encode(errors="replace"))

    def in_turns(lists: list[Any]) -> Iterator[str]:
        return (key for turn in itertools.zip_longest(*lists) for key in turn if key is not None)

    by_benchmark: dict[str, list[list[str]]] = defaultdict(list)
    for (benchmark, _), ids in strata.items():
        by_benchmark[benchmark].append(sorted(ids, key=shuffled))
    return in_turns([in_turns(types) for types in by_benchmark.values()])
