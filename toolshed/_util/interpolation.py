"""Limits on a config's `${...}`. OmegaConf has none, and 40 lines that each double the last never finish.

A reference's target may itself be computed, so its size cannot be read off the file. The references are
therefore measured as OmegaConf follows them.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from omegaconf.errors import InterpolationResolutionError
from omegaconf.grammar_visitor import GrammarVisitor

MAX_REFERENCES = 2_000
MAX_CHARACTERS = 2**20  # of all that the references stand for
MAX_CHAIN = 20  # references that lead to further references


@dataclass
class _Used:
    references: int = 0
    characters: int = 0
    chain: int = 0

    def check(self) -> None:
        for used, most, excess in (
            (self.references, MAX_REFERENCES, "are followed more than {:,} times"),
            (self.characters, MAX_CHARACTERS, "stand for more than {:,} characters"),
            (self.chain, MAX_CHAIN, "form a chain of more than {:,}"),
        ):
            if used > most:
                raise InterpolationResolutionError(
                    f"The config's ${{...}} references {excess.format(most)}. Write some of the values out."
                )


_used: contextvars.ContextVar[_Used | None] = contextvars.ContextVar("used", default=None)
_visit = GrammarVisitor.visitInterpolation


@contextlib.contextmanager
def limited_interpolation() -> Iterator[None]:
    """Inside, OmegaConf raises one of its own errors past the limits. Other code's configs are unaffected."""
    token = _used.set(_Used())
    try:
        yield
    finally:
        _used.reset(token)


def _measured_visit(visitor: GrammarVisitor, ctx: Any) -> Any:
    if (used := _used.get()) is None:
        return _visit(visitor, ctx)
    used.references += 1
    used.chain += 1
    try:
        used.check()
        value = _visit(visitor, ctx)
    finally:
        used.chain -= 1
    used.characters += len(str(value))
    used.check()
    return value


GrammarVisitor.visitInterpolation = _measured_visit  # type: ignore[method-assign, assignment]
