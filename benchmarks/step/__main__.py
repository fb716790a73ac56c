"""Run the step through the gateway, over HTTP and on Ray Serve. It exits with 1 if a target is missed."""

import argparse
import os
import statistics
import sys
import tempfile

from benchmarks.step.rollouts import FULL_HD, Shape
from benchmarks.step.server import login_host, this_machine
from toolshed._util.host.allocator import KEEP_BUFFERS

MAIN = Shape()
TARGETS = {"gateway": 1.10, "http": 1.15}
#: Each part's steps. The main one runs thrice, and its median counts.
STEPS = {
    "main": [MAIN] * 3,
    "sizes": [Shape(size=FULL_HD), Shape(prompts=64)],
    "long": [Shape(prompts=320)],
}
PARTS = (*STEPS, "costs", "nodes")
#: What Serve's page on performance advises, and what a Toolshed server sets for itself.
TUNED_SERVE = {"RAY_SERVE_THROUGHPUT_OPTIMIZED": "1", "RAY_worker_niceness": "0"} | KEEP_BUFFERS


def report(name, figure, target=None, unit=""):
    met = target is None or figure <= target
    verdict = "    " if target is None else "met " if met else "MISS"
    print(
        f"{verdict} {name}: {figure:.{2 if unit else 3}f}{unit}" + (f", target {target:g}" if target else ""),
        flush=True,
    )
    return met


def steps(host, system, shapes, found, **variables):
    ratios = host.measure("steps", system, shapes, **variables) if shapes else []
    for shape in dict.fromkeys(shapes):
        own = [ratio for each, ratio in zip(shapes, ratios, strict=True) if each == shape]
        found[system, shape] = statistics.median(own)
        name = f"{system}, {shape.prompts} × {shape.rollouts} at {shape.size[1]}p, over the limit"
        yield report(name, found[system, shape], TARGETS.get(system) if shape == MAIN else None)


def costs(host):
    names = "An open 1080p episode", "The same with a tool's picture"
    for name, figures in zip(names, host.measure("episodes"), strict=True):
        yield report(f"{name}, the server's memory", figures["memory_mb"], 1, " MB")
        yield report(f"{name}, the server's CPU", figures["cpu_ms"], 15, " ms")
    for system in TARGETS:
        slowest = host.measure("beside_an_upload", system)
        yield report(f"{system}, the slowest small call beside a 200 MB upload", slowest, 50, " ms")


def prediction(host, measured_s):
    with tempfile.TemporaryDirectory() as folder:
        predicted_s = host.measure("predicted_seconds", folder)
    name = f"toolshed plan's error ({predicted_s:.2f} s for {measured_s:.2f} s)"
    return report(name, abs(predicted_s / measured_s - 1) * 100, 20, "%")


def across_nodes():
    if os.geteuid():
        print("     Not measured across two nodes: the Slurm test bed needs root.")
        return
    spread = [f"+tools.{tool}.resources.num_cpus=1" for tool in ("segmenter", "depth", "boxes")]
    on_slurm = "cluster=slurm", "cluster.tmp_dir=/var/tmp", "cluster.nodes=2"
    with login_host() as host, host.serving("tools=step", *on_slurm, *spread):
        assert len(host.measure("nodes_of", "segmenter")) == 2
        for system in TARGETS:
            report(f"{system}, across two nodes", *host.measure("steps", system, [MAIN]))


def run(parts):
    shapes, found = [shape for part in STEPS if part in parts for shape in STEPS[part]], {}
    with this_machine() as host:
        if shapes or "costs" in parts:
            with host.serving("tools=step"):
                if "costs" in parts:  # first, while the server has no freed memory to use again
                    yield from costs(host)
                for system in TARGETS:
                    yield from steps(host, system, shapes, found)
                if "main" in parts:
                    yield prediction(host, found["gateway", MAIN] * MAIN.limit_s)
        shorter = [shape for shape in shapes if shape not in STEPS["long"]]
        yield from steps(host, "serve", shorter, found, **TUNED_SERVE)
    if "nodes" in parts:
        across_nodes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(PARTS), help=f"some of {','.join(PARTS)}")
    parts = parser.parse_args().only.split(",")
    if unknown := set(parts) - set(PARTS):
        parser.error(f"--only takes {', '.join(PARTS)}; not {', '.join(sorted(unknown))}")
    return int(not all(list(run(parts))))


if __name__ == "__main__":
    sys.exit(main())
