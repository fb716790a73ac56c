"""How a call's reply differs from the recorded one."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator

import numpy as np
from PIL import Image

from toolshed.images import to_rgb
from toolshed.records import Blobs, Call, Record
from toolshed.tool_result import ToolResult

_CUT = re.compile(r" \[\.\.\. cut from (\d+) characters \.\.\.\] ")
# The annotation chain gives each object an episode of its own, and replay runs them all in one.
_RENAMED = re.compile(r"\nEarlier values remain as .*$")


def differences(call: Call, result: ToolResult, record: Record, blobs: Blobs) -> Iterator[str]:
    """Lines that show what has changed; none if nothing has. A record keeps no variable's value."""
    if result.outcome != call["outcome"]:
        yield f"outcome: {call['outcome']} in the record, {result.outcome} now"
    recorded, text = (
        one if "turns" in record else _RENAMED.sub("", one) for one in (call["text"], result.text)
    )
    if not _is_same_text(recorded, text):
        lines = difflib.unified_diff(recorded.splitlines(), text.splitlines(), "recorded", "now", lineterm="")
        yield from [line for line in lines if not line.startswith("@@")] or ["text: its line endings differ"]
    if set(result.variables) != set(call["variables"]):
        before, now = (", ".join(sorted(names)) or "none" for names in (call["variables"], result.variables))
        yield f"variables: {before} in the record, {now} now"
    if "turns" in record and len(result.image) != len(call["images"]):
        yield f"images: {len(call['images'])} in the record, {len(result.image)} now"
    for index, image in zip(call["images"], result.image, strict=False):
        if change := _image_change(blobs.open(record["images"][index]), image):
            yield f"image {index}: {change}"


def _is_same_text(recorded: str, now: str) -> bool:
    """A long reply was recorded as the model got it, without its middle."""
    cut = next((found for found in _CUT.finditer(recorded) if int(found[1]) == len(now)), None)
    if cut is None:
        return recorded == now
    return now.startswith(recorded[: cut.start()]) and now.endswith(recorded[cut.end() :])


def _image_change(recorded: Image.Image, now: Image.Image) -> str:
    if recorded.size != now.size:
        return f"{recorded.width}×{recorded.height} in the record, {now.width}×{now.height} now"
    changed = (np.asarray(to_rgb(recorded)) != np.asarray(to_rgb(now))).any(axis=-1)
    return f"{changed.sum():,} of its {changed.size:,} pixels differ" if changed.any() else ""
