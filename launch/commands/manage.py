"""`toolshed status`, `logs` and `down`."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
import time
from pathlib import Path

import psutil
import rich

import toolshed
from toolshed.errors import StartError
from toolshed.runtime.cluster.addresses import local_toolkits
from toolshed.runtime.cluster.server_record import ServerRecord
from toolshed.runtime.cluster.slurm import slurm
from toolshed.runtime.config import SERVER_VERSION

from ..running.logs import last_lines
from ..running.processes import end_processes
from ..running.table import render_table

STOP_S = 180.0
_DEFAULT_NAME = "toolshed_router"


def status(argv: list[str]) -> int:
    parser = _parser(
        "status", "List the servers, or show one's tools. The status is 1 unless it is ready.", None
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args(argv)
    if args.name is None:
        rows = [{"name": each.name, **vars(each.health())} for each in ServerRecord.all()]
        rows += [
            {"name": name, "state": "ready", "detail": "a toolkit on this machine"}
            for _, name in local_toolkits()
        ]
        brief = [row | {"detail": row["detail"].partition("\n")[0]} for row in rows]
        print(
            json.dumps(rows) if args.json else render_table(brief) if rows else "No server has been started."
        )
        return 0
    namespace = _local_namespace(args.name)
    record = None if namespace else ServerRecord.named(args.name)
    report = {"name": args.name, "state": "ready"} | (
        vars(record.health()) | record.connection() if record else {}
    )
    ready = report["state"] == "ready"
    tools = {}
    if ready and report.get("version", SERVER_VERSION) != SERVER_VERSION:
        print(f"Its tools' figures need the server's Toolshed, {report['version']}.", file=sys.stderr)
    elif ready:
        tools = toolshed.get_toolkit(args.name, namespace or "toolshed").get_tool_status()
    if args.json:
        from toolshed.records import redact

        print(json.dumps(report | {"tools": redact(tools)}, default=str))
    else:
        from toolshed.runtime.status import render

        if record:
            print(describe_server(record))
        if tools:
            rich.print(render(tools))
    return 0 if ready else 1


def logs(argv: list[str]) -> int:
    parser = _parser("logs", "Print a server's log.", _DEFAULT_NAME)
    parser.add_argument(
        "-n", "--lines", type=int, default=200, help="how many of the last lines (default: 200)"
    )
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing until the server stops")
    parser.add_argument(
        "--node", type=int, default=0, metavar="RANK", help="of a Slurm job's nodes (default: 0)"
    )
    args = parser.parse_args(argv)
    record = ServerRecord.named(args.name)
    path = Path(record.info()["log"].replace("_0_log.out", f"_{args.node}_log.out"))
    if not path.exists():
        raise StartError(f"There is no log at {path}. The server is {record.health().state}.")
    with path.open(errors="replace") as file:
        file.seek(0, 2)
        if args.lines > 0:
            print(last_lines(path, args.lines), flush=True)
        checked = 0.0
        while args.follow:
            if time.monotonic() - checked > 5:
                args.follow, checked = record.health().state != "stopped", time.monotonic()
            print(file.read(), end="", flush=True)
            time.sleep(0.25)
    return 0


def down(argv: list[str]) -> int:
    name = _parser("down", "Stop a server, and wait until it has gone.", _DEFAULT_NAME).parse_args(argv).name
    if namespace := _local_namespace(name):
        toolshed.shutdown_toolkit(name, namespace)
    else:
        stop_server(ServerRecord.named(name))
    print(f"{name!r} has stopped.")
    return 0


def describe_server(record: ServerRecord) -> str:
    health, place = record.health(), record.connection()
    lines = [f"{record.name}: {health.state} ({health.detail})"]
    if health.state == "ready" and place:
        lines += [
            f"  attach      cluster=existing cluster.server={record.name}, or get_toolkit({record.name!r})",
            f"  listens on  {place['host']}:{place['port']}",
            f"  tools.yaml  {record.tools_yaml_path}",
            f"  over HTTP   {place['url']}, with {record.http_yaml_path}",
            f"  details     {record.connection_path}",
        ]
    return "\n".join([*lines, f"  log         {record.info()['log']}"])


def stop_server(record: ServerRecord) -> None:
    """A local server on another host sees the mark and stops by itself."""
    process, info = record.process(), record.info()
    family = []
    with contextlib.suppress(psutil.Error):
        family = [process, *process.children(recursive=True)] if process else []
    record.mark_stopped("by `toolshed down`")
    deadline = time.monotonic() + STOP_S
    if "job" in info and not record.job_state().ended:
        slurm("scancel", info["job"])
        while not (state := record.job_state()).ended:
            if time.monotonic() > deadline:
                raise StartError(f"Job {info['job']} is cancelled, but still {state} after {STOP_S:g} s.")
            time.sleep(0.5)
    elif process:
        with contextlib.suppress(psutil.Error):
            process.terminate()
        deadline = time.monotonic() + 30
        while record.process() and time.monotonic() < deadline:
            time.sleep(0.1)
        end_processes(family)


def _local_namespace(name: str) -> str | None:
    """The namespace of a toolkit of this name that `toolshed-launch` or a program has started here."""
    return next((namespace for namespace, found in local_toolkits() if found == name), None)


def _parser(command: str, description: str, default: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"toolshed {command}", description=description)
    parser.add_argument(
        "name", nargs="?", default=default, metavar="NAME", help="as in `toolshed serve name=NAME`"
    )
    return parser
