"""`toolshed demo`: annotation with nothing to set up."""

from __future__ import annotations

import argparse

from ..config.compose import quoted
from .run import run_command


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="toolshed demo",
        description="Annotate a sample photo with small models. No GPU or key is needed.",
        epilog="Other arguments go to `toolshed annotate`.",
    )
    parser.add_argument("--out", default="outputs/demo", metavar="DIR", help="default: %(default)s")
    args, rest = parser.parse_known_args(argv)
    return run_command("annotate", ["data=demo", "tools=demo", f"out={quoted(args.out)}", *rest])
