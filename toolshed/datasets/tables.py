"""Stream the rows of a Parquet, JSONL, JSON or CSV file, as people and spreadsheets save them."""

from __future__ import annotations

import contextlib
import csv
import functools
import itertools
import json
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import ijson

from toolshed._util.documents import text_encoding
from toolshed.errors import ConfigError, InputError, require

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]
HeaderTest = Callable[[Iterable[str]], bool]

SUFFIXES = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv")
MAX_ROW_CHARS = 64 * 2**20
MAX_TITLE_ROWS = 50
MAX_LOOSE_JSON_BYTES = 2**30

_CHUNK = 2**16
_DEPTH_CHANGE = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1, "[": 1, "]": -1}
_BETWEEN_ROWS = re.compile(r"(?:[\s,\ufeff\x1a]+|(?:#|//|```)[^\r\n]*)*+(?:([][])|(?=.))")


def column_name(name: object) -> str:
    """A header without its case, padding or kind of separator."""
    return re.sub(r"[\s_-]+", "_", str(name).strip("\ufeff \t\r\n\xa0").lower())


def read_table(path: Path, is_header: HeaderTest) -> Rows:
    """Each row's place ("line 7") and its cells by `column_name`. Blank rows are left out.

    `is_header` tells the column names from a title above them, and a row from an object that wraps the rows.
    """
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1":
            yield from _parquet(path)
        elif path.suffix.lower() == ".parquet":
            hint = "If it is a Git LFS pointer, run `git lfs pull`."
            raise InputError(f"{path} is not a Parquet file. {hint}")
        elif start.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{path} is a workbook or an archive. Save it as CSV, or unpack it.")
        else:
            with path.open(encoding=_encoding(path, start), newline="") as text:
                is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
                yield from (_json if is_json else _csv)(text, path, is_header)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeError as error:
        raise InputError(f"{path} is not readable text ({error}). Save it as UTF-8.") from None


def parquet_to_write(name: Path, force: bool) -> Path:
    """The file that a command was told to write, once it is safe to."""
    path = name.expanduser()
    if path.suffix != ".parquet":
        raise ConfigError(f"{path}: give a name that ends in .parquet.")
    if path.exists() and not force:
        raise ConfigError(f"{path} exists. Give another name, or --force.")
    return path


def _parquet(path: Path) -> Rows:
    arrow, parquet = require("pyarrow", "eval"), require("pyarrow.parquet", "eval")
    try:
        # Without a buffer size, a whole row group is read at once, and most files have only one.
        with parquet.ParquetFile(path, buffer_size=_CHUNK, pre_buffer=False) as file:
            batches = file.iter_batches(batch_size=16, use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                if any(cell is not None for cell in row.values()):
                    yield f"row {number}", _named(row, f"{path}")
    except arrow.ArrowException as error:
        raise InputError(f"{path} is damaged ({error}). Copy or download it again.") from None


def _csv(text: TextIO, path: Path, is_header: HeaderTest) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    lines = _lines(text, path)
    skipped, delimiter, header = _find_header(lines, path, is_header)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    names = [name for name in header if name]
    while True:
        place = f"line {skipped + reader.line_num + 1}"
        try:
            cells = [cell.strip().strip("\x1a") for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(f"{path}, {place}: {error}. Look for a quote that is not closed.") from None
        filled = [cell for cell in cells if cell]
        if not filled or (len(filled) == 1 and filled[0].startswith(("#", "```"))):
            continue
        if len(filled) == len(names) and all(map(_is_called, filled, names)):
            continue  # the header again, where two files were joined
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, {place}: {len(cells)} cells under {len(header)} columns. "
                f"Put a cell that holds {delimiter!r} in double quotes."
            )
        yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _lines(text: TextIO, path: Path) -> Iterator[str]:
    while line := text.readline(MAX_ROW_CHARS):
        if len(line) == MAX_ROW_CHARS:
            raise InputError(f"{path}: a row is over 64 MB. Give images as paths.")
        yield line


def _is_called(cell: str, name: str) -> bool:
    return column_name(cell[:100]) == name


def _find_header(lines: Iterator[str], path: Path, is_header: HeaderTest) -> tuple[int, str, list[str]]:
    first = ""
    for number, line in enumerate(itertools.islice(lines, MAX_TITLE_ROWS + 1), 1):
        first = first or line.strip()
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:_CHUNK]], delimiter=delimiter, skipinitialspace=True), [])
            if is_header(names := [column_name(cell) for cell in cells]):
                _refuse_twins(names, f"{path}, line {number}")
                return number, delimiter, names
    raise InputError(
        f"{path} has no header with a `question` and an `answer` column; it starts with {first[:100]!r}. "
        "Rename the columns, or map them: data.columns.question=NAME data.columns.answer=NAME."
    )


