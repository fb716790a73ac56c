"""What clients, pools and workers send each other. Raise `config.PROTOCOL` with any change here.

A pool reads none of a call's or a result's bytes, so it needs no tool's dependencies.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar, cast

from toolshed.sdk.spec import ToolSpec
from toolshed.tool_result import Outcome

M = TypeVar("M")
INTERACTIVE, BATCH = 0, 1
PRIORITIES = {"interactive": INTERACTIVE, "batch": BATCH}
HEARTBEAT_S = 2.0  # the longest time between a client's heartbeats

#: Beyond the outcomes: `lost` means that an input is gone from the store, and `refused` a full queue.
Status = Outcome | Literal["lost", "refused"]
Source = Literal["computed", "merged", "cache", "disk"]


class Call(NamedTuple):
    """A tool call, from the client through the pool to the worker."""

    id: int
    method: str
    key: str  # equal for calls that must have equal results; empty if the method is impure
    arguments: dict[str, tuple[bytes, tuple[Any, ...]]]  # each one's pickle and its buffers' references
    priority: int
    image: str | None  # the hash of the `image` argument
    lost_ref: str | None  # the id of a lost buffer, which an answer from the cache must not hold
    shared_memory: bool = True  # whether the caller can read segments; a transport clears it
    episode: str = ""  # for a call that needs a session, the id of its episode
    revision: str = ""  # the revision of the tool that its episode uses; empty for the newest
    may_move: bool = False  # the tool has not answered the episode yet, so one with the same schemas will do
    label: str = ""  # the caller's sample and call, for the worker's log lines


class Blob(NamedTuple):
    """A large buffer of a result."""

    key: str
    ref: Any
    size: int


class Fault(NamedTuple):
    text: str
    side_effects: bool | None


NOT_STORED = Fault(
    "The result could not be stored: Ray's object store and its spill disk are full. Free some disk space, "
    "lower the tools' cache_mb, or run fewer episodes at once.",
    None,
)


class Answer(NamedTuple):
    """What came of a call. Callers of the same pure call share one."""

    status: Status
    body: Any = None  # a `Fault`, the ids of `lost` inputs, or else the bytes from `payloads.pack_result`
    blobs: tuple[Blob, ...] = ()
    from_disk: bool = False
    blameless: bool = False  # a failure of a model's code, or of a tool that it called: not this replica's


class Reply(NamedTuple):
    """An `Answer` for one caller, with the fields of its `CallInfo`."""

    call_id: int
    status: Status
    body: Any = None
    blobs: tuple[Blob, ...] = ()
    queue_s: float = 0.0
    run_s: float = 0.0
    source: Source = "computed"
    attempts: int = 0
    worker: str = ""
    node: str = ""
    revision: str = ""
    kept_s: float = 0.0


class ExchangeRequest(NamedTuple):
    """Client to pool."""

    calls: list[Call]
    mailbox: str  # the client's name for the place where its replies wait
    resumes: bool  # the pool should already have calls in this mailbox
    cancelled: list[int]
    wants_room: bool  # the client has calls that wait for room in the queue


class ExchangeResponse(NamedTuple):
    """Pool to client."""

    replies: list[Reply]
    room: list[int]  # how many more calls the queue of each priority takes


class Heartbeat(NamedTuple):
    """Client to pool, every few seconds."""

    client: str
    episodes: list[str]  # those that are open, and have asked this pool for a session
    used: set[str]  # the revisions of the tool that have answered its open episodes
    offered: set[str]  # the revisions that its open episodes began with, or that its next would


class Usage(NamedTuple):
    """A measurement of a worker's memory."""

    memory_bytes: int = 0  # gained since the tool loaded; measured only for a tool with sessions
    gpu_peak_bytes: int = 0
    largest_session: str = ""  # its episode's id


class RunResponse(NamedTuple):
    """Worker to pool, for a list of calls."""

    answers: list[Answer]
    seconds: float
    usage: Usage | None = None  # if there is a new one
    kept_s: float = 0.0  # as in `CallInfo`


@dataclass(frozen=True)
class Loaded:
    """A worker has built its tool."""

    spec: ToolSpec
    version: str
    fingerprints: dict[str, str]  # of each module and file that it was loaded from, for a run's identity
    pid: int
    node: str
    revision: str = ""  # equal for workers that were loaded from the same code, weights and arguments
    contents: dict[str, str] = field(default_factory=dict)  # the hashes that replicas must agree on


@dataclass(frozen=True)
class Broken:
    """The tool could not load, or memory or the device failed. The worker is of no more use."""

    cause: str
    out_of_memory: bool = False


def argument_refs(calls: Iterable[Call]) -> list[Any]:
    return [ref for call in calls for _, refs in call.arguments.values() for ref in refs]


def result_refs(results: Iterable[Answer | Reply]) -> list[Any]:
    return [blob.ref for result in results for blob in result.blobs]


def flatten(message: Any) -> Any:
    """A request or response as plain tuples, which pickle several times faster. Other values pass through."""
    if not isinstance(message, tuple):
        return message
    items, *others = message
    return [*map(tuple, items)], *others


def unflatten(kind: Callable[..., M], item_kind: Any, flat: Any) -> M:
    """The message again, of `kind`, whose first field is a list of `item_kind`."""
    if not isinstance(flat, tuple):
        return cast(M, flat)
    items, *others = flat
    return kind([*map(tuple.__new__, itertools.repeat(item_kind), items)], *others)  # `_make`, but quicker
