"""Serve a simulated robot: `python -m toolshed.sim`."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys

from toolshed._util.command import guarded, hold
from toolshed.tools._robot.api import DEFAULT_PORT, TOKEN_VARIABLE


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m toolshed.sim",
        description="Serve a simulated table, camera and gripper through the robot's HTTP API.",
        epilog=f"If {TOKEN_VARIABLE} is set, requests must carry it. Any host but loopback needs it.",
    )
    parser.add_argument("--seed", type=int, default=0, help="the scene (default: 0)")
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    parser.add_argument("--port", type=int, default=DEFAULT_PORT, help=f"default: {DEFAULT_PORT}; 0: any")
    parser.add_argument("--size", type=int, nargs=2, default=(640, 480), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--depth-noise", type=float, default=0.0, help="standard deviation at 1 m, in metres")
    args = parser.parse_args(argv)
    from toolshed.sim.server import serve
    from toolshed.sim.simulator import Simulator

    with (
        contextlib.closing(Simulator(args.seed, tuple(args.size), args.depth_noise)) as simulator,
        serve(simulator, args.host, args.port, os.environ.get(TOKEN_VARIABLE, "").strip()) as url,
    ):
        names = ", ".join(thing.name for thing in simulator.truth().objects)
        hold(f"Simulated robot at {url}\nScene {args.seed}: {names}. Ctrl-C stops it.")
    return 0


if __name__ == "__main__":
    sys.exit(guarded(main, None))
