"""The prompts, calls and replies of a tool-use data set or a recorded run, whatever its layout."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from toolshed.agent import hermes
from toolshed.agent.messages import IMAGE_MARK
from toolshed.datasets.tables import SUFFIXES, read_table
from toolshed.errors import InputError
from toolshed.records import RunFolder
from toolshed.sdk.names import dotted

_COLUMNS = {"conversations", "messages", "trajectory", "output"}
_RESPONSE = re.compile(r"<tool_response>\n?(.*?)\n?</tool_response>", re.DOTALL)
_CHATML_TURN = re.compile(r"<\|im_start\|>(\w+)\n(.*?)(?=<\|im_end\|>|<\|im_start\|>|\Z)", re.DOTALL)


class Reply(NamedTuple):
    """A tool's reply, with the call that it answers."""

    function: str
    arguments: dict[str, Any]
    text: str


@dataclass
class Conversation:
    system: str = ""
    tools: Any = None  # function schemas that are kept apart from the system text, perhaps as JSON
    tools_prompt: str | None = None
    replies: list[Reply] = field(default_factory=list)
    unpaired: int = 0  # replies whose call cannot be told


def read_conversations(path: Path) -> Iterator[Conversation]:
    """Those of a run folder, of a file, or of every table in a folder or in its `data`."""
    if (path / "run.json").is_file():
        yield from _of_run(RunFolder(path))
        return
    for file in _files(path):
        for place, row in read_table(file, lambda names: bool(_COLUMNS & set(names))):
            try:
                yield _of_row(row)
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"{file}, {place} is no conversation ({error!r}). A row needs `conversations` or "
                    "`messages`, each with a role and its content, or verl's `input` and `output`."
                ) from None


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    for folder in (path / "data", path):
        tables = [p for p in sorted(folder.glob("[!.]*")) if p.suffix.lower() in SUFFIXES]
        if files := [p for p in tables if p.name != "dataset_info.json"]:
            return files
    raise InputError(f"{path} is no run folder and holds no data set. Name a JSON, JSONL or Parquet file.")


def _of_run(run: RunFolder) -> Iterator[Conversation]:
    info = run.info()
    for record in run.records():
        system = [message["text"] for message in record.get("messages", ()) if message["role"] == "system"]
        answered = [call for call in record["calls"] if call["outcome"] != "fault"]
        replies = [_reply(call, call["text"]) for call in answered]
        tools_prompt = info.get("prompt", {}).get("tools_prompt")
        yield Conversation("\n\n".join(system), info.get("schemas"), tools_prompt, replies)


def _of_row(row: Mapping[str, Any]) -> Conversation:
    found = Conversation(_text(row.get("system")), row.get("tools"))
    calls: list[Mapping[str, Any]] = []
    texts: list[str] = []

    def pair() -> None:
        if len(texts) == len(calls):
            found.replies += map(_reply, calls, texts)
        else:
            found.unpaired += len(texts)
        calls.clear()
        texts.clear()

    for turn in _turns(row):
        role, text = (
            str(turn.get("role") or turn["from"]).lower(),
            _text(turn.get("content", turn.get("value"))),
        )
        if role == "system":
            found.system = text
        elif role in ("assistant", "gpt", "function_call"):
            if texts or role != "function_call":
                pair()
            tagged = f"<tool_call>{text}</tool_call>" if role == "function_call" else text
            calls += turn.get("tool_calls") or map(vars, hermes.parse(tagged).tool_calls)
            texts += [response["text"] for response in turn.get("tool_responses") or ()]
        else:
            texts += _RESPONSE.findall(text) or ([text] if role in ("tool", "observation") else [])
    pair()
    return found


def _turns(row: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    if "<|im_start|>" in str(row.get("input")):  # a dump of verl's, in which the prompt opens the first turn
        turns = _CHATML_TURN.findall(row["input"] + row["output"])
        return [{"role": role, "content": text} for role, text in turns]
    listed = row.get("conversations") or row.get("messages") or row["trajectory"]
    return list(json.loads(listed) if isinstance(listed, str) else listed)


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return str(content or "")


def _reply(call: Mapping[str, Any], text: str) -> Reply:
    call = call.get("function") or call
    arguments = hermes.read_call(call["name"], call.get("arguments", call.get("args"))).arguments
    named = arguments if isinstance(arguments, dict) else {}
    return Reply(dotted(str(call["name"])), named, text.replace(IMAGE_MARK, ""))
