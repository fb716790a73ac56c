"""The one runner. It gives every pipeline its concurrency, progress, retries, resume, shards and records.

A pipeline says what its samples are, what to do with one, and what they add up to:

    class Ask(Pipeline[Row]):
        def samples(self):
            yield from read_rows(self.cfg.data.path)          # each has a unique, stable `.id`

        async def process(self, sample, attempt):
            attempt.record["input"] = {"question": sample.question}
            image = await asyncio.to_thread(load_image, sample.path)    # never block the loop
            episode = attempt.episode(images=[image])                   # its calls and images get recorded
            result = await episode.acall("detector.detect_all", {"image_index": 0, "obj_name": "cup"})
            attempt.record["output"] = {"cups": len(result.value)}

        def summarize(self, run, summary):
            summary["headline"]["cups"] = sum(r["output"].get("cups", 0) for r in run.records())

`Ask(cfg).check()` is cheap and comes before any cluster; `Ask(cfg).run(toolkit)` returns the summary.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar, cast, get_args

from omegaconf import DictConfig, OmegaConf

from toolshed._util.coroutines import run_sync
from toolshed._util.files import write_json
from toolshed._util.settings import parse_settings
from toolshed.errors import ConfigError, InputError, ToolFault
from toolshed.records import Record, RunFolder, RunWriter, Status, redact, shard_path
from toolshed.records.resume import check_resume, in_words
from toolshed.records.writer import amend_run
from toolshed.run_settings import RunnerSettings, deciding_settings, tool_settings
from toolshed.sdk.spec import schema_hash
from toolshed.tracing import TracingSettings, open_tracer

from .attempt import Attempt, run_sample
from .identity import configured_provider, model_identity, tools_identity
from .progress import Progress, printable
from .toolkit_watch import ToolkitWatch, add_tool_health

if TYPE_CHECKING:
    from toolshed import ToolkitClient
    from toolshed.agent import Provider

__all__ = ["Attempt", "Pipeline", "Sample"]

_log = logging.getLogger(__name__)

#: The run stops when this many samples in a row have failed for reasons that are not their own.
GIVE_UP_AFTER = 10


class Sample(Protocol):
    @property
    def id(self) -> str: ...


S = TypeVar("S", bound=Sample)


class Pipeline(ABC, Generic[S]):
    """Built from the whole config. Keep `__init__` cheap and free of data: `toolshed merge` uses it too.

    `pipeline.concurrency` is the number of samples in flight, and `pipeline.retries` the number of reruns
    after a `ToolFault`. A resume compares `tools`, `pipeline`, `data` and `policy`, and the identities of the
    model and the tools.
    """

    #: The class that checks each part of the config, such as `{"data": DataSettings}`. Its fields that are
    #: marked `Operational` may change when a run resumes.
    settings_types: ClassVar[Mapping[str, type]] = {}
    #: Patterns of more keys that may change, such as `data.cache_*`.
    operational: ClassVar[tuple[str, ...]] = ()

    def __init__(self, cfg: DictConfig) -> None:
        self.cfg = cfg
        self.config = cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=True))
        self.name = type(self).__name__.lower()
        own = parse_settings(RunnerSettings, self.config.get("pipeline"), "pipeline")
        self.concurrency, self.retries = own.concurrency, own.retries
        self._repeat_side_effects = bool(own.repeat_side_effects)
        shard = self.config.get("shard") or {}
        self.shard_index: int = shard.get("index") or 0
        self.shard_count: int = shard.get("count", 1)

    @abstractmethod
    def samples(self) -> Iterable[S]:
        """Every sample, lazily, and always in one order. It is read in a thread, so it may block."""

    @abstractmethod
    async def process(self, sample: S, attempt: Attempt) -> None:
        """Do one sample and fill in `attempt.record`, whose shape is `toolshed.records.Record`.

        `ToolFault` reruns the sample, unless it has had an outside effect. `InputError` records it as bad
        input. `ConfigError` ends the run. Any other exception is recorded with the status `error`.
        """

    @abstractmethod
    def summarize(self, run: RunFolder, summary: dict[str, Any]) -> None:
        """Add to `summary` and its `headline`, and write the report, from `run.records()` alone.

        `summary` already has `complete`, `exit_code`, `samples` (counts by status) and `tools` (outcomes).
        """

    def count(self) -> int | None:
        """How many samples there are, if that is cheap to know."""
        return None

    def observe(self, record: Record) -> None:
        """Override to see each new record as it is saved."""

    def has_enough(self) -> bool:
        """Override to end a run early: no more samples start, and those in flight finish."""
        return False

    def is_stale(self, record: Record) -> bool:
        """Whether a resumed run must make this record again, because its input has changed."""
        return False

    @contextlib.asynccontextmanager
    async def session(self, toolkit: ToolkitClient | None) -> AsyncIterator[None]:
        """Override to open what samples share, such as a model's client. Unused if all are done."""
        yield

    def provider(self) -> Provider | None:
        """The run's model. Override to return the one that `process` uses, so that its request is saved."""
        return configured_provider(self.config.get("policy"))

    def identities(self) -> Mapping[str, str | None]:
        """Override to name what else decides results but is no setting, each with a hash of it."""
        return {}

    def describe(self) -> dict[str, Any]:
        """More entries for `run.json`."""
        return {}

    def conclude(self, run: RunFolder, summary: dict[str, Any]) -> None:
        """Override to print results once the run has ended."""

    @property
    def folder(self) -> RunFolder:
        """Where this run, or this shard of it, writes."""
        if not self.config.get("out"):
            raise ConfigError("Give the run a folder: out=DIR.")
        return RunFolder(shard_path(str(self.config["out"]), self.shard_index, self.shard_count))

    def settings(self) -> dict[str, Any]:
        """What must be equal for a run to resume."""
        return deciding_settings(self.config, self)

    def check(self) -> None:
        """Raise a `ToolshedError` if the run cannot work. Extend it to check keys and data."""
        TracingSettings.parse(self.cfg.get("tracing"))
        check_resume(self.folder, {"settings": self.settings()}, self.config.get("accept_changes") is True)

    def run(self, toolkit: ToolkitClient | None) -> dict[str, Any]:
        """Do what is left to do, and return the summary. Raises `ToolFault` if it gave up early."""
        run, provider = self.folder, self._find_provider()
        info, watch = self._info(toolkit, provider), ToolkitWatch(toolkit, run)
        with (
            RunWriter(run, self.config, info, self.is_stale, self._repeat_side_effects) as writer,
            open_tracer(self.cfg.get("tracing"), run.path, run.config()) as tracer,
        ):
            total = self.count()
            share = None if total is None else len(range(self.shard_index, total, self.shard_count))
            with Progress(self.name, share, len(writer.done)) as progress:
                listeners = [_request_saver(run, provider), tracer.record, progress.advance, self.observe]
                try:
                    stopped = run_sync(self._work(toolkit, writer, listeners))
                except KeyboardInterrupt:
                    _log.warning("Stopping. Run the same command again; %s will resume.", run.path)
                    raise
            watch.save()
            summary = self.finish(run, stopped)
            tracer.finish(summary)
        if stopped:
            raise ToolFault(f"{stopped}\nMend that and run the same command again; {run.path} will resume.")
        self.conclude(run, summary)
        for caveat in summary.get("caveats", ()):
            print(printable(f"Note: {caveat}"))
        return summary

    def finish(self, run: RunFolder, stopped: str | None = None) -> dict[str, Any]:
        """Write `summary.json`, and whatever `summarize` writes, from the records. Needs no toolkit."""
        samples = dict.fromkeys(("total", *get_args(Status)), 0)
        outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        for record in run.records():
            samples["total"] += 1
            samples[record["status"]] += 1
            for call in record["calls"]:
                outcomes[call["name"]][call["outcome"]] += 1
        failed = samples["total"] - samples["ok"]
        complete = not failed and not stopped
        summary: dict[str, Any] = {
            "pipeline": self.name,
            "complete": complete,
            "exit_code": 0 if complete else 1,
            "stopped": stopped,
            "headline": {"samples": samples["ok"], "failed": failed},
            "samples": samples,
            "tools": {name: dict(outcomes[name]) for name in sorted(outcomes)},
        }
        if caveats := run.info().get("caveats"):
            summary["caveats"] = [in_words(caveat) for caveat in caveats]
        add_tool_health(run, summary)
        self.summarize(run, summary)
        # Lists of runs, sweeps' tables and W&B show the headline alone.
        if accepted := [caveat["samples"] for caveat in caveats or () if caveat["kind"] == "accepted"]:
            summary["headline"]["made_before_a_change"] = max(accepted)
        write_json(run.path / "summary.json", summary)
        return summary

    async def _work(
        self, toolkit: ToolkitClient | None, writer: RunWriter, listeners: Sequence[Callable[[Record], None]]
    ) -> str | None:
        """Run the samples that are left. Returns why it gave up, if it did."""
        waiting = self._waiting(frozenset(writer.done))
        running: set[asyncio.Task[Record]] = set()
        streak, stopped = 0, None

        async def one(sample: S) -> Record:
            record = await run_sample(sample, self.process, toolkit, self.retries, writer)
            for listener in listeners:
                listener(record)
            return record

        def take(number: int) -> list[S]:
            return [] if self.has_enough() else list(itertools.islice(waiting, number))

        batch = await asyncio.to_thread(take, self.concurrency)
        if not batch:
            return None
        async with self.session(toolkit):
            try:
                while running := running | {asyncio.create_task(one(sample)) for sample in batch}:
                    ended, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                    for record in sorted((task.result() for task in ended), key=lambda r: r["ended_at"]):
                        if record["status"] == "ok":
                            streak = 0
                        # A sample that failed before proves nothing, and must not bar the way on each resume.
                        elif record["status"] != "bad_input" and record["id"] not in writer.retried:
                            streak += 1
                        if streak == GIVE_UP_AFTER and not stopped:
                            stopped = f"Stopped after {streak} samples in a row failed: {record['error']}"
                    running -= ended
                    batch = [] if stopped else await asyncio.to_thread(take, len(ended))
            finally:
                for task in running:
                    task.cancel()
                await asyncio.gather(*running, return_exceptions=True)
        return stopped

    def _waiting(self, done: frozenset[str]) -> Iterator[S]:
        seen: set[str] = set()
        for position, sample in enumerate(self.samples()):
            if sample.id in seen:
                raise InputError(f"Two samples have the id {sample.id!r}. Give each its own.")
            seen.add(sample.id)
            if position % self.shard_count == self.shard_index and sample.id not in done:
                yield sample

    def _find_provider(self) -> Provider | None:
        """A subclass may have an attribute called `provider`, which then hides the method."""
        found: Any = self.provider() if callable(self.provider) else self.provider
        return found if hasattr(found, "identity") else None

    def _info(self, toolkit: ToolkitClient | None, provider: Provider | None) -> dict[str, Any]:
        """The entries of `run.json`. A model's server is asked here what it serves."""
        versions = toolkit.versions() if toolkit else {}
        model = model_identity(provider, self.config.get("policy") or {}) if provider else {}
        return {
            "pipeline": self.name,
            "shard": {"index": self.shard_index, "count": self.shard_count},
            "schema_hash": toolkit.schema_hash() if toolkit else schema_hash([]),
            "tools": redact(versions),
            **({"model": provider.model} if provider else {}),
            **self.describe(),
            "settings": self.settings(),
            "tool_settings": tool_settings(versions),
            "identity": model | tools_identity(versions) | dict(self.identities()),
        }


def _request_saver(run: RunFolder, provider: Provider | None) -> Callable[[Record], None]:
    """A listener that saves the first request to the model in `run.json`, once for the run."""
    is_saved = "request" in run.info()

    def save(record: Record) -> None:
        nonlocal is_saved
        if not is_saved and provider is not None and provider.first_request is not None:
            amend_run(run, request=provider.first_request)
            is_saved = True

    return save
