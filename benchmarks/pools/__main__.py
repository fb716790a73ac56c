"""Run every row, each in a fresh process and cluster, and judge the ratios."""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys

from benchmarks.pools import workloads
from benchmarks.pools.systems import SYSTEMS
from toolshed.runtime.cluster.connection import connect

ENVIRONMENTS = {
    "toolshed": {},
    "serve": {"RAY_SERVE_THROUGHPUT_OPTIMIZED": "1"},  # as Serve's page on performance advises
    "serve-default": {},
    "router": {},
    "direct": {},
}


def measure(workload, system="toolshed"):
    command = [sys.executable, "-m", "benchmarks.pools", "--one", workload, system.removesuffix("-default")]
    done = subprocess.run(command, env=os.environ | ENVIRONMENTS[system], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{workload} on {system} failed:\n{done.stderr}")
    return json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))


def row(name, figures, target, met):
    shown = ", ".join(f"{system} {value:,.{0 if value > 99 else 2}f}" for system, value in figures.items())
    print(f"{'met ' if met else 'MISS'} {name}: {shown}\n       {target}", flush=True)
    return met


def overhead():
    found = {system: [] for system in ENVIRONMENTS}
    close = "toolshed", "router"  # their ratio is within the machine's drift of its target, so they go thrice
    for system in (*close, "serve", *close, "serve-default", "direct", *close):
        found[system].append(measure("overhead", system))
    rate, impure, lone, chain = (
        {system: statistics.median(run[key] for run in runs) for system, runs in found.items()}
        for key in ("rate", "impure_rate", "lone_ms", "chain_ms")
    )
    faster = rate["toolshed"] / max(rate["serve"], rate["serve-default"])
    slower = lone["toolshed"] / min(lone["serve"], lone["serve-default"])
    lighter = chain["router"] / chain["toolshed"]
    yield row(
        "Empty pure calls a second, 256 callers", rate, f"{faster:.1f} × Serve's rate; target 5", faster >= 5
    )
    faster = impure["toolshed"] / max(impure["serve"], impure["serve-default"])
    yield row("Empty impure calls a second", impure, f"{faster:.1f} × Serve's rate; target 1", faster >= 1)
    yield row("A lone empty call, ms", lone, f"{slower:.2f} × Serve's time; target 1", slower <= 1)
    yield row(
        "Image → cloud → next tool, ms", chain, f"{lighter:.1f} × as fast as by value; target 5", lighter >= 5
    )


def grpo():
    times = measure("grpo", "serve")  # hosts all of them, with Serve's settings
    faster = min(times["serve"], times["router"]) / times["toolshed"]
    extra = times["toolshed"] / times["models alone"] - 1
    target = f"{faster:.2f} × as fast as the better peer; {extra:+.0%} on the distinct work, target +15%"
    yield row("GRPO replay, s", times, target, extra <= 0.15)


def saturation():
    busy = measure("saturation")["busy"]
    yield row("8 replicas of a 50 ms tool, % busy", {"toolshed": busy * 100}, "target 95", busy >= 0.95)


def endurance():
    found = measure("endurance")
    memory = found["memory_mb"]
    growth = memory[-1] / memory[1] - 1
    figures = {f"after {20_480 * (n + 1):,} calls": each for n, each in enumerate(memory)}
    target = f"{found['lost']} lost, target 0; {growth:+.1%} once the cache is full, target under 5%"
    yield row("4,096 open episodes, MB", figures, target, not found["lost"] and growth < 0.05)


def main():
    parts = {part.__name__: part for part in (overhead, grpo, saturation, endurance)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of {', '.join(parts)}")
    parser.add_argument("--one", nargs=2, metavar=("WORKLOAD", "SYSTEM"), help="print one system's figures")
    options = parser.parse_args()
    if options.one:
        connect("local")
        print(
            json.dumps(asyncio.run(getattr(workloads, options.one[0])(SYSTEMS[options.one[1]]))), flush=True
        )
        return 0
    verdicts = [met for name in options.parts for met in parts[name]()]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
