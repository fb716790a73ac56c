"""`toolshed-export-schemas`: write a running toolkit's functions as a trainer's `tools.yaml`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import toolshed
from toolshed._util.command import guarded
from toolshed.prompts.variables import keeps_variables
from toolshed.tools_yaml import build_tools_yaml, write_tools_yaml


def main(argv: Sequence[str] | None = None) -> int:
    return guarded(_export, argv)


def _export(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="toolshed-export-schemas", description="Write a running toolkit's functions as tools.yaml."
    )
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    add("--router-name", default="toolshed_router", help="the toolkit, or a server of `toolshed serve`")
    add("--namespace", default="toolshed")
    add("--include-code-executor", action="store_true", help="add execute_python(code)")
    add("--use-image-by-index", action="store_true", help="give functions image_index in place of image")
    add("--timeout", type=int, default=30, metavar="SECONDS", help="written into each entry (default: 30)")
    add("--trace-project", help="written into each entry as project_name")
    add("--trace-experiment", help="written into each entry as experiment_name")
    args = parser.parse_args(argv)

    toolkit = toolshed.get_toolkit(router_name=args.router_name, namespace=args.namespace)
    # A persistent code executor is listed as any tool is, since `interface: code` runs cells with it.
    is_persistent = keeps_variables(toolkit.export_openai_schemas(include_code_executor=True))
    entries = toolkit.export_openai_schemas(
        include_code_executor=is_persistent, use_image_by_index=args.use_image_by_index
    )
    text = build_tools_yaml(
        entries,
        router_name=args.router_name,
        namespace=args.namespace,
        timeout=args.timeout,
        include_code_executor=args.include_code_executor,
        extra_config={"project_name": args.trace_project, "experiment_name": args.trace_experiment},
        path=args.output,
    )
    if args.output is None:
        sys.stdout.write(text)
    else:
        write_tools_yaml(args.output, text)
        print(f"Wrote {len(entries) + args.include_code_executor} functions to {args.output}")
    return 0
