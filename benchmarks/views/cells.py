"""What joining views is worth on `data=generated_views`: `python -m benchmarks.views.cells`.

`policy=cells` runs through `toolshed eval`, with the real sandbox and tools. It is compared with three
scripts that never relate one view to another. For each type of question, the one that turns out best counts.
It passes if the paired difference's 95% interval, clustered by scene, lies above the target.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence

import numpy as np

from toolshed.datasets import Dataset, Question
from toolshed.datasets.views.questions import QUADRANTS
from toolshed.geometry.poses import offset_from
from toolshed.launch.cli import main as toolshed
from toolshed.pipelines.evaluate.cell_policy import MARK, nearest_option
from toolshed.records import RunFolder
from toolshed.results.questions import QuestionScores, add_sample
from toolshed.scoring.statistics import Estimate, estimate_difference
from toolshed.tools.scene import SceneTool

SEED = 7  # the questions were developed on seed 0
MIN_MARGIN = 25.0


def measured_in_single_views(question: Question) -> str:
    """Measures each marked object in its own image, with that image's depth, as if the camera stood still."""
    tool, places = SceneTool(no_output_image=True), []
    for x, y, view in MARK.findall(question.text):
        alone = tool.reconstruct([question.pictures[int(view)].load()]).value
        if (found := tool.locate(alone, 0, float(x), float(y))).outcome != "ok":
            return "A"
        places.append(found.value["position"])
    if len(places) == 2:
        return nearest_option(question.text, 100 * float(np.linalg.norm(places[0] - places[1])))
    if len(places) == 3:
        right, forward, _ = offset_from(*places, alone["up"])
        return nearest_option(question.text, QUADRANTS[int(np.arctan2(right, forward) // (np.pi / 2)) % 4])
    return nearest_option(question.text, 0.0) if question.type == "camera_turn" else "A"


def best_single_view(questions: Sequence[Question]) -> dict[str, float]:
    """The scores of questions of one type. Two of the scripts are even told the truths' spread."""
    commonest = Counter(question.truth for question in questions).most_common(1)[0][0]
    scripts = [[measured_in_single_views(one) for one in questions], [commonest] * len(questions)]
    numbers = [re.search(rf"^\({one.truth}\) (-?[\d.]+)", one.text, re.M) for one in questions]
    if all(numbers):
        typical = float(np.median([float(number[1]) for number in numbers if number]))
        scripts.append([nearest_option(one.text, typical) for one in questions])
    hits = [[float(a == one.truth) for a, one in zip(answers, questions, strict=True)] for answers in scripts]
    return dict(zip((question.id for question in questions), max(hits, key=sum), strict=True))


def margin(scenes: int, out: str, seed: int = SEED) -> tuple[float, Estimate]:
    """The cell-writing script's accuracy, and its lead."""
    data = ["data=generated_views", f"data.scenes={scenes}", f"data.seed={seed}"]
    agent = ["policy=cells", "tools=views_measured", "pipeline.interface=code"]
    if status := toolshed(["eval", *data, *agent, f"out={out}"]):
        raise SystemExit(status)
    scored: dict[str, QuestionScores] = {}
    for record in RunFolder(out).records():
        add_sample(scored, record)
    cells = {key: one.mean("score") for key, one in scored.items()}
    questions, single = list(Dataset(scenes=scenes, views=5, seed=seed)), {}
    for kind in sorted({question.type for question in questions}):
        single |= (best := best_single_view([one for one in questions if one.type == kind]))
        ours = sum(cells[key] for key in best)
        print(f"{kind}: of {len(best)}, cells {ours:.0f} and single views {sum(best.values()):.0f}")
    differences = [cells[one.id] - single[one.id] for one in questions]
    lead = estimate_difference(differences, [one.extra["scene"] for one in questions])
    return float(np.mean(list(cells.values()))), lead


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=12)
    with tempfile.TemporaryDirectory() as scratch:
        accuracy, lead = margin(parser.parse_args().scenes, f"{scratch}/cells")
    print(
        f"Cells: {accuracy:.1%} of {lead.n}. Margin: {100 * lead.value:+.1f} points, 95% interval "
        f"{100 * lead.low:.1f} to {100 * lead.high:.1f} (target: above {MIN_MARGIN:g})."
    )
    return int(100 * lead.low <= MIN_MARGIN)


if __name__ == "__main__":
    sys.exit(main())
