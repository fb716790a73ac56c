"""A user's JSON Schema: reading it, and saying how data fails it."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from toolshed._util.documents import MAX_DEPTH, MAX_VALUES, read_document
from toolshed.errors import ConfigError, require

MAX_BYTES = 256 * 1024  # it is sent with every image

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
        schema = (
            source if isinstance(source, Mapping) else read_document(source, "schema", max_bytes=MAX_BYTES)
        )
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


def _short(message: str) -> str:
    """The library's messages start with the whole offending value."""
    return message if len(message) <= 300 else f"{message[:100]} ... {message[-200:]}"
