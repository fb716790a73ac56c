"""`toolshed replay`: one record's calls again, on the tools as they are now, in this process."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Mapping
from typing import Any

from toolshed._util.log_context import labelled
from toolshed.errors import ConfigError, ToolFault, ToolshedError
from toolshed.records import Call, RunFolder
from toolshed.runtime.episode.episode import Episode
from toolshed.runtime.tool_sets import load_tool_configs
from toolshed.sdk.names import dotted
from toolshed.tool_result import ToolResult

from ..runner.progress import printable
from .debugger import DebuggedToolkit, Debugger
from .differences import differences
from .recorded import episode_options, find_record, reached_a_tool, tool_of, tools_for

_SHOWN_CHARS = 200


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    run = RunFolder(options.run)
    record, debugger = find_record(run, options.id), Debugger()
    calls = record["calls"]
    if options.stop_at is not None and not 1 <= options.stop_at <= len(calls):
        raise ConfigError(
            f"--break {options.stop_at}: {record['id']} has {len(calls)} calls, numbered from 1."
        )
    _say([f"{record['id']}: {len(calls)} calls, status {record['status']}"])
    _say([record.get("traceback") or record.get("error") or ""], "    ")
    if not calls:
        return 0
    tools = tools_for(run, record, load_tool_configs(options.tools) if options.tools else None)
    with _load(tools, debugger) as toolkit:
        if (robots := [name for name, spec in toolkit.specs.items() if spec.exclusive]) and not options.act:
            raise ConfigError(f"These calls may move {robots[0]} again. If that is safe, add --act.")
        with toolkit.episode(**episode_options(run, record)) as episode:
            changed, missed = [], []
            for number, call in enumerate(calls, 1):
                arguments = json.dumps(call["arguments"], ensure_ascii=False)[:_SHOWN_CHARS]
                _say([f"call {number}: {call['name']} {arguments}"])
                if reason := _reason_to_skip(call, toolkit.specs):
                    _say([f"skipped: {reason}"], "    ")
                    missed += [number] * reached_a_tool(call)
                    continue
                debugger.stop_at = dotted(call["name"]) if number == options.stop_at else None
                debugger.error = None
                with labelled(f"sample {printable(record['id'])}, call {number} {printable(call['name'])}"):
                    result = _answer(episode, call)
                if debugger.has_quit:
                    return 130
                if debugger.stop_at:
                    _say(["The call did not reach the tool's method, so there was nowhere to stop."], "    ")
                found = list(differences(call, result, record, run.blobs))
                changed += [number] * bool(found)
                same = f"{result.outcome}, as recorded: {result.text[:_SHOWN_CHARS]}"
                _say(
                    [*(["differs from the record:", *found] if found else [same]), result.info.traceback],
                    "    ",
                )
                if options.pdb:
                    debugger.post_mortem()
                if debugger.has_quit:
                    return 130
    listed = ", ".join(map(str, changed))
    if changed or not missed:
        print(f"Calls whose replies differ from the record: {listed}." if changed else "No reply differs.")
    if missed:
        raise ConfigError(
            f"These calls were not compared, since the tool set has no tool of their name: "
            f"{', '.join(map(str, missed))}. Give a set that has, with --tools NAME_OR_FILE."
        )
    return int(bool(changed))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="toolshed replay",
        description="Run one sample's tool calls again in this process, without Ray or a model.",
        epilog="The exit status is 1 if a reply differs from the recorded one. The run is not changed.",
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder")
    add("id", metavar="ID", help="the sample's id, as its card in the report shows it")
    add("--break", dest="stop_at", type=int, metavar="N", help="stop in the debugger at call N, from 1")
    add("--pdb", action="store_true", help="open the debugger where a tool raises an exception")
    add("--tools", metavar="NAME_OR_FILE", help="this tool set, in place of the run's")
    add("--act", action="store_true", help="allow calls of a tool that moves a robot")
    return parser


def _load(tools: Mapping[str, Any], debugger: Debugger) -> DebuggedToolkit:
    try:
        return DebuggedToolkit(tools, debugger)
    except (ImportError, ToolshedError) as error:
        raise ConfigError(
            f"{error}\nReplay loads the tools here. Run it in the folder that the run was started from, with "
            "the Python of the tool's own environment if it has one, or give --tools."
        ) from error


def _reason_to_skip(call: Call, tools: Mapping[str, Any]) -> str:
    if not reached_a_tool(call):
        return "it was not run in the record either"
    if tool_of(call) not in tools and call["outcome"] != "bad_call":
        return f"{tool_of(call)} is not in the tool set"
    return ""


def _answer(episode: Episode, call: Call) -> ToolResult:
    try:
        return episode.call(call["name"], call["arguments"])
    except ToolFault as fault:
        return ToolResult(text=str(fault), outcome="fault")


def _say(texts: Iterable[str], indent: str = "") -> None:
    for line in (line for text in texts for line in text.splitlines()):
        print(indent + printable(line), flush=True)
