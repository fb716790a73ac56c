"""Small versions of `benchmarks/views`, with real weights, the real sandbox and a real cluster."""

import pytest

from benchmarks.views import cells, tracking
from toolshed.tools.sam2_video import Sam2VideoTool

pytestmark = pytest.mark.slow


def test_real_sam2_follows_an_object_forwards_and_backwards():
    _, ious = tracking.track_ious(Sam2VideoTool(tracking.MODEL, erosion_px=0), seed=3, count=3, start=1)
    assert len(ious) == 3 and min(ious) >= 0.8


def test_a_script_answers_the_generated_questions_by_writing_cells(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLSHED_HOME", str(tmp_path / "home"))
    accuracy, lead = cells.margin(2, str(tmp_path / "run"), seed=0)
    assert lead.n >= 5 and accuracy >= 0.8
