"""The order of an episode's calls: what each must wait for, when they are started together."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from toolshed.errors import ToolFault
from toolshed.tool_result import Outcome


@dataclass(eq=False)
class OrderedCall:
    """A call's place in the order in which the model wrote its calls."""

    number: int
    name: str = ""
    arguments: Any = None
    stores: tuple[str, ...] = ()
    acts_on: str | None = None  # the tool whose side effects or session must keep their order
    runs_code: bool = False  # and so may act on any tool
    acting: bool = False  # it has been sent, and may be changing the world
    outcome: Outcome = "fault"  # until it is known
    variables: list[str] = field(default_factory=list)
    images: list[int] = field(default_factory=list)
    stored: Future[None] = field(default_factory=Future)  # done once its variables are stored
    ended: Future[None] = field(default_factory=Future)  # done once its images are added too

    def may_store(self, names: Iterable[str]) -> bool:
        return any(fnmatchcase(name, pattern) for name in names for pattern in self.stores)

    def was_to_renew(self, variable: str, maker: OrderedCall | None) -> bool:
        """Whether this call was meant to store the variable that `maker` stored.

        A pattern such as `*_detections` does not say which variable, so then the call must be the same.
        """
        if variable in self.stores:
            return True
        if maker is None or maker.name != self.name or not self.may_store([variable]):
            return False
        return self.stores == ("*",) or _texts(maker.arguments) == _texts(self.arguments)

    def end(self) -> None:
        for step in (self.stored, self.ended):
            if not step.done():
                step.set_result(None)


def _texts(arguments: Any) -> list[str]:
    values = arguments.values() if isinstance(arguments, dict) else ()
    return sorted(value for value in values if isinstance(value, str))


async def after(needed: list[OrderedCall], step: Literal["stored", "ended"]) -> None:
    """Wait for the calls that this one builds on. Their fault is its fault too."""
    await wait(getattr(other, step) for other in needed)
    if any(other.outcome == "fault" for other in needed):
        raise ToolFault("It needs the result of an earlier call, which failed.")


async def wait(steps: Iterable[Future[None]]) -> None:
    for step in list(steps):
        if not step.done():
            await asyncio.shield(asyncio.wrap_future(step))
