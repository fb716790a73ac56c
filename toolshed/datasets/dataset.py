"""A data set: its files, the check of every row, and an even sample of them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import pydantic

from toolshed._util.settings import parse_settings
from toolshed.errors import ConfigError, InputError, unknown
from toolshed.scoring import TASKS, read_truth
from toolshed.values.trusted import hash_bytes

from .benchmarks import download, locate
from .questions import Question, RowReader
from .tables import SUFFIXES, read_table

_PROBLEMS_SHOWN = 20
#: `mixed` holds this many questions at a time, or as many as keep it to about so many passes over the files.
_HELD, _PASSES = 512, 32


class DataSettings(pydantic.BaseModel, extra="forbid", frozen=True, coerce_numbers_to_str=True):
    """The `data` group of `toolshed eval`; docs/data.md explains each key."""

    name: str = "table"
    path: str | None = None
    benchmarks: tuple[str, ...] = ()
    repository: str | None = None
    revision: str | None = None
    scenes: pydantic.PositiveInt | None = None
    limit: pydantic.PositiveInt | None = None
    seed: pydantic.NonNegativeInt = 0
    task: str | None = None
    image_root: str | None = None
    columns: dict[str, str | None] = {}

    @classmethod
    def parse(cls, node: Mapping[str, Any]) -> Self:
        settings = parse_settings(cls, node, "data")
        if settings.task is not None and settings.task not in TASKS:
            raise ConfigError(unknown("data.task", settings.task, TASKS))
        return settings


class Dataset:
    """Questions that stream from their files. Only each chosen row's id and fingerprint stay in memory.

    Example:
        for question in Dataset(path="questions.csv", limit=50):
            image = question.pictures[0].load()
    """

    def __init__(self, **settings: Any) -> None:
        if isinstance(settings.get("path"), Path):
            settings["path"] = str(settings["path"])
        self.settings = DataSettings.parse(settings)
        self._strata: dict[tuple[str, str], list[str]] = {}

    def __iter__(self) -> Iterator[Question]:
        self.check()
        for _, question in self._rows():
            if isinstance(question, Question) and question.id in self.fingerprints:
                yield question

    def __len__(self) -> int:
        return len(self.fingerprints)

    def mixed(self) -> Iterator[Question]:
        """The questions in the order in which `limit` takes them: any first part is an even sample."""
        self.check()
        order = evenly(self._strata, self.settings.seed)
        chosen = (key for key in order if key in self.fingerprints)
        while keys := list(itertools.islice(chosen, max(_HELD, len(self) // _PASSES))):
            wanted = set(keys)
            held = {question.id: question for question in self if question.id in wanted}
            yield from (held[key] for key in keys)

    def check(self) -> None:
        """Read every row once. Raises InputError listing the missing images and unusable rows."""
        len(self)

    @functools.cached_property
    def files(self) -> dict[str, Path]:
        """Each benchmark's file. The first use downloads or generates what is not yet there."""
        settings = self.settings
        path = Path(settings.path).expanduser() if settings.path else None
        if path is not None and not path.exists():
            raise InputError(f"data.path={path} does not exist. Name a table, or a folder of tables.")
        if path is not None and path.is_file():
            if len(settings.benchmarks) > 1:
                raise ConfigError(f"data={settings.name} has several files. Give their folder as data.path.")
            return {settings.benchmarks[0] if len(settings.benchmarks) == 1 else path.stem: path}
        if settings.benchmarks:
            return locate(settings.benchmarks, path, settings.revision)
        if path is not None:
            return _tables_in(path)
        if settings.repository:
            return _tables_in(download(settings.repository, revision=settings.revision))
        if settings.scenes:
            from .generated import cached_benchmark  # loads the simulator

            return {"generated": cached_benchmark(settings.scenes, settings.seed)}
        raise ConfigError("Name the questions: data.path=FILE, data=paper or data=generated.")

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        """The id and fingerprint of each chosen question."""
        found: dict[str, str] = {}
        strata: dict[tuple[str, str], list[str]] = defaultdict(list)
        problems, count = [], 0
        for place, question in self._rows():
            try:
                if isinstance(question, InputError):
                    raise question
                read_truth(question.task, question.truth)
                found[question.id] = question.fingerprint()
            except InputError as error:
                if (count := count + 1) <= _PROBLEMS_SHOWN:
                    problems.append(f"  {place}: {error}")
                continue
            strata[question.benchmark, question.type].append(question.id)
        if count:
            more = [f"  and {count - len(problems)} more"] if count > len(problems) else []
            head = f"{count} of {count + len(found)} rows cannot be used:"
            raise InputError("\n".join([head, *problems, *more]))
        if empty := [str(path) for name, path in self.files.items() if name not in {b for b, _ in strata}]:
            raise InputError(f"{empty[0]} has no rows.")
        self._strata = strata
        if self.settings.limit is None:
            return found
        chosen = itertools.islice(evenly(strata, self.settings.seed), self.settings.limit)
        return {key: found[key] for key in chosen}

    def _rows(self) -> Iterator[tuple[str, Question | InputError]]:
        settings = self.settings
        for benchmark, path in self.files.items():
            folder = path.absolute().parent
            roots = [Path(settings.image_root).expanduser()] if settings.image_root else []
            roots = roots or [folder, folder.parent, folder / "images"]
            reader = RowReader(benchmark, roots, settings.columns, settings.task)
            uses: Counter[str] = Counter()
            for position, (place, row) in enumerate(read_table(path, reader.is_header)):
                question: Question | InputError
                try:
                    question = reader.read(row, position)
                    uses[question.id] += 1
                    while (use := uses[question.id]) > 1:  # a table may repeat an id
                        question = dataclasses.replace(question, id=f"{question.id}#{use}")
                        uses[question.id] += 1
                except InputError as error:
                    question = error
                except RecursionError:
                    question = InputError("a cell is nested too deeply")
                yield f"{path}, {place}", question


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


def _tables_in(folder: Path) -> dict[str, Path]:
    for place in (folder / "data", folder):
        paths = sorted(p for p in place.glob("[!.~]*") if p.suffix.lower() in SUFFIXES and p.is_file())
        if paths:
            stems = Counter(path.stem for path in paths)
            return {path.stem if stems[path.stem] == 1 else path.name: path for path in paths}
    raise InputError(f"{folder} holds no table ({', '.join(SUFFIXES)}). Name the file with data.path=FILE.")
