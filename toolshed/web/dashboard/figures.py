"""What the dashboard says about each pool, and which of them holds the work up."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from toolshed.runtime.cluster.server_record import Health
from toolshed.runtime.watcher import History

#: The figures cover this much of the past.
WINDOW_S = 10.0
#: A queue that is shorter than this on average is no bottleneck.
LEAST_QUEUE = 0.5
_FULLY_BUSY = 0.7
#: A tool is failing once this share of its latest calls have failed, and at least this many.
FAILING_SHARE, LEAST_FAILURES = 0.8, 3
_FAILURES = {
    "bad_call": "It refuses their arguments. Compare what its callers send with its schema.",
    "tool_error": "Its code raises an error. A failed call's reply has the error.",
    "fault": "Its workers break down. See the deaths below, and its log.",
}


@dataclass(frozen=True)
class Figures:
    replicas: int  # those that have loaded
    busy: float  # the share of their time spent running
    queued: float  # the mean length of the queue
    calls_per_s: float
    wait_s: float | None  # None, as the shares below, if no call was answered
    hits: float | None
    merged: float | None
    starting: int = 0  # the replicas that are loading
    recent: Counter[str] = field(default_factory=Counter)  # the outcomes of the latest calls
    is_failing: bool = False
    answers: bool = True  # whether its pool has reported just now


@dataclass(frozen=True)
class Verdict:
    tone: str
    title: str
    detail: str
    bottleneck: str | None = None


def figures(history: History, now: float, recent: Counter[str]) -> Figures:
    if history.state != "up":  # what it last reported is no longer so
        return Figures(0, 0.0, 0.0, 0.0, None, None, None, answers=False)
    failures = sum(recent[outcome] for outcome in _FAILURES)
    since = now - WINDOW_S
    samples = list(itertools.takewhile(lambda sample: sample.at > since, history.samples.newest_first()))
    seconds = sum(sample.seconds for sample in samples) or WINDOW_S
    calls = sum(sample.calls for sample in samples)
    up = running = 0.0
    for span in itertools.chain(history.open, history.ended.newest_first()):
        end = now if span.end is None else span.end
        if end <= since and span.state != "running":  # only a run can be logged later than it ended
            break
        if end > max(since, span.start) and span.state in ("available", "running"):
            inside = end - max(since, span.start)
            up += inside
            running += inside * (1 - span.idle_s / (end - span.start)) if span.state == "running" else 0
    return Figures(
        replicas=sum(span.end is None and span.state in ("available", "running") for span in history.open),
        busy=running / up if up else 0.0,
        queued=sum(sample.queued * sample.seconds for sample in samples) / seconds,
        calls_per_s=calls / seconds,
        wait_s=sum(sample.waited_s for sample in samples) / calls if calls else None,
        hits=sum(sample.hits for sample in samples) / calls if calls else None,
        merged=sum(sample.merged for sample in samples) / calls if calls else None,
        starting=sum(span.end is None and span.state == "starting" for span in history.open),
        recent=recent,
        is_failing=failures >= max(LEAST_FAILURES, FAILING_SHARE * recent.total()),
    )


def judge_absence(states: Sequence[str], health: Health | None, problem: str) -> Verdict | None:
    """Why no pool answers, if none does. `health` is that of a named server."""
    if "up" in states:
        return None
    if health is not None and health.state in ("starting", "ready"):
        title = "The server is starting" if health.state == "starting" else "The server does not answer yet"
        return Verdict("warn", title, f"It is {health.detail}. Calls wait for it.")
    if health is not None:
        return Verdict("bad", "The server is not running", f"It has stopped: {health.detail}.")
    if problem or (states and "silent" not in states):
        return Verdict("bad", "The toolkit is not running", problem or "Its pools have stopped.")
    return Verdict("warn", "The toolkit does not answer yet", "Its pools may be starting, or restarting.")


def judge(tools: Mapping[str, Figures]) -> Verdict:
    """Name a tool that fails, or else the one that callers lose most time waiting for.

    By Little's law, that is the one with the longest queue.
    """
    for name, tool in tools.items():
        if tool.is_failing:
            outcome = max(_FAILURES, key=tool.recent.__getitem__)
            share = f"{tool.recent[outcome]:,} of its last {tool.recent.total():,} calls ended in {outcome}."
            return Verdict("bad", f"{name} is failing", f"{share} {_FAILURES[outcome]}")
    name = max(tools, key=lambda name: tools[name].queued)
    worst = tools[name]
    if worst.queued >= LEAST_QUEUE:
        return Verdict("warn", f"{name} is the bottleneck", _reason(worst), name)
    if silent := [name for name, tool in tools.items() if not tool.answers]:
        return Verdict("warn", "Not every pool answers", f"There is no news from {', '.join(silent)}.")
    if down := [name for name, tool in tools.items() if not tool.replicas]:
        if all(tools[name].starting for name in down):
            return Verdict("warn", "Tools are starting", f"No replica is ready yet for {', '.join(down)}.")
        return Verdict("bad", "Not every tool is up", f"No replica is ready for {', '.join(down)}.")
    if not any(tool.calls_per_s or tool.busy for tool in tools.values()):
        return Verdict("faint", "Idle", f"No tool has been called in the last {WINDOW_S:.0f} seconds.")
    name = max(tools, key=lambda name: tools[name].busy)
    return Verdict(
        "good", "No bottleneck", f"Calls hardly queue. The busiest tool is {name}, at {tools[name].busy:.0%}."
    )


def _reason(tool: Figures) -> str:
    queue = f"Its queue averages {tool.queued:,.1f} calls"
    if not tool.replicas:
        return f"{queue}, and no replica is ready."
    if tool.wait_s is not None:
        wait = f"{tool.wait_s:.1f} s" if tool.wait_s >= 1 else f"{tool.wait_s * 1000:.0f} ms"
        queue += f", those answered lately waited {wait}"
    replicas = "its replica is" if tool.replicas == 1 else f"its {tool.replicas} replicas are"
    advice = " Raise its num_actors or max_actors." if tool.busy >= _FULLY_BUSY else ""
    return f"{queue}, and {replicas} {tool.busy:.0%} busy.{advice}"
