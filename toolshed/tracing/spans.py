"""A record as a tree of timed spans: the episode, its turns, and in each the model's reply and its calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from toolshed.records import Call, ImageRef, Record, Turn

_SERVING = ("outcome", "queue_s", "run_s", "source", "attempts", "worker", "node")


@dataclass
class Span:
    kind: str  # spans of one kind can be listed together
    label: str
    started_at: float
    ended_at: float
    inputs: dict[str, Any]
    output: dict[str, Any]
    error: str = ""
    children: list[Span] = field(default_factory=list)


def span_tree(record: Record, load: Callable[[ImageRef], Any]) -> Span:
    """The record's tree, with `load(ref)` in place of each image."""
    loaded = [load(ref) for ref in record["images"]]

    def images(positions: Iterable[Any]) -> dict[str, Any]:
        found = [loaded[i] for i in positions if type(i) is int and 0 <= i < len(loaded) and loaded[i]]
        return {"images": found} if found else {}

    def call_span(call: Call) -> Span:
        given = call["arguments"] if isinstance(call["arguments"], dict) else {"text": call["arguments"]}
        output = {"text": call["text"], "variables": call["variables"], **images(call["images"])}
        output |= {key: call.get(key) for key in _SERVING} | {"cache_hit": call["source"] != "computed"}
        return Span(
            "bad_call" if call["outcome"] == "bad_call" else call["name"],  # such a name can be anything
            call["name"],
            *_times(call, record),
            {"arguments": given, **images([given.get("image_index")])},
            output,
            "" if call["outcome"] in ("ok", "no_result") else f"{call['outcome']}: {call['text']}",
        )

    def turn_span(index: int, turn: Turn) -> Span:
        if index == 0:
            new = [{**m, "images": images(m.get("images", ())).get("images", [])} for m in prompt]
        else:
            new = [{"role": "tool", "text": c["text"], **images(c["images"])} for c in by_turn[index - 1]]
        made = [{"name": call["name"], "arguments": call["arguments"]} for call in by_turn[index]]
        output = {key: value for key, value in turn.items() if not key.endswith("_at")} | {"calls": made}
        model = Span("model", turn.get("model") or "model", *_times(turn, record), {"messages": new}, output)
        parts = [model, *map(call_span, by_turn[index])]
        start, end = min(part.started_at for part in parts), max(part.ended_at for part in parts)
        return Span("turn", f"turn {index + 1}", start, end, {}, {"text": turn["text"]}, children=parts)

    turns, prompt, calls = record.get("turns", []), record.get("messages", []), record["calls"]
    by_turn = [[call for call in calls if call.get("turn") == index] for index in range(len(turns))]
    children = [turn_span(index, turn) for index, turn in enumerate(turns)]
    children += [call_span(call) for call in calls if call.get("turn") not in range(len(turns))]
    returned = {position for call in calls for position in call["images"]}
    totals = {key: value for key, value in record.items() if key in ("status", "scores", "stop_reason")}
    return Span(
        "episode",
        record["id"],
        *_times(record, record),
        {"id": record["id"], **record["input"], **images(i for i in range(len(loaded)) if i not in returned)},
        {**record["output"], **totals},
        "" if record["status"] == "ok" else f"{record['status']}: {record.get('error', '')}",
        sorted(children, key=lambda span: span.started_at),
    )


def _times(part: Record | Turn | Call, record: Record) -> tuple[float, float]:
    """A call that was refused before it ran has no times of its own."""
    start = part["started_at"] or record["started_at"]
    return start, max(start, part["ended_at"] or start)
