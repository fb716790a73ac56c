"""Which call stored each of an episode's variables, and which calls were to store one and failed."""

from __future__ import annotations

from typing import NamedTuple

from toolshed.errors import BadCall
from toolshed.runtime.episode.ordering import OrderedCall
from toolshed.runtime.episode.variables import Variables


class Origin(NamedTuple):
    """The call that stored a variable's latest value."""

    number: int
    function: str  # empty for a value that the episode was given


class Provenance:
    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._makers: dict[int, OrderedCall] = {}  # the calls that stored variables, by number
        self._failed: list[OrderedCall] = []  # the calls that can store variables, and failed

    def note_stored(self, call: OrderedCall) -> None:
        self._makers[call.number] = call

    def note_failed(self, call: OrderedCall) -> None:
        self._failed.append(call)

    def origins(self, call: OrderedCall) -> dict[str, Origin]:
        """Those of the variables that `call` sees."""
        numbers = {name: self._variables.stored_by(name, call.number) for name in self._variables}
        return {
            name: Origin(number, self._makers[number].name if number in self._makers else "")
            for name, number in numbers.items()
            if number is not None
        }

    def refuse_outdated(self, names: set[str], call: OrderedCall) -> None:
        """A robot must not move to an old pose because the call that was to plan a new one failed."""
        for name in names:
            if (made := self._variables.stored_by(name, call.number)) is None:
                continue
            since = [other for other in self._failed if made < other.number < call.number]
            if any(other.was_to_renew(name, self._makers.get(made)) for other in since):
                raise BadCall(
                    f"The last call that was to store ${name} gave none, so nothing was done. Store it "
                    f"again, or name an earlier value, such as ${name}_1."
                )
