"""Settings that say how fast, where or how patiently work is done, and not what comes out of it."""

from __future__ import annotations

import inspect
import re
from typing import Annotated, Any, TypeVar

T = TypeVar("T")

_MARK = "toolshed: does not affect results"

#: Marks a constructor's parameter, or a field of a settings class, that may change when a run resumes:
#: `timeout: Operational[float] = 30`. Every setting without the mark must stay the same.
Operational = Annotated[T, _MARK]


def operational_names(kind: Any) -> set[str]:
    """The marked parameters and fields of a class and its bases, or the marked parameters of a function."""
    owners = [kind]
    if isinstance(kind, type):
        owners = [owner for base in kind.__mro__ for owner in (base, vars(base).get("__init__"))]
    # An annotation is matched as text: evaluating it would fail on names imported only for type checkers.
    return {
        name
        for owner in filter(callable, owners)
        for name, annotation in inspect.get_annotations(owner).items()
        if re.search(rf"\bOperational\[|{_MARK}", str(annotation))
    }
