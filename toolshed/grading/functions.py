"""Load a user's scorer, call it, and check what it returns."""

from __future__ import annotations

import asyncio
import hashlib
import inspect
import math
import numbers
import pkgutil
import reprlib
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from toolshed._util.files import plain
from toolshed._util.fingerprints import code_fingerprints
from toolshed.errors import ConfigError, ToolFault, ToolshedError
from toolshed.scoring import ScorerInput, Scores


class ScorerFault(ToolFault):
    """A scorer raised, or a judge gave no verdict. The sample has no score, which is not a score of 0."""


class InvalidScore(ToolshedError, ValueError):
    """A scorer returned something other than a reward from 0 to 1."""


class ScorerOutput(NamedTuple):
    scores: Scores
    details: dict[str, Any]  # whatever is not a number, such as a judge's reasons


class UserScorer:
    """The function at `module:function`. One that is not async runs in a thread, so it may block."""

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self._function: Callable[[ScorerInput], Any] = pkgutil.resolve_name(path)
        except Exception as error:  # importing runs the user's module
            raise ConfigError(
                f"Cannot import the scorer {path}: {type(error).__name__}: {error}. "
                "Its module must be installed, or in a folder on PYTHONPATH."
            ) from error
        try:
            inspect.signature(self._function).bind(None)
        except (TypeError, ValueError):
            raise ConfigError(f"The scorer {path} must be a function of one argument, the sample.") from None
        self.code_hash = hashlib.sha256(repr(code_fingerprints(self._function)).encode()).hexdigest()[:16]

    async def score(self, sample: ScorerInput) -> ScorerOutput:
        try:
            if inspect.iscoroutinefunction(self._function):
                returned = await self._function(sample)
            else:
                returned = await asyncio.to_thread(self._call, sample)
                returned = await returned if inspect.isawaitable(returned) else returned
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise ScorerFault(
                f"The scorer {self._path} raised {error!r} at {frame.filename}:{frame.lineno}."
            ) from error
        return self._checked(returned, sample)

    def _call(self, sample: ScorerInput) -> Any:
        try:
            return self._function(sample)
        except StopIteration as error:  # a future cannot carry it, and would never finish
            raise RuntimeError("StopIteration") from error

    def _checked(self, returned: Any, sample: ScorerInput) -> ScorerOutput:
        given = dict(returned) if isinstance(returned, Mapping) else {"reward": returned}
        scores: Scores = {"readable": bool(sample.answer)}
        details = {}
        for name, value in given.items():
            if isinstance(value, bool | np.bool_):
                scores[str(name)] = bool(value)
            elif isinstance(value, numbers.Real) and math.isfinite(value):
                scores[str(name)] = float(value)
            else:
                details[str(name)] = plain(value)
        if not 0 <= scores.get("reward", math.nan) <= 1:
            raise InvalidScore(
                f"The scorer {self._path} returned {reprlib.repr(returned)}. It must return a reward from "
                '0 to 1, or a dict with one under "reward".'
            )
        return ScorerOutput(scores | {"reward": float(scores["reward"])}, details)
