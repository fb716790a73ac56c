from typing import Any

from toolshed.records.shapes import Call


def call_entry(call: Any) -> Call:
    """One of `episode.calls` as a record holds it."""
    return {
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
