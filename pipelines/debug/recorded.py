"""What a run folder says about one sample: its record, its tools, and how its episode began."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from toolshed.errors import ConfigError, InputError
from toolshed.records import REDACTED, Call, Record, RunFolder
from toolshed.records.ids import choose_ids
from toolshed.records.lines import read_lines
from toolshed.results.questions import question_images, shown_schemas
from toolshed.sdk.names import dotted

from ..annotate.inputs import LoadedPhoto
from ..annotate.working_copy import WorkingCopy

_SHOWN_IDS = 8


def find_record(run: RunFolder, name: str) -> Record:
    """Also one that a resume has set aside, if the sample has no newer record."""
    run.info()
    paths = (run.path / "retried.jsonl", run.records_path)
    places = {
        line.record["id"]: (path, line.offset) for path in paths for line in read_lines(path) if line.record
    }
    ids = [name] if name in places else choose_ids([name], places, str(run.path))
    if len(ids) > 1:
        raise ConfigError(
            f"{name} names {len(ids)} samples. Choose one: {', '.join(sorted(ids)[:_SHOWN_IDS])}."
        )
    record = next(read_lines(*places[ids[0]])).record
    assert record is not None
    return record


def reached_a_tool(call: Call) -> bool:
    """False for a call that the turn loop refused, or that could not be read."""
    return call.get("attempts") != 0 or call["outcome"] == "fault"


def tool_of(call: Call) -> str:
    return dotted(str(call["name"])).partition(".")[0]


def tools_for(run: RunFolder, record: Record, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The part of the run's tool set, or of a `given` one, that the record's calls need."""
    recorded = run.info().get("tools") or {}
    every = given or {
        key: {"import_path": t.get("import_path"), "args": t.get("args")} for key, t in recorded.items()
    }
    if not every:
        raise InputError(f"{run.path} does not name its tools. Give them with --tools NAME_OR_FILE.")
    called = {tool_of(call) for call in record["calls"] if reached_a_tool(call)}
    # A tool may go by another name than its key, code may call any tool, and a wrong name lists them all.
    needs_all = "code_executor" in called or not called <= every.keys()
    tools = {key: tool for key, tool in every.items() if needs_all or key in called}
    for key, tool in tools.items():
        if REDACTED in repr(tool):
            raise ConfigError(
                f"A secret among the arguments of {key} was not saved in the run. Give the tool set with "
                "--tools NAME_OR_FILE."
            )
    return tools


def episode_options(run: RunFolder, record: Record) -> dict[str, Any]:
    """The arguments of `Episode` with which the pipeline began this sample."""
    info, images = run.info(), [run.blobs.open_with_depth(ref) for ref in question_images(record)]
    if info.get("pipeline") == "annotate" and "turns" not in record:
        most = run.config()["pipeline"].get("working_pixels")
        copies = [WorkingCopy(LoadedPhoto(image), most).image for image in images] if most else images
        return {"images": copies, "context": {"_draw": False, "_up": record["output"].get("up")}}
    allowed = [schema["function"]["name"] for schema in shown_schemas(info, record)]
    return {
        "images": images,
        "context": record["input"].get("extra"),
        "allowed": allowed if info.get("schemas") else None,
    }
