"""`toolshed merge`: one run from its shards."""

from __future__ import annotations

import argparse

from toolshed.records import merge_shards

from .runner.progress import printable


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="toolshed merge", description="Make one run from its shards.")
    parser.add_argument("run", metavar="DIR", help="the out=DIR that the shards were given")
    folder = parser.parse_args(argv).run
    summary = merge_shards(folder)
    counts = summary["samples"]
    print(f"Merged {counts['total']} samples into {folder}; {counts['total'] - counts['ok']} failed.")
    for caveat in summary.get("caveats", ()):
        print(printable(f"Note: {caveat}"))
    return int(summary["exit_code"])
