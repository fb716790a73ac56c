"""A small version of `python -m benchmarks.questions`, with its quick stand-in for SAM 2."""

import pytest

from benchmarks.questions.__main__ import check
from benchmarks.questions.scenes import ColourDetector, ColourSegmenter, scene_of, write_photo
from benchmarks.questions.truth import agrees
from tests.pipeline.test_annotate import annotate
from toolshed.datasets import Dataset
from toolshed.launch.cli import main
from toolshed.runtime.local import LocalToolkit
from toolshed.tools.bounding_box import BoundingBoxTool
from toolshed.tools.depth_estimator import DepthEstimatorTool

OPPOSITES = {"A": "B", "B": "A", "Yes": "No", "No": "Yes"}


@pytest.mark.slow
def test_answers_from_pictures_and_depth_agree_with_the_simulator(tmp_path):
    scenes = {f"{seed}.png": scene_of(seed) for seed in range(8, 12)}
    for name, scene in scenes.items():
        write_photo(scene, int(name.removesuffix(".png")), tmp_path / "photos", depth_noise=0.003)
    with LocalToolkit(
        [ColourDetector(), ColourSegmenter(), DepthEstimatorTool(model_id=None), BoundingBoxTool()]
    ) as tools:
        annotate(tmp_path / "photos", "pipeline.concurrency=1").run(tools)
    assert main(["questions", str(tmp_path / "out"), str(tmp_path / "q.parquet")]) == 0
    verdicts, _ = check(tmp_path / "q.parquet", scenes)
    every = [verdict for right in verdicts.values() for verdict in right]
    assert len(verdicts) >= 12 and sum(every) >= 0.95 * len(every)
    turned = [one for one in Dataset(path=tmp_path / "q.parquet") if one.truth in OPPOSITES]
    passing = [agrees(scenes[one.extra["file"]], one.type, one.text, OPPOSITES[one.truth]) for one in turned]
    assert sum(passing) <= 0.05 * len(passing)  # so the check can fail
