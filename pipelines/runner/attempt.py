"""One sample: its attempts, and the record of the last."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import toolshed
from toolshed._util.log_context import sample_context
from toolshed._util.tracebacks import traceback_text
from toolshed.errors import ConfigError, InputError, MissingExtra, StartError, ToolFault, ToolshedError
from toolshed.records import Call, Record, RunWriter, Status, redact_text
from toolshed.runtime.episode.retry import Retries

if TYPE_CHECKING:
    from toolshed import Episode, ToolkitClient
    from toolshed.records import Blobs
    from toolshed.runtime.episode.episode import CallRecord

_log = logging.getLogger(__name__)


class Attempt:
    """One try at one sample. A rerun gets a fresh one.

    Attributes:
        record: What will be saved. Fill in `input`, `output` and whatever else; PIL images and NumPy values
            may stand anywhere. `calls` and `images` come from the episode unless they are set here.
        toolkit: None in a run with no tools.
        blobs: The run's images.
        had_side_effects: Set it before an outside effect that no episode sees, to rule out a rerun.
    """

    def __init__(self, toolkit: ToolkitClient | None, blobs: Blobs) -> None:
        self.toolkit = toolkit
        self.blobs = blobs
        self.record: dict[str, Any] = {"input": {}, "output": {}}
        self.had_side_effects = False
        self._episode: Episode | None = None

    def episode(self, **options: Any) -> Episode:
        """Open the sample's one `Episode` with these options. The runner records and closes it."""
        if self._episode is not None:
            raise RuntimeError("An attempt has one episode.")
        self._episode = toolshed.Episode(self.toolkit, **options)
        return self._episode

    async def _collect(self) -> None:
        if (episode := self._episode) is not None:
            self.had_side_effects |= episode.had_side_effects
            if "calls" not in self.record:
                self.record["calls"] = [call_entry(call) for call in episode.calls]
            if "images" not in self.record:
                self.record["images"] = await asyncio.to_thread(lambda: episode.images)  # this loads them

    def _close(self) -> None:
        if self._episode is not None:
            self._episode.close()


def call_entry(call: CallRecord) -> Call:
    """One of `episode.calls` as a record holds it."""
    entry: Call = {
        "name": call.name,
        "arguments": call.arguments,
        "outcome": call.outcome,
        "text": call.text,
        "variables": list(call.variables),
        "images": list(call.images),
        "started_at": call.started_at,
        "ended_at": call.ended_at,
        "queue_s": round(call.info.queue_s, 6),
        "run_s": round(call.info.run_s, 6),
        "source": call.info.source,
        "attempts": call.info.attempts,
        "worker": call.info.worker,
        "node": call.info.node,
    }
    if call.info.kept_s:
        entry["kept_s"] = round(call.info.kept_s, 6)
    if traceback := getattr(call.info, "traceback", ""):
        entry["traceback"] = traceback
    return entry


class _Ending(NamedTuple):
    """How a step of an attempt ended."""

    status: Status = "ok"
    error: str = ""
    traceback: str = ""


async def run_sample(
    sample: Any,
    process: Callable[[Any, Attempt], Awaitable[None]],
    toolkit: ToolkitClient | None,
    retries: int,
    writer: RunWriter,
) -> Record:
    """Try a sample until it needs no rerun, and append its record."""
    policy = Retries(retries)
    while True:
        attempt, started_at = Attempt(toolkit, writer.run.blobs), time.time()
        try:
            with sample_context(sample.id):
                processing = await _ending_of(process(sample, attempt))
                collecting = await _ending_of(attempt._collect())
            status, error, traceback = collecting if processing.status == "ok" else processing
        finally:
            attempt._close()
        if not await policy.again(faulted=status == "fault", had_side_effects=attempt.had_side_effects):
            break
    head = {"id": sample.id, "status": status, "attempts": policy.attempts}
    times = {"started_at": started_at, "ended_at": time.time()}
    record: dict[str, Any] = head | times | {"images": [], "calls": []} | attempt.record | head
    if attempt.had_side_effects:
        record["had_side_effects"] = True
    if status != "ok":
        record.pop("scores", None)
        record["error"] = redact_text(error)
        record |= {"traceback": traceback} if traceback else {}
    return await asyncio.to_thread(writer.append, record)


async def _ending_of(work: Awaitable[None]) -> _Ending:
    try:
        await work
    except (ConfigError, MissingExtra):
        raise
    except InputError as error:
        return _Ending("bad_input", str(error))
    except (ToolFault, StartError, MemoryError) as error:
        return _Ending("fault", str(error) or type(error).__name__, _cause_of(error))
    except ToolshedError as error:
        return _Ending("error", str(error), _cause_of(error))
    except Exception as error:
        _log.exception("The pipeline raised")
        return _Ending("error", f"{type(error).__name__}: {error}", traceback_text(error))
    return _Ending()


def _cause_of(error: BaseException) -> str:
    """Toolshed's own errors need no traceback, but the exception that one wraps does, such as a scorer's."""
    return traceback_text(error.__cause__) if error.__cause__ else ""
