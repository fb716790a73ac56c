"""The shape of a line of `records.jsonl`, which every pipeline writes and every viewer reads.

Times are Unix seconds. A writer may put a PIL image wherever an `ImageRef` belongs, and NumPy values
anywhere: the run folder converts them.
"""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypedDict

from toolshed.tool_result import Outcome

FORMAT_VERSION = 1

#: Only `ok` is a result. `bad_input`: the sample's files cannot be read. `fault`: the machinery failed on
#: every attempt. `error`: the pipeline itself raised. A resumed run tries all but `ok` again.
Status = Literal["ok", "bad_input", "fault", "error"]


class ImageRef(TypedDict):
    blob: str  # the file's path from the run folder: blobs/<hash>.png
    width: int
    height: int
    camera: NotRequired[dict[str, Any]]  # the fields of the `Camera` that the image carried
    depth: NotRequired[str]  # the measured depth that it carried, in metres: blobs/<hash>.tif


class Usage(TypedDict, total=False):
    input_tokens: int
    output_tokens: int


class Message(TypedDict):
    """A message of the prompt."""

    role: str
    text: str
    images: NotRequired[list[int]]  # positions in the record's `images`


class Turn(TypedDict):
    """One reply of the model. The calls that it made are those whose `turn` is its position."""

    text: str
    started_at: float
    ended_at: float
    raw: NotRequired[str]  # what the model wrote, before it was cut or parsed; absent if that is `text`
    reasoning: NotRequired[str]
    model: NotRequired[str]
    usage: NotRequired[Usage]


class Call(TypedDict):
    """One tool call and its reply."""

    name: str  # tool.method
    arguments: Any  # as written, with `$name` and `image_index`; the raw text if it was not JSON
    outcome: Outcome
    text: str
    variables: list[str]  # the names that it stored
    images: list[int]  # the images that it returned, as positions in the record's `images`
    started_at: float
    ended_at: float
    queue_s: float
    run_s: float
    source: str  # computed, merged, cache or disk
    attempts: int
    worker: str
    node: str
    kept_s: NotRequired[float]  # as in `CallInfo`
    turn: NotRequired[int]
    id: NotRequired[str]  # the model's own id of the call
    traceback: NotRequired[str]  # of the exception that the tool raised; the model saw only `text`


class Record(TypedDict):
    """One sample."""

    id: str
    status: Status
    attempts: int
    started_at: float
    ended_at: float
    input: dict[str, Any]  # what was asked: a file's name, a question and its truth
    output: dict[str, Any]  # what came out: objects, an answer
    images: list[ImageRef]  # by `image_index`: the inputs, then those that tools returned
    calls: list[Call]
    error: NotRequired[str]  # the cause, unless the status is `ok`
    traceback: NotRequired[str]  # of the exception behind `error`, if the pipeline or a scorer raised it
    sessions: NotRequired[dict[str, Any]]  # for each tool whose session was used, what closing it returned
    had_side_effects: NotRequired[bool]
    scores: NotRequired[dict[str, Any]]  # only ever with the status `ok`
    step: NotRequired[int]  # of a trainer's rollout: its training step,
    group: NotRequired[str]  # and what the rollouts of one prompt share within that step
    messages: NotRequired[list[Message]]  # this and the rest: episodes with a model
    turns: NotRequired[list[Turn]]
    stop_reason: NotRequired[str]
    usage: NotRequired[Usage]
