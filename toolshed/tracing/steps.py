"""A trainer's rollouts, summed up by training step."""

from __future__ import annotations

from collections import Counter, defaultdict
from statistics import fmean
from typing import Any

from toolshed.records import Record, RunFolder
from toolshed.scoring import TASKS


class RolloutTotals:
    """The figures of some rollouts."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._waited = 0.0
        self._rewards: dict[tuple[int, str], list[float]] = defaultdict(list)
        self._metrics: dict[str, list[float]] = defaultdict(list)  # of users' scorers, besides the reward

    def add(self, record: Record) -> None:
        self._counts.update({"rollouts": 1, record["status"]: 1, "retries": record["attempts"] - 1})
        for call in record["calls"]:
            self._counts.update(["calls", f"calls_{call['outcome']}"])
            self._counts["hits"] += call["source"] != "computed"
        self._waited += tool_wait(record)
        if "scores" in record:
            self._rewards[record["step"], record["group"]].append(record["scores"]["reward"])
            self._counts["doubtful_units"] += bool(record["output"].get("doubtful_unit"))
            if record["input"].get("task") not in (None, *TASKS):
                for name in record["scores"].keys() - {"reward", "readable", "passed"}:
                    self._metrics[name].append(record["scores"][name])

    def figures(self) -> dict[str, float]:
        counts, rollouts = self._counts, self._counts["rollouts"]
        found = {"rollouts": rollouts, "faults": counts["fault"], "retries": counts["retries"]}
        figures: dict[str, float] = {**found, "errors": counts["error"]}
        if rollouts:
            figures |= {
                "calls_per_rollout": counts["calls"] / rollouts,
                "tool_wait_s": self._waited / rollouts,
            }
        if calls := counts["calls"]:
            figures["cache_hit_rate"] = counts["hits"] / calls
            figures |= {
                f"{kind}_rate": counts[f"calls_{kind}"] / calls for kind in ("bad_call", "tool_error")
            }
        if self._rewards:
            figures["reward"] = fmean(reward for group in self._rewards.values() for reward in group)
        if groups := [group for group in self._rewards.values() if len(group) > 1]:
            figures["equal_reward_groups"] = fmean(min(group) == max(group) for group in groups)
        if counts["doubtful_units"]:
            figures["doubtful_units"] = counts["doubtful_units"]
        return figures | {f"scorer_{name}": fmean(values) for name, values in sorted(self._metrics.items())}


def tool_wait(record: Record) -> float:
    """The seconds in which at least one of its calls was under way."""
    total = reached = 0.0
    for start, end in sorted((call["started_at"], call["ended_at"]) for call in record["calls"]):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def is_validation(record: Record) -> bool:
    return bool(record["input"].get("validation"))


def summarize(run: RunFolder) -> dict[str, Any]:
    """The `summary.json` of a folder of rollouts, with a row of `table` for each step."""
    whole = RolloutTotals()
    steps: dict[tuple[int, bool], RolloutTotals] = defaultdict(RolloutTotals)
    for _, record in run.lines():
        if record and "step" in record:
            whole.add(record)
            steps[record["step"], is_validation(record)].add(record)
    table = [
        {"step": step, "split": "validation" if validation else "training", **each.figures()}
        for (step, validation), each in sorted(steps.items())
    ]
    return {
        "pipeline": "rollouts",
        "complete": True,
        "exit_code": 0,
        "headline": whole.figures(),
        "table": table,
    }
