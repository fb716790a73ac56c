"""From a run's records to its summary: health first, then scores."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from statistics import fmean
from typing import Any

from toolshed.datasets import BENCHMARKS
from toolshed.datasets.benchmarks import PAPER_KEYS
from toolshed.records import RunFolder
from toolshed.results.lines import ResultLine, lines_of
from toolshed.results.questions import QuestionScores
from toolshed.results.tally import Tally
from toolshed.scoring import Estimate, estimate_mean, pass_at_k
from toolshed.scoring.statistics import estimate_metric


def expected_samples(info: Mapping[str, Any]) -> int | None:
    """How many samples a run, or a shard of one, is to have, from its `run.json`. Not every pipeline says."""
    if (total := info.get("expected_samples")) is None:
        return None
    shard = info.get("shard") or {"index": 0, "count": 1}
    return len(range(shard["index"], total, shard["count"]))


def add_results(run: RunFolder, summary: dict[str, Any], tally: Tally | None = None) -> None:
    """Add `health`, `table`, `metrics`, `repeats` and `notes`, and fill the `headline`.

    A caller that has read the records already gives their `tally`.
    """
    tally = tally or Tally(run.records())
    counts, warnings, questions = tally.counts, tally.warnings, tally.questions()
    samples = summary["samples"]
    expected = expected_samples(run.info()) or samples["total"]
    not_run = max(0, expected - samples["total"])
    if not_run:
        stopped = summary["stopped"] or f"{not_run:,} of {expected:,} samples have not run."
        summary.update(complete=False, exit_code=1, stopped=stopped)
    summary["health"] = {
        "expected": expected,
        "scored": samples["ok"],
        "faults": samples["fault"],
        "errors": samples["error"] + samples["bad_input"],
        "not_run": not_run,
        **counts,
        "doubtful_units": warnings.doubtful_units,
    }
    lines = lines_of(questions)
    summary["table"] = table = [_entry(line, questions) for line in lines]
    summary["repeats"] = _repeats(list(questions.values()))
    summary["metrics"] = _own_metrics(list(questions.values()))
    summary["notes"] = [*warnings.notes(), *_notes(questions, summary), *_checkpoint_notes(run)]

    headline: dict[str, float] = {"n": len(questions)}
    if table:
        headline |= {"score": table[-1]["value"], "low": table[-1]["low"], "high": table[-1]["high"]}
    headline |= {"failed": expected - samples["ok"], "unreadable": counts["unreadable"]}
    if warnings.doubtful_units:
        headline["doubtful_units"] = warnings.doubtful_units
    if summary["repeats"]:
        best = summary["repeats"]["pass_at"][-1]
        headline[f"pass@{best['k']}"] = best["value"]
    parts = {
        line.name: entry["value"] for line, entry in zip(lines[:-1], table, strict=False) if not line.detail
    }
    headline |= {name: value for name, value in parts.items() if len(parts) > 1 and name not in headline}
    headline |= {one["name"]: one["value"] for one in summary["metrics"] if one["name"] not in headline}
    summary["headline"] = {name: round(value, 2) for name, value in headline.items()}


def scaled(estimate: Estimate, scale: int = 100) -> dict[str, Any]:
    return asdict(estimate) | {
        key: round(scale * getattr(estimate, key), 6) for key in ("value", "low", "high")
    }


def _entry(line: ResultLine, questions: Mapping[str, QuestionScores]) -> dict[str, Any]:
    members = [questions[key] for key in line.ids]
    images = [one.image for one in members]
    corrected, published = (
        scaled(
            estimate_mean([one.mean(line.metric, variant) for one in members], images, line.weights),
            line.scale,
        )
        for variant in ("corrected", "published")
    )
    return {
        "name": line.name,
        **corrected,
        "published": published if published["value"] != corrected["value"] else None,
        "paper": line.paper,
    }


def _own_metrics(questions: list[QuestionScores]) -> list[dict[str, Any]]:
    """The mean of each metric that users' scorers gave besides the reward, where they gave it."""
    having: dict[tuple[str, str], list[QuestionScores]] = defaultdict(list)
    for one in questions:
        for name in one.own_metrics:
            having[one.task, name].append(one)
    several = len({scorer for scorer, _ in having}) > 1
    entries = []
    for (scorer, name), members in sorted(having.items()):
        values = [fmean(one.own_metrics[name]) for one in members]
        estimate = estimate_metric(values, [one.image for one in members])
        figures = scaled(estimate, 1) if estimate else {"value": fmean(values), "low": None, "high": None}
        entries.append({"name": f"{scorer}: {name}" if several else name, "n": len(members), **figures})
    return entries


def _repeats(questions: list[QuestionScores]) -> dict[str, Any] | None:
    """pass@k, and the share of groups whose rewards are all equal, from which GRPO learns nothing."""
    most = max((len(one.corrected) for one in questions), default=0)
    if most < 2:
        return None
    groups = [one for one in questions if len(one.corrected) == most]  # a fault may have left some short
    images = [one.image for one in groups]
    passes = [int(sum(one.values("passed"))) for one in groups]
    equal = [max(rewards := one.values("reward")) - min(rewards) < 1e-9 for one in groups]
    return {
        "samples": most,
        "pass_at": [
            {"k": k, **scaled(estimate_mean([pass_at_k(most, count, k) for count in passes], images))}
            for k in sorted({most, *(2**power for power in range(most.bit_length()))})
        ],
        "equal_rewards": scaled(estimate_mean(equal, images)),
    }


def _checkpoint_notes(run: RunFolder) -> Iterator[str]:
    info = run.info()
    if info.get("schemas") and (run.config().get("policy") or {}).get("name") in ("local", "served"):
        if not (trained := info.get("trained_schema_hash")):
            yield f"{info['model']} has no schema hash, so the tools were not checked against its training."
        elif trained != info["schema_hash"]:
            yield f"{info['model']} was trained with other tool schemas than this run's."


def _notes(questions: Mapping[str, QuestionScores], summary: Mapping[str, Any]) -> Iterator[str]:
    sizes = Counter(one.benchmark for one in questions.values())
    partial = {
        key: f"{key} {size} of {rows}"
        for key, size in sizes.items()
        if key in BENCHMARKS and (rows := BENCHMARKS[key].rows) not in (None, size)
    }
    if partial:
        whose = "The paper's" if partial.keys() <= set(PAPER_KEYS) else "Published"
        yield f"{whose} figures are over whole sets; this run scored {', '.join(partial.values())}."
    if summary["repeats"] and summary["repeats"]["equal_rewards"]["value"] == 100:
        yield "All groups have equal rewards. If the policy is greedy, raise policy.temperature."
