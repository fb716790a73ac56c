"""The manual's page from photos to training data, run as it is written, with real models."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from toolshed.datasets import Dataset
from toolshed.datasets.sharegpt import read_sharegpt
from toolshed.records import RunFolder

PAGE = Path(__file__).parents[2] / "docs/photos-to-training.md"


@pytest.mark.slow
def test_the_page_runs_as_written(tmp_path):
    blocks = re.findall(r"^(<!-- not run: .* -->\n)?```(bash|python)\n([\s\S]*?)^```", PAGE.read_text(), re.M)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for is_skipped, language, code in blocks:
        if not is_skipped:
            command = ["bash", "-ec", code] if language == "bash" else [sys.executable, "-c", code]
            subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=1200)
    questions, kept = (list(Dataset(path=tmp_path / name)) for name in ("questions.parquet", "rl.parquet"))
    height = next(one for one in questions if one.type == "height" and "motorcycle" in one.text)
    assert height.truth.startswith(("0.8", "8")) and height.pictures[0].depth is not None
    records = list(RunFolder(tmp_path / "outputs/eval").records())
    right = [record for record in records if record["scores"]["passed"]]
    rates = {one.id: sum(r["input"]["question_id"] == one.id for r in right) / 8 for one in questions}
    assert kept and [one.text for one in kept] == [one.text for one in questions if 0 < rates[one.id] < 1]
    examples = read_sharegpt(tmp_path / "sft")
    assert len(examples) == len({record["input"]["question_id"] for record in right})
    assert all("<tools>" in example["system"] for example in examples)
