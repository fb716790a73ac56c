"""An evaluation as others see it: its page in a real browser, and W&B's and Weave's real clients."""

import json
import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.evaluation.tables import evaluate, letters, paper_copy
from tests.pipeline.test_report import browser, page  # noqa: F401 - fixtures
from tests.tracing.stub import Stub

pytestmark = pytest.mark.slow


def test_the_report_filters_and_draws_truth_and_prediction(page, tmp_path):  # noqa: F811
    _, run = evaluate(tmp_path / "run", "data=paper", f"data.path={paper_copy(tmp_path / 'copy')}")
    page.goto((run.path / "report.html").as_uri())
    health, scores = (page.get_by_text(text).bounding_box() for text in ("Unreadable answers", "BLINK depth"))
    assert health["y"] < scores["y"]
    page.get_by_label("Task").select_option("point_in_hull")
    page.get_by_label("Outcome").select_option("wrong")
    expect(page.locator(".card")).to_have_count(1)
    page.locator(".card").click()
    dialog = page.locator("dialog")
    expect(dialog.get_by_text("Model, turn 1")).to_be_visible()
    expect(dialog.locator("circle[fill='#e11dc8']")).to_have_attribute("cx", "3.2")  # 0.1 of 32 pixels
    expect(dialog.locator("polygon[stroke='#22c55e']")).to_be_visible()


def test_results_reach_wandb_and_weave(tmp_path):
    data = letters(tmp_path / "q.jsonl", 4, lambda number: "AAAB"[number])
    policy = ["policy=scripted", "policy.replies=tests.evaluation.tables:parrot"]
    settings = [
        *policy,
        f"data.path={data}",
        f"out={tmp_path / 'run'}",
        "tracing=both",
        "tracing.patience_s=120",
    ]
    with Stub() as stub:
        environment = os.environ | stub.environment(tmp_path)
        subprocess.run(
            [sys.executable, "-m", "toolshed.launch", "eval", *settings], env=environment, check=True
        )
    (evaluation,) = stub.named("Evaluation.evaluate")
    rewards = [row["output"]["scores"]["reward"] for row in stub.named("Evaluation.predict_and_score")]
    assert sorted(rewards) == [0, 1, 1, 1] and evaluation["output"]["score"] == 75
    summary = stub.streamed("wandb-summary.json")[-1]
    assert summary["score"] == 75 and stub.outside == []
    assert "All questions" in json.loads(stub.uploads[summary["tables/results"]["path"]])["data"][-1]
