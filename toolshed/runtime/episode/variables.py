"""An episode's `$variables`: their history, and their use in a call's arguments."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from toolshed.errors import BadCall, unknown
from toolshed.values.trusted import Encoded

MAX_NESTING = 32

# A name starts with a letter, so `$5` is money. `$$name` is the text `$name`.
_REFERENCE = re.compile(r"\$(\$?)([^\W\d]\w*)")
_NUMBERED = re.compile(r"(.+)_([1-9]\d{0,5})")


def loaded(value: Any) -> Any:
    """The value behind a handle, or the value itself."""
    return value.load() if isinstance(value, Encoded) and hasattr(value, "load") else value


class Variables(Mapping[str, Any]):
    """A name means its latest value, and `name_1`, `name_2`... its values in order. Reading one loads it."""

    def __init__(self) -> None:
        self._history: dict[str, list[tuple[int, Any]]] = {}

    def store(self, name: str, value: Any, number: int) -> None:
        """Keep a value or its handle for the call `number`."""
        self._history.setdefault(name, []).append((number, value))

    def replaced_by(self, name: str, number: int) -> str | None:
        """The numbered name of the value that the call `number` replaced, if there was one."""
        count = sum(stored_by < number for stored_by, _ in self._history.get(name, ()))
        return f"{name}_{count}" if count else None

    def forget(self, number: int) -> None:
        """Undo what the call `number` stored."""
        kept = {name: [e for e in history if e[0] != number] for name, history in self._history.items()}
        self._history = {name: history for name, history in kept.items() if history}

    def clear(self) -> None:
        self._history.clear()

    def handle(self, name: str, before: float = math.inf) -> Any:
        """A variable without loading it, as the call numbered `before` sees it."""
        if values := [value for number, value in self._history.get(name, ()) if number < before]:
            return values[-1]
        if match := _NUMBERED.fullmatch(name):
            for number, value in self._history.get(match[1], [])[int(match[2]) - 1 :][:1]:
                if number < before:
                    return value
        raise KeyError(name)

    def stored_by(self, name: str, before: float) -> int | None:
        """The number of the call that stored what `name` means, if it means a latest value."""
        return max((number for number, _ in self._history.get(name, ()) if number < before), default=None)

    def handles(self, before: float = math.inf) -> dict[str, Any]:
        return {name: self.handle(name, before) for name in self if self._has(name, before)}

    def histories(self) -> dict[str, list[Any]]:
        """Each name's values, oldest first, without loading them."""
        return {name: [value for _, value in history] for name, history in self._history.items()}

    def __getitem__(self, name: str) -> Any:
        return loaded(self.handle(name))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._has(name, math.inf)

    def __iter__(self) -> Iterator[str]:
        earlier = [f"{name}_{n}" for name, history in self._history.items() for n in range(1, len(history))]
        return iter(dict.fromkeys([*self._history, *earlier]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _has(self, name: str, before: float) -> bool:
        try:
            self.handle(name, before)
        except KeyError:
            return False
        return True

    def resolve(self, value: Any, before: int) -> Any:
        """Swap a whole-string `$name` for its handle, and one inside text for its value's `str()`."""

        def find(name: str) -> Any:
            try:
                return self.handle(name, before)
            except KeyError:
                valid = [f"${known}" for known in self.handles(before)]
                raise BadCall(
                    unknown("variable", f"${name}", valid)
                    + " For a plain dollar sign before a word, write $$."
                ) from None

        def in_text(text: str) -> Any:
            if text.startswith("$") and self._has(text[1:].rstrip(), before):
                return find(text[1:].rstrip())
            return _REFERENCE.sub(lambda use: use[0][1:] if use[1] else str(loaded(find(use[2]))), text)

        return _map_strings(value, in_text)


def references(value: Any) -> tuple[set[str], bool]:
    """The names that a value may refer to, and whether any stands inside text and so must be loaded."""
    names: set[str] = set()
    embedded = False

    def note(text: str) -> str:
        nonlocal embedded
        uses = [use for use in _REFERENCE.finditer(text) if not use[1]]
        embedded = embedded or any(use[0] != text for use in uses)
        names.update(use[2] for use in uses)
        if text.startswith("$"):  # a whole string can name any variable, such as $3d-printer_detections
            names.add(text[1:].rstrip())
        return text

    _map_strings(value, note)
    return names, embedded


def with_base_names(names: set[str]) -> set[str]:
    """The names, and `mask` for each `mask_2` among them."""
    return names | {match[1] for name in names if (match := _NUMBERED.fullmatch(name))}


def _map_strings(value: Any, change: Callable[[str], Any], depth: int = 0) -> Any:
    if depth > MAX_NESTING:
        raise BadCall(f"The arguments are nested more than {MAX_NESTING} deep. Send flatter ones.")
    if isinstance(value, str):
        return change(value) if "$" in value else value
    if type(value) is dict:
        return {key: _map_strings(item, change, depth + 1) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_strings(item, change, depth + 1) for item in value)
    return value