def _json(text: TextIO, path: Path, is_header: HeaderTest) -> Rows:
    is_row = functools.lru_cache(64)(lambda keys: is_header(_column_names(keys)))
    for line, value in _json_values(text, path):
        rows = [(f"line {line}", value)]
        if isinstance(value, dict) and not is_row(tuple(value)):
            lists = [item for item in value.values() if item and isinstance(item, list)]
            if len(lists) == 1 and isinstance(lists[0][0], dict):  # {"data": [rows]}
                rows = [(f"row {number}", row) for number, row in enumerate(lists[0], 1)]
        for place, row in rows:
            if isinstance(row, dict) and row:
                yield place, _named(row, f"{path}, {place}")
            elif row not in (None, {}):
                raise InputError(f"{path}, {place}: a row must be a JSON object, not {reprlib.repr(row)}.")


def _json_values(text: TextIO, path: Path) -> Iterator[tuple[int, Any]]:
    """The items of arrays, or values one after another, each with the line on which it ends."""
    events, row, line, count, depth, size = ijson.sendable_list(), ijson.ObjectBuilder(), 1, 0, 0, 0
    parser = ijson.basic_parse_coro(events, use_float=True, multiple_values=True)
    with contextlib.suppress(ijson.JSONError, UnicodeDecodeError):
        while part := text.readline(MAX_ROW_CHARS // 64):
            parser.send(part.encode())  # not ijson.items, whose memory grows with the square of the depth
            for event, value in events:
                if depth or not event.endswith("_array"):
                    row.event(event, value)
                    if not (depth := depth + _DEPTH_CHANGE.get(event, 0)):
                        yield line, row.value
                        row, count, size = ijson.ObjectBuilder(), count + 1, 0
            if (size := size + len(part)) > MAX_ROW_CHARS:
                raise InputError(f"{path}, line {line}: a row is over 64 MB. Give images as paths.")
            line += part.endswith("\n")
            events.clear()
        parser.close()
        return
    if path.stat().st_size > MAX_LOOSE_JSON_BYTES:
        raise InputError(f"{path}, line {line}: not valid JSON. A file over 1 GB may have no comment or NaN.")
    text.seek(0)
    yield from itertools.islice(_loose_json_values(text.read(), path), count, None)


def _loose_json_values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """The same from memory, for what ijson refuses: NaN, and comments or stray commas between rows."""
    decode, line, at, unclosed = json.JSONDecoder().raw_decode, 1, 0, 0
    while gap := _BETWEEN_ROWS.match(text, at):
        try:
            value, end = (None, gap.end()) if gap[1] else decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            place, cause = getattr(error, "lineno", line), getattr(error, "msg", "too deep or too long")
            raise InputError(f"{path}, line {place}: not valid JSON ({cause}).") from None
        line, at, unclosed = line + text.count("\n", at, end), end, unclosed + _DEPTH_CHANGE.get(gap[1], 0)
        yield from [] if gap[1] else [(line, value)]
    if unclosed:
        raise InputError(f"{path} ends before its closing ]. Copy or save it again.")


def _named(row: Row, place: str) -> Row:
    names = _column_names(tuple(row))
    if len(named := dict(zip(names, row.values(), strict=True))) < len(names):
        _refuse_twins(names, place)
    return named


@functools.lru_cache(64)  # nearly all rows of a table have the same keys
def _column_names(keys: tuple[str, ...]) -> list[str]:
    return [column_name(key) for key in keys]


def _refuse_twins(names: list[str], place: str) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{place}: two columns are called {name!r}. Rename one.")


def _encoding(path: Path, start: bytes) -> str:
    if (marked := json.detect_encoding(start)) != "utf-8":
        return marked
    with path.open("rb") as file:  # the first bytes beyond ASCII decide, however late they come
        sample = next((part for part in iter(lambda: file.read(2**20), b"") if not part.isascii()), b"")
        # The sample may end inside a UTF-8 character.
        sample += re.split(rb"[^\x80-\xbf]", file.read(3))[0]
    return "utf-8" if text_encoding(sample) == "utf_8" else "cp1252"
