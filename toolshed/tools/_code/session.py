"""One episode's kernel: its cells, and which of the episode's variables and images it already has."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import pydantic
from PIL.Image import Image

from toolshed.errors import BadCall, StartError, ToolFault
from toolshed.runtime.episode.code_calls import ToolRequest
from toolshed.runtime.episode.provenance import Origin
from toolshed.sandbox.bridge import Bridge
from toolshed.sandbox.cell import Cell
from toolshed.sandbox.kernel import Kernel, Run
from toolshed.sdk.spec import ToolSpec
from toolshed.tool_result import ToolResult
from toolshed.tools._code.names import PRESET_NAMES, explicit_names, mentioned, words_of
from toolshed.tools._code.replies import Report, reply
from toolshed.values import safe as wire

_RESTARTED = "The interpreter was restarted, so the variables and functions of earlier code are gone."
_NOTES = 3
_OWN_NAMES = {*PRESET_NAMES, "images", "show", "final_answer"}


@dataclasses.dataclass(frozen=True)
class EpisodeView:
    """The episode as it is when a cell starts, from the hidden arguments of the call."""

    variables: Mapping[str, Any]
    origins: Mapping[str, Origin]
    images: Sequence[Image]
    specs: Mapping[str, ToolSpec]
    allowed: Collection[str] | None


class CodeSession:
    def __init__(self, kernel: Kernel, tool: str, stores_result: bool) -> None:
        self._kernel, self._tool, self._stores_result = kernel, tool, stores_result
        self._waiting: Cell | None = None  # the cell that is waiting for a tool
        self._notes: list[str] = []
        self._forget()

    def _forget(self) -> None:
        self._words: set[str] = set()  # of all cells, since a function may use a name long after its cell
        self._copied: dict[str, Origin | None] = {}
        self._images_copied = 0
        self._has_own_result = False

    def run(self, code: str, mode: str, given: Mapping[str, Any] | None, episode: EpisodeView) -> ToolResult:
        """Start a cell. The result's value is a `ToolRequest` if the cell is waiting for `resume`."""
        self._notes = []
        if self._abort_waiting() and not self._kernel.is_open:
            self._forget()
            self._notes.append(_RESTARTED)
        words = words_of(code)
        values = self._new_variables(words, episode)
        request = {"code": code, "mode": mode, "cell": True, "values": values | explicit_names(given)}
        try:
            wire.encode(request)
        except wire.WireError as error:
            raise BadCall(f"The code and its variables cannot be sent to the sandbox. {error}") from None
        self._words |= words
        self._copied |= {name: episode.origins.get(name) for name in values}
        cell = Cell(episode.specs)
        bridge = Bridge(lambda: cell, self._tool, episode.allowed)
        images = episode.images[self._images_copied :] if "images" in self._words else ()
        return self._advance(cell, lambda: cell.start(functools.partial(self._work, request, images, bridge)))

    def resume(self, answer: ToolResult, note: str) -> ToolResult:
        cell, self._waiting = self._waiting, None
        if cell is None:
            raise ToolFault("No code of this episode is waiting for a tool.")
        # The code gets only a value, so the model would never learn why that is empty.
        why_empty = f"A tool found nothing: {answer.text[:300]}" if answer.outcome == "no_result" else ""
        self._notes += [each for each in (note, why_empty) if each and each not in self._notes]
        if isinstance(answer.value, dict):  # the tools' descriptions name their results as variables
            answer.value = answer.value | {k: v for k, v in answer.variables.items() if k not in answer.value}
        return self._advance(cell, lambda: cell.resume(answer))

    def close(self) -> None:
        self._abort_waiting()
        self._kernel.close()

    def _abort_waiting(self) -> bool:
        cell, self._waiting = self._waiting, None
        if cell is not None:
            cell.abort()
        return cell is not None

    def _new_variables(self, words: set[str], episode: EpisodeView) -> dict[str, Any]:
        """The stored values that the code may look at, and that the kernel has not had yet."""
        now, found = mentioned(words, episode.variables), {}
        for name in (now | (self._words & episode.variables.keys())) - _OWN_NAMES:
            origin = episode.origins.get(name)
            is_own = origin is not None and origin.function.startswith(f"{self._tool}.")
            if (is_own and self._has_own_result) or (name in self._copied and self._copied[name] == origin):
                continue
            with contextlib.suppress(*() if name in now else (wire.WireError,)):  # it may never be used
                if name not in now:
                    wire.encode(episode.variables[name])
                found[name] = episode.variables[name]
        return found

    def _work(self, request: dict[str, Any], images: Sequence[Image], bridge: Bridge) -> Run:
        for image in images:  # one at a time, since a video's frames together may be too large to send
            if (run := self._kernel.run({"image": image}, _no_calls)).error:
                return run
            self._images_copied += 1
        return self._kernel.run(request, bridge)

    def _advance(self, cell: Cell, step: Callable[[], ToolRequest | Run]) -> ToolResult:
        try:
            event = step()
            if isinstance(event, ToolRequest):
                self._waiting = cell
                return ToolResult(event, text="")
            report = self._report()
        except StartError as error:
            raise ToolFault(str(error)) from None
        if not self._kernel.is_open:
            self._forget()
            self._notes.insert(0, _RESTARTED)
        elif event.value is not None:
            self._has_own_result = True
        result = reply(event, self._stores_result, report, self._notes[:_NOTES])
        result.side_effects = False  # the episode has made the code's calls itself, and knows of theirs
        return result

    def _report(self) -> Report | None:
        if not self._kernel.is_open:
            return None
        try:
            return Report.model_validate(self._kernel.run({"report": True}, _no_calls).value)
        except pydantic.ValidationError:
            self._notes.append("What the code showed and changed could not be read.")
            return None


def _no_calls(*_: Any) -> Any:
    raise BadCall("Tools can be called only while a cell runs.")
