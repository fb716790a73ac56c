"""What clients, pools and workers send each other: plain tuples, which pickle fastest.

A pool reads none of a call's or a result's bytes, so it needs no tool's dependencies.
"""

from __future__ import annotations

from typing import Any, Literal

from toolshed.tool_result import Outcome

INTERACTIVE, BATCH = 0, 1
PRIORITIES = {"interactive": INTERACTIVE, "batch": BATCH}
#: A pool's answer on a shortcut when a reply has an `ObjectRef`.
NEEDS_RAY = "ask again through Ray"

#: A large buffer: its key, its reference (an `ObjectRef` or a `Segment`) and its size.
Blob = tuple[str, Any, int]
#: Each argument's pickle and the references of its buffers.
Arguments = dict[str, tuple[bytes, tuple[Any, ...]]]
#: Client to pool: id, method, key (empty if impure), arguments, priority, hash of the image, and the id of
#: a lost `ObjectRef` that a cached answer must not hold.
Call = tuple[int, str, str, Arguments, int, str | None, str | None]
#: Beyond the outcomes: `lost` names inputs that are gone from the store, and `refused` means a full queue.
Status = Outcome | Literal["lost", "refused"]
#: A status, its body and the body's blobs. The body of `fault` is its text and `side_effects`, that of
#: `lost` the ids of `ObjectRef`s, and that of any other outcome comes from `payloads.pack_result`.
Answer = tuple[Status, Any, tuple[Blob, ...]]
#: Pool to client: the call's id, its answer, and the fields of its `CallInfo`.
Reply = tuple[int, Answer, tuple[Any, ...]]
#: Worker to pool: status, body, blobs, and whether the disk cache had it. A blob that waits to be taken
#: through Ray has None for its reference.
Done = tuple[Status, Any, list[Blob], bool]
