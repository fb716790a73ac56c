"""Annotate simulator scenes from their pictures and depth, generate questions, and check the answers.

The annotations come from `toolshed annotate`, with a detector that goes by colour and by height above the
table, real SAM 2.1 tiny, and the depth and box tools. Seeds below 1000 are for tuning.
"""

from __future__ import annotations

import argparse
import functools
import json
import math
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from toolshed.datasets import Dataset
from toolshed.launch.cli import main as toolshed
from toolshed.pipelines.questions.command import main as questions
from toolshed.records import RunFolder
from toolshed.sim.scene import Scene

from . import scaling
from .blind import Choice, blind_accuracy, blind_accuracy_after
from .scenes import scene_of, write_photo
from .truth import agrees

AGREEMENT, FROM_CHANCE = 0.95, 0.05


def annotate(photos: Path, out: Path, real_sam: bool) -> None:
    tools = [f"+tools.detector.import_path={__package__}.scenes:ColourDetector", "~tools.detector.args"]
    if not real_sam:
        tools += [f"+tools.sam2.import_path={__package__}.scenes:ColourSegmenter", "~tools.sam2.args"]
    if toolshed(
        ["annotate", "tools=demo", *tools, "pipeline.concurrency=2", f"data.path={photos}", f"out={out}"]
    ):
        sys.exit("The annotation run failed.")


def check(table: Path, scenes: Mapping[str, Scene]) -> tuple[dict[str, list[bool]], list[Choice]]:
    """For each type, whether each answer is true; and the questions that have two answers."""
    verdicts, choices = defaultdict(list), []
    for question in Dataset(path=table):
        image = question.extra["file"]
        verdicts[question.type].append(agrees(scenes[image], question.type, question.text, question.truth))
        if not verdicts[question.type][-1]:
            print(f"Wrong: {question.id} {json.dumps(question.text)} {question.truth[:12]}")
        if question.task in ("choice", "yes_no"):
            choices.append(Choice(image, question.type, question.text, question.truth in ("A", "Yes")))
    return verdicts, choices


def training_choices(out: Path, seeds: range, depth_noise: float) -> list[Choice]:
    """The blind policy's training table, of other scenes. Masks by colour are enough for it."""
    scenes = {f"{seed}.png": scene_of(seed) for seed in seeds}
    for seed in seeds:
        write_photo(scenes[f"{seed}.png"], seed, out / "photos", depth_noise)
    annotate(out / "photos", out / "run", real_sam=False)
    questions([str(out / "run"), str(out / "questions.parquet"), "--force"])
    return check(out / "questions.parquet", scenes)[1]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.questions", description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--scenes", type=int, default=50)
    parser.add_argument("--depth-noise", type=float, default=0.003, help="metres at 1 m, as in the simulator")
    parser.add_argument("--colour-masks", action="store_true", help="a quick stand-in for SAM 2")
    parser.add_argument("--out", type=Path, help="keep the files here; the annotation run resumes")
    parser.add_argument(
        "--scaling", type=int, metavar="N", help="only time N and 10 N of the annotated images"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out = options.out or Path(scratch)
        seeds = range(options.first_seed, options.first_seed + options.scenes)
        run, scene_at = RunFolder(out / "run"), functools.cache(scene_of)
        if (run.summary() or {}).get("samples", {}).get("ok") != len(seeds):
            for seed in seeds:
                write_photo(scene_at(seed), seed, out / "photos", options.depth_noise)
            annotate(out / "photos", run.path, not options.colour_masks)
        if options.scaling:
            for images in (options.scaling, 10 * options.scaling):
                seconds, peak = scaling.measure(scaling.repeated(run, images, Path(scratch) / str(images)))
                print(f"{images:,} images: {seconds:.1f} CPU seconds, {peak:.0f} MB at the peak")
            return 0
        questions([str(run.path), str(out / "questions.parquet"), "--force"])
        verdicts, choices = check(
            out / "questions.parquet", {f"{seed}.png": scene_at(seed) for seed in seeds}
        )
        others = range(seeds.stop, seeds.stop + len(seeds))
        training = training_choices(out / "training", others, options.depth_noise)
    for kind, right in sorted(verdicts.items()):
        print(f"{kind:<16} {sum(right):>4} of {len(right):>4}")
    every = [verdict for right in verdicts.values() for verdict in right]
    agreement, blind = sum(every) / len(every), blind_accuracy_after(training, choices)
    print(f"Agreement with the truth: {sum(every)} of {len(every)}, {agreement:.1%}")
    noise = 1.96 * math.sqrt(0.25 / len(choices))
    print(f"Blind policy: {blind:.1%} of {len(choices)} choices; a coin gets 50% ± {noise:.1%}")
    print(f"The same by cross-validation within the table: {blind_accuracy(choices):.1%}")
    return int(agreement < AGREEMENT or abs(blind - 0.5) > FROM_CHANCE)


if __name__ == "__main__":
    sys.exit(main())
