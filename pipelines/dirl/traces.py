"""An evaluation that is run for its good trajectories, and ends when it has enough or has spent its limit."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from toolshed._util.files import write_json
from toolshed.agent import Message
from toolshed.agent.providers.api import ApiProvider
from toolshed.errors import ConfigError
from toolshed.records import Record, RunFolder

from ..evaluate.pipeline import Eval, Sample
from ..runner import Attempt
from .recipe import Teacher

if TYPE_CHECKING:
    from toolshed import ToolkitClient


def is_good(record: Record, keep: Mapping[str, float]) -> bool:
    """Whether a trajectory is fit to be imitated."""
    if record["status"] != "ok" or record["stop_reason"] != "answered":
        return False
    calls = record["calls"]
    robot = {(call["name"], call["outcome"]) for call in calls if call["name"].startswith("robot.")}
    return (
        record["scores"]["reward"] > keep.get(record["input"]["task"], keep["reward"])
        and sum(call["outcome"] == "ok" for call in calls) >= keep["calls"]
        and all(call["name"] and isinstance(call["arguments"], dict) for call in calls)
        and (not robot or ("robot.execute_grasp", "ok") in robot)
    )


@dataclass
class Spending:
    """Tokens by the turn, in a file of their own: the turns of an episode that fails are paid for too."""

    path: Path
    limit: Teacher | None = None
    input_tokens: int = 0
    output_tokens: int = 0

    def load(self) -> None:
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            with contextlib.suppress(ValueError):  # a line that a crash tore
                self._count(*json.loads(line))

    def add(self, input_tokens: int, output_tokens: int) -> None:
        self._count(input_tokens, output_tokens)
        with self.path.open("a") as file:
            file.write(f"[{input_tokens}, {output_tokens}]\n")

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def dollars(self) -> float | None:
        if self.limit is None or (price := self.limit.price).input is None or price.output is None:
            return None
        return (self.input_tokens * price.input + self.output_tokens * price.output) / 1e6

    @property
    def is_limited(self) -> bool:
        return bool(self.limit and (self.limit.max_tokens or self.limit.max_dollars))

    @property
    def exhausted(self) -> bool:
        if self.limit is None:
            return False
        pairs = ((self.tokens, self.limit.max_tokens), (self.dollars, self.limit.max_dollars))
        return any(most is not None and (spent or 0) >= most for spent, most in pairs)

    def _count(self, input_tokens: int, output_tokens: int) -> None:
        self.input_tokens += input_tokens
        self.output_tokens += output_tokens


class Traces(Eval):
    """Its folder is an ordinary one of `toolshed eval`. A record's `input.rank` is its place in line."""

    def __init__(
        self, cfg: DictConfig, keep: Mapping[str, float], wanted: int | None, limit: Teacher | None = None
    ) -> None:
        super().__init__(cfg)
        self.name = "eval"
        self.good = 0
        self.spending = Spending(self.folder.path / "usage.jsonl", limit)
        self._keep, self._wanted = keep, wanted
        self._ranks: dict[str, int] = {}

    def run(self, toolkit: ToolkitClient | None) -> dict[str, Any]:
        self.spending.load()
        kept = (record for _, record in self.folder.lines() if record and is_good(record, self._keep))
        self.good = sum(not self.is_stale(record) for record in kept)
        return super().run(toolkit)

    def samples(self) -> Iterator[Sample]:
        for rank, question in enumerate(self._data.mixed()):
            self._ranks[question.id] = rank
            yield Sample(question.id, question, 0)

    def on_message(self, message: Message) -> None:
        if message.role != "assistant":
            return
        provider, usage = self._provider, message.usage
        if self.spending.is_limited and isinstance(provider, ApiProvider) and not usage.total_tokens:
            raise ConfigError(
                f"The server of {provider.model} reports no token counts, so no spending limit can hold."
            )
        self.spending.add(usage.input_tokens, usage.output_tokens)

    async def process(self, sample: Sample, attempt: Attempt) -> None:
        await super().process(sample, attempt)
        attempt.record["input"]["rank"] = self._ranks[sample.id]

    def observe(self, record: Record) -> None:
        self.good += is_good(record, self._keep)

    def has_enough(self) -> bool:
        return self.spending.exhausted or (self._wanted is not None and self.good >= self._wanted)

    def summarize(self, run: RunFolder, summary: dict[str, Any]) -> None:
        if self.has_enough():  # then the questions that were not asked are not missing
            write_json(run.path / "run.json", run.info() | {"expected_samples": summary["samples"]["total"]})
        super().summarize(run, summary)

    def conclude(self, run: RunFolder, summary: dict[str, Any]) -> None:
        pass
