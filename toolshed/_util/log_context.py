"""Which sample and call the running code belongs to, written at the start of each of its log lines.

The context follows asyncio tasks and `asyncio.to_thread`. It reaches a worker as the label of each call.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

_MAX_NAME_CHARS = 200


class _Context(NamedTuple):
    label: str = ""
    #: Numbers a sample's calls from 1. None outside a sample, and inside one of its calls.
    call_numbers: Iterator[int] | None = None


_OUTSIDE = _Context()
_current: ContextVar[_Context] = ContextVar("toolshed_log_context", default=_OUTSIDE)


def current_label() -> str:
    """Such as `sample table/00007, call 2 ruler.measure`; empty outside any sample."""
    return _current.get().label


def sample_context(sample_id: str) -> contextlib.AbstractContextManager[None]:
    """Begin one attempt at a sample."""
    return _entered(_Context(f"sample {_one_line(sample_id)}", itertools.count(1)))


def call_context(name: object) -> contextlib.AbstractContextManager[None]:
    """Begin the sample's next call. Inside a call this does nothing, so every layer may use it."""
    label, numbers = _current.get()
    if numbers is None:
        return contextlib.nullcontext()
    return _entered(_Context(f"{label}, call {next(numbers)} {_one_line(name)}"))


def labelled(label: str) -> contextlib.AbstractContextManager[None]:
    """Take up the `current_label` of another process."""
    return _entered(_Context(label)) if label else contextlib.nullcontext()


@contextlib.contextmanager
def _entered(context: _Context) -> Iterator[None]:
    _label_log_records()
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)


@functools.cache
def _label_log_records() -> None:
    """The label goes into the message itself, so that it shows whatever handlers a tool has set up."""
    make_record = logging.getLogRecordFactory()

    def make_labelled_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (label := current_label()) and isinstance(record.msg, str | Exception):
            record.msg = f"[{label.replace('%', '%%') if record.args else label}] {record.msg}"
        return record

    logging.setLogRecordFactory(make_labelled_record)


def _one_line(name: object) -> str:
    """Ids come from users' files and names from models, so neither may break a log into lines."""
    text = str(name)[:_MAX_NAME_CHARS]
    return text if text.isprintable() else ascii(text)
