"""Generated run folders, for the tests and the benchmark of Runs."""

import random

from PIL import Image

from toolshed._util.files import to_json, write_json
from toolshed.prompts import SYSTEM_PROMPT
from toolshed.records import RunFolder
from toolshed.records.writer import describe_run
from toolshed.scoring import passed, score

TRUTH = "[(0.4, 0.4), (0.6, 0.4), (0.6, 0.6), (0.4, 0.6)]"


def new_run(path, pipeline="eval", size=(64, 48)):
    """The run, and its one image."""
    path.mkdir(parents=True)
    run = RunFolder(path)
    describe_run(run, {}, {"pipeline": pipeline, "model": "generated"})
    return run, run.blobs.put(Image.linear_gradient("L").resize(size).convert("RGB"))


def append(run, records, finish=False):
    with (run.path / "records.jsonl").open("ab") as file:
        file.writelines(to_json(record) + b"\n" for record in records)
    if finish:
        write_json(run.path / "summary.json", {"complete": True, "headline": {}})


def call(name, outcome="ok", text="Done."):
    times = {"started_at": 1.0, "ended_at": 1.1, "queue_s": 0.01, "run_s": 0.09}
    served = {"source": "computed", "attempts": 1, "worker": "0", "node": "node-1", "turn": 0}
    arguments = {"image_index": 0, "x": 0.5, "y": 0.5}
    return {"name": name, "arguments": arguments, "outcome": outcome, "text": text} | (
        {"variables": [], "images": [], **times, **served}
    )


def answered(name, image, x=0.5, calls=(), question="Point to the middle.", **more):
    """A pointing question, which scores 1 for x from 0.4 to 0.6, and less the farther outside."""
    answer = f"[({x:.2f}, 0.5)]"
    response = f"<think>The mask is about there.</think><answer>{answer}</answer>"
    scores = score("point_in_hull", response, TRUTH)
    return {
        "id": name,
        "status": "ok",
        "attempts": 1,
        "started_at": 0.0,
        "ended_at": 2.0,
        "input": {"question": question, "task": "point_in_hull", "ground_truth": TRUTH},
        "output": {"response": response, "answer": answer},
        "scores": scores | {"passed": passed(scores)},
        "images": [image],
        "messages": [
            {"role": "system", "text": SYSTEM_PROMPT},
            {"role": "user", "text": question, "images": [0]},
        ],
        "turns": [{"text": text, "started_at": 0.0, "ended_at": 1.0} for text in ("I will look.", response)],
        "calls": list(calls),
        "stop_reason": "answered",
        **more,
    }


def rollouts(image, steps, groups, size, seed=0):
    """A policy that points better with each step."""
    draw = random.Random(seed)
    calls = [
        call(name, text="0.123, " * 60) for name in ("sam2.segment_from_point", "bounding_box.compute_bbox")
    ]
    tries = [answered("", image, hundredths / 100, calls * 2) for hundredths in range(50, 100)]
    for step in range(steps):
        for group in range(groups):
            for _ in range(size):
                record = tries[int(draw.random() * 49 * (1 - step / steps) ** 2)]
                name = f"{step}/{group}/{draw.getrandbits(32):08x}"
                asked = record["input"] | {"question": f"Point to the middle of picture {group}."}
                yield record | {"id": name, "step": step, "group": str(group), "input": asked}
