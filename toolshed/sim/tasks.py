"""Tasks for `SimulatedRobot`, and their reward. `python -m toolshed.sim.tasks OUT.parquet` writes a table."""

from __future__ import annotations

import argparse
import io
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolshed._util.files import replacing
from toolshed.errors import InputError, require, unknown
from toolshed.scoring import ScorerInput

#: An object that has moved further than this, in metres, was disturbed.
DISTURBED_FROM = 0.02
_GOAL = re.compile(r"hold (?P<held>.+)|put (?P<placed>.+) on (?P<support>.+)")
_LEAST_VISIBLE = 0.5


def reward(sample: ScorerInput) -> dict[str, Any]:
    """1 if the scene ends as the truth says and no other object was disturbed, whatever the model says.

    The truth is `hold red box`, or `put red box on blue cylinder`.
    """
    if not (goal := _GOAL.fullmatch(" ".join(sample.truth.lower().split()))):
        raise InputError(f"The truth must be `hold OBJECT` or `put OBJECT on OBJECT`, not {sample.truth!r}.")
    if "robot" not in sample.sessions:
        if any(call["name"].startswith("robot.") and call["outcome"] == "ok" for call in sample.calls):
            raise InputError("This reward needs the robot of tools=sim_episodes, which reports on its scene.")
        return {"reward": 0.0, "reached": False, "disturbed": 0, "readable": True}
    end, target = sample.sessions["robot"], goal["held"] or goal["placed"]
    objects = end["objects"]
    for name in filter(None, goal.groups()):
        if name not in objects:
            raise InputError(unknown("object in the truth", name, objects))
    reached = end["held"] == target if goal["held"] else objects[target]["rests_on"] == [goal["support"]]
    disturbed = sum(name != target and each["moved"] > DISTURBED_FROM for name, each in objects.items())
    passed = reached and not disturbed
    return {"reward": float(passed), "reached": reached, "disturbed": disturbed, "readable": True}


def lifting_tasks(first_seed: int = 0) -> Iterator[dict[str, Any]]:
    """Rows in verl's layout, without end. Each asks for an object that a known grasp lifts in its scene."""
    from toolshed.sim.robot import SCENE_SEED
    from toolshed.sim.scene import make_scene

    for seed in itertools.count(first_seed):
        scene = make_scene(seed)
        order = np.random.default_rng([seed, 2]).permutation(len(scene.objects)).tolist()
        fit = (i for i in order if scene.objects[i].visible >= _LEAST_VISIBLE and scene.true_grasp(i))
        if (target := next(fit, None)) is None:
            continue
        name, picture = scene.objects[target].name, io.BytesIO()
        scene.image.save(picture, "PNG")
        asked = f"<image>Pick up the {name} and hold it, without moving anything else. Then answer: done."
        yield {
            "data_source": "sim_lifting",
            "prompt": [{"role": "user", "content": asked}],
            "images": [{"bytes": picture.getvalue()}],
            "reward_model": {"style": "rule", "ground_truth": f"hold {name}"},
            "extra_info": {"index": seed, SCENE_SEED: seed},
        }


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m toolshed.sim.tasks", description="Write lifting tasks.")
    parser.add_argument("out", type=Path, metavar="OUT.parquet")
    parser.add_argument("--count", type=int, default=100, help="how many tasks, each in a scene of its own")
    parser.add_argument("--first-seed", type=int, default=0, help="the first scene to try")
    options = parser.parse_args(argv)
    if options.count < 1 or options.first_seed < 0 or options.out.suffix != ".parquet":
        parser.error("Give a .parquet file, a --count from 1 and a --first-seed from 0.")
    arrow, parquet = require("pyarrow", "eval"), require("pyarrow.parquet", "eval")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    rows = list(itertools.islice(lifting_tasks(options.first_seed), options.count))
    with replacing(options.out) as file:
        parquet.write_table(arrow.Table.from_pylist(rows), file)
    print(f"Wrote {len(rows)} tasks to {options.out}. Score them with data.task=toolshed.sim.tasks:reward.")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
