"""A user's JSON Schema: reading it, and saying how data fails it."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from toolshed.errors import ConfigError, require

MAX_BYTES = 256 * 1024
MAX_DEPTH = 64
MAX_VALUES = 50_000

_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_DATA = ("const", "enum", "default", "examples")


class DataSchema:
    """A checked schema of any draft, 2020-12 by default. A `$ref` may point only inside it.

    Args:
        source: The schema itself, or the path of a JSON or YAML file.
    """

    def __init__(self, source: Mapping[str, Any] | str | Path) -> None:
        jsonschema, referencing = require("jsonschema", "agent"), require("referencing", "agent")
        self._where = "The schema" if isinstance(source, Mapping) else f"The schema {source}"
        schema = source if isinstance(source, Mapping) else self._read(Path(str(source)).expanduser())
        if not isinstance(schema, Mapping):
            raise self._error('must be an object, such as {"type": "object", "properties": {...}}')
        references = list(itertools.islice(self._references(schema, 0, False), MAX_VALUES + 1))
        if len(references) > MAX_VALUES:
            raise self._error(f"has more than {MAX_VALUES:,} values")
        try:
            self.schema: dict[str, Any] = json.loads(json.dumps(schema, allow_nan=False, default=str))
            kind = jsonschema.validators.validator_for(self.schema, jsonschema.Draft202012Validator)
            kind.check_schema(self.schema)
        except jsonschema.SchemaError as error:
            raise self._error(f"is not valid at {error.json_path}: {error.message[:300]}") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise self._error(f"is not valid: {error}") from None
        if not self.schema.keys() & kind.VALIDATORS.keys():
            raise self._error(
                'has no keyword such as "type", so anything would pass. Give a schema, not an example'
            )
        self._validator = kind(
            self.schema, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER
        )
        for reference in set(filter(None, references)):
            try:
                self._validator.evolve(schema={"$ref": reference}).is_valid(None)
            except RecursionError:
                raise self._error(f"has a $ref that leads only to itself: {reference}") from None
            except referencing.exceptions.Unresolvable:
                raise self._error(
                    f"refers to {reference}, which is not in it. Copy that part into $defs"
                ) from None

    def problems(self, data: Any, limit: int = 5) -> list[str]:
        """The first few ways in which the data fails the schema, each with its place."""
        best_match = require("jsonschema", "agent").exceptions.best_match
        errors = [best_match([error]) for error in itertools.islice(self._validator.iter_errors(data), limit)]
        return [f"data{error.json_path[1:]}: {_short(error.message)}" for error in errors]

    def _read(self, path: Path) -> Any:
        try:
            if not path.is_file():
                raise self._error("is not a file. Give the path of a JSON Schema")
            if path.stat().st_size > MAX_BYTES:
                raise self._error(
                    f"is larger than {MAX_BYTES // 1024} KB, and would be sent with every image"
                )
            content = path.read_bytes()
            text = unfenced(content.decode(json.detect_encoding(content)))
            if not text.strip():
                raise self._error("is empty")
            if path.suffix.lower() in (".yaml", ".yml"):
                return yaml.safe_load(text)
            return json.loads(text, object_pairs_hook=_without_repeats)
        except UnicodeDecodeError as error:
            raise self._error(f"is not UTF-8 (at byte {error.start}). Save it as UTF-8") from None
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno} ({error.doc[error.pos : error.pos + 12]!r})"
            raise self._error(
                f"is not JSON at {place}: {error.msg}. JSON has no comments or trailing commas"
            ) from None
        except RecursionError:
            raise self._error(f"is nested more than {MAX_DEPTH} deep") from None
        except ConfigError:
            raise
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise self._error(f"cannot be read: {error}") from None

    def _references(
        self, value: Any, depth: int, is_data: bool, is_map: bool = False
    ) -> Iterator[str | None]:
        """Each `$ref`, and None for each value, so that the caller can stop counting."""
        if depth > MAX_DEPTH:
            raise self._error(f"is nested more than {MAX_DEPTH} deep")
        yield None
        if isinstance(value, Mapping):
            for key, item in value.items():
                keyword = None if is_map or is_data else key
                if keyword == "$ref" and isinstance(item, str):
                    yield item
                yield from self._references(
                    item, depth + 1, is_data or keyword in _DATA, keyword in _MAPS_OF_SCHEMAS
                )
        elif isinstance(value, list):
            for item in value:
                yield from self._references(item, depth + 1, is_data)

    def _error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self._where} {problem}.")


def unfenced(text: str) -> str:
    """The text without a Markdown code fence around it. Line numbers stay as they are."""
    inner = text.strip()
    if not (inner.startswith("```") and inner.endswith("```")):
        return text
    return re.sub(r"```\w*", "", text.rstrip().removesuffix("```"), count=1)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} appears twice in one object")
    return dict(pairs)


def _short(message: str) -> str:
    """The library's messages start with the whole offending value."""
    return message if len(message) <= 300 else f"{message[:100]} ... {message[-200:]}"
