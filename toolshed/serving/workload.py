"""What a run's records say about its tools: how long each works for one prompt, at any number of rollouts."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from toolshed.errors import InputError
from toolshed.records import Record


@dataclass(frozen=True)
class ToolLoad:
    """One tool's part in the run, as means over its prompts."""

    calls: float  # of one rollout
    computed: float  # of all rollouts of a prompt: those calls that no merging or cache answered
    first_s: float  # what a prompt costs once, such as encoding its image
    call_s: float  # what each computed call costs beyond that
    workers: int  # how many answered in the run

    def seconds(self, rollouts: int, run_rollouts: float) -> float:
        """A prompt's work. Each further rollout adds as many computed calls as one did in the run."""
        if run_rollouts <= 1:  # the run shows nothing that rollouts would share
            return rollouts * (self.first_s + self.computed * self.call_s)
        first = min(self.calls, self.computed)
        added = (self.computed - first) / (run_rollouts - 1)
        return self.first_s + (first + added * (rollouts - 1)) * self.call_s


@dataclass(frozen=True)
class Workload:
    prompts: int
    rollouts: float  # of each prompt
    tools: dict[str, ToolLoad]  # by their keys in the tool set
    #: For each tool, the time that a rollout spends in other tools, before or after its calls of this one.
    elsewhere_s: dict[str, float]
    unmeasured: list[str]  # the tools all of whose calls a cache answered

    def busy_s(self, tool: str, prompts: int, rollouts: int, replicas: int) -> float:
        """How long the tool's busiest replica works in a step."""
        load = self.tools[tool]
        if prompts >= replicas:  # a prompt's calls stay with the replica that has its image
            return math.ceil(prompts / replicas) * load.seconds(rollouts, self.rollouts)
        spread = prompts * load.seconds(rollouts, self.rollouts) / replicas
        return max(spread, load.seconds(1, self.rollouts))

    def step_s(self, prompts: int, rollouts: int, replicas: Mapping[str, int]) -> float:
        """The time of a step whose rollouts start at once, without the model's own."""
        return max(
            self.busy_s(tool, prompts, rollouts, replicas[tool]) + self.elsewhere_s[tool]
            for tool in self.tools
        )


@dataclass
class _Batch:
    """The calls that one worker ran together. Each of their records has the time of the whole batch."""

    calls: int = 0
    kept_s: float = 0.0
    prompts: set[Hashable] = field(default_factory=set)
    ended_at: float = math.inf


def read_workload(records: Iterable[Record]) -> Workload:
    """Raises `InputError` if no worker computed a call."""
    prompts: Counter[Hashable] = Counter()
    batches: dict[str, dict[tuple[str, float], _Batch]] = defaultdict(lambda: defaultdict(_Batch))
    keys: dict[str, str] = {}  # by the name that a model calls the tool
    rollouts: list[list[set[str]]] = []  # each one's turns, as the tools that they called
    calls: dict[str, Counter[Hashable]] = defaultdict(Counter)  # each tool's, by prompt
    for record in records:
        if record["status"] != "ok":
            continue
        prompts[prompt := _prompt_of(record)] += 1
        served = [call for call in record["calls"] if call["worker"] or call["source"] != "computed"]
        rollouts.append(_turns(served))
        for call in served:
            calls[name := call["name"].partition(".")[0]][prompt] += 1
            if call["source"] == "computed" and call["run_s"] > 0:
                keys[name] = call["worker"].rpartition("/")[0]
                batch = batches[name][call["worker"], call["run_s"]]
                batch.calls, batch.ended_at = batch.calls + 1, min(batch.ended_at, call["ended_at"])
                batch.prompts.add(prompt)
                batch.kept_s = call.get("kept_s", 0.0)
    if not batches:
        raise InputError(
            "No call in this run was computed by a tool. Give a run whose tools had empty caches."
        )
    loads = {name: _load(each, calls[name], prompts) for name, each in batches.items()}
    latency = {
        name: (load.first_s + load.computed * load.call_s) / load.computed for name, load in loads.items()
    }

    def elsewhere_s(name: str, turns: list[set[str]]) -> float:
        return sum(max(latency.get(each, 0.0) for each in turn) for turn in turns if name not in turn)

    return Workload(
        len(prompts),
        len(rollouts) / len(prompts),
        {keys[name]: load for name, load in loads.items()},
        {keys[name]: fmean(elsewhere_s(name, turns) for turns in rollouts) for name in loads},
        sorted(calls.keys() - loads.keys()),
    )


def _prompt_of(record: Record) -> Hashable:
    if "group" in record:
        return record.get("step"), record["group"]
    return str(record["input"].get("question_id", record["id"]))


def _turns(calls: list[Any]) -> list[set[str]]:
    """The tools of each run of calls that were under way together."""
    turns: list[set[str]] = []
    reached = -math.inf
    for call in sorted(calls, key=lambda call: call["started_at"]):
        if call["started_at"] >= reached:
            turns.append(set())
        turns[-1].add(call["name"].partition(".")[0])
        reached = max(reached, call["ended_at"])
    return turns


def _load(
    batches: Mapping[tuple[str, float], _Batch], calls: Counter[Hashable], rollouts: Counter[Hashable]
) -> ToolLoad:
    """Fits each batch's time to its number of calls, and of prompts that its worker had not seen before."""
    seen: dict[str, set[Hashable]] = defaultdict(set)
    rows, times = [], []
    for (worker, seconds), batch in sorted(batches.items(), key=lambda item: item[1].ended_at):
        rows.append((len(batch.prompts - seen[worker]), batch.calls))
        times.append(seconds)
        seen[worker] |= batch.prompts
    (_, call_s), _, rank, _ = np.linalg.lstsq(np.array(rows, float), np.array(times), rcond=None)
    computed, total_s = sum(count for _, count in rows), sum(times)
    if rank < 2:  # the batches are all alike, as whole groups are, so only the tool's own timing can tell
        call_s = (total_s - sum(batch.kept_s for batch in batches.values())) / computed
    call_s = min(max(0.0, float(call_s)), total_s / computed)
    # A prompt that a warm cache answered whole will cost in a step what the others cost here.
    prompts = len(rollouts) * len(set().union(*seen.values())) / len(calls)
    first_s = (total_s - computed * call_s) / prompts
    return ToolLoad(calls.total() / rollouts.total(), computed / prompts, first_s, call_s, len(seen))
