"""A trainer's process: it runs one measurement against the server, and prints the figures as JSON."""

import asyncio
import functools
import json
import sys

from benchmarks.step import costs
from benchmarks.step.rollouts import Shape, in_an_episode, ratios
from benchmarks.step.server import NAME, over_http
from toolshed import get_toolkit


async def steps(system, shapes):
    if system == "serve":
        from benchmarks.step.ray_serve import RayServe, deploy

        run_one = RayServe(await asyncio.to_thread(deploy)).run
    else:
        run_one = functools.partial(in_an_episode, over_http() if system == "http" else get_toolkit(NAME))
    return await ratios(
        run_one, [Shape(prompts, rollouts, tuple(size)) for prompts, rollouts, size in shapes]
    )


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    measure = steps if name == "steps" else getattr(costs, name)
    print("figures:", json.dumps(asyncio.run(measure(*arguments))), flush=True)
