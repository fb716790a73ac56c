"""Reading a run folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import yaml

from toolshed._util.files import read_json
from toolshed.errors import InputError
from toolshed.records.blobs import Blobs
from toolshed.records.lines import read_lines
from toolshed.records.shapes import FORMAT_VERSION, Record


class RunFolder:
    """A run on disk. Reading takes no lock and works while the run is being written.

    Example:
        run = RunFolder("outputs/annotate")
        for record in run.records():
            image = run.blobs.open(record["images"][0])
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.records_path = self.path / "records.jsonl"
        self.blobs = Blobs(self.path)

    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    def info(self) -> dict[str, Any]:
        """`run.json`. Raises `InputError` if this is no run folder, or one of another format."""
        if not self.exists():
            hint = f" Run `toolshed merge {self.path}` first." if (self.path / "shards").is_dir() else ""
            raise InputError(f"{self.path} is not a run folder: it has no run.json.{hint}")
        info = read_json(self.path / "run.json")
        if info.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format_version {info.get('format_version')!r}, and this Toolshed reads "
                f"{FORMAT_VERSION}. Use the Toolshed that wrote it."
            )
        return info

    def config(self) -> dict[str, Any]:
        """`config.yaml`: the resolved settings, without secrets."""
        self.info()
        try:
            return dict(yaml.safe_load((self.path / "config.yaml").read_bytes()))
        except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
            raise InputError(f"Cannot read {self.path / 'config.yaml'}: {error}") from error

    def summary(self) -> dict[str, Any] | None:
        """`summary.json`, or None until the run has ended."""
        path = self.path / "summary.json"
        return read_json(path) if path.exists() else None

    def records(self) -> Iterator[Record]:
        """The records in the order in which they ended, one in memory at a time."""
        self.info()
        for number, line in enumerate(read_lines(self.records_path), 1):
            if line.record is not None:
                yield line.record
            elif line.is_damaged:
                raise InputError(
                    f"Line {number} of {self.records_path} is damaged. "
                    "Run the same command again: it sets the line aside and repeats that sample."
                )

    def sorted_records(self) -> Iterator[Record]:
        """The records in the order of their ids, so that what is made from them is reproducible."""
        self.info()
        places = [(line.record["id"], line.offset) for line in read_lines(self.records_path) if line.record]
        for _, offset in sorted(places):
            yield cast(Record, next(read_lines(self.records_path, offset)).record)

    def lines(self) -> Iterator[tuple[bytes, Record | None]]:
        """Each line of `records.jsonl` with its record, or with None if it is unfinished or damaged."""
        return ((line.data, line.record) for line in read_lines(self.records_path))

    def has_results(self) -> bool:
        return any(record and record["status"] == "ok" for _, record in self.lines())
