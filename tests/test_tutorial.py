"""The tutorial's steps with a tool and a benchmark of one's own, followed as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from toolshed.datasets import Dataset

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
#: The demo and the tiny recipe have tests of their own.
STEPS = ("2.", "3.", "4.", "6.")


def blocks():
    for section in PAGE.read_text().split("\n## "):
        if section.startswith(STEPS):
            yield from re.findall(r"^```(\w+)\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def lines_of(text):
    """The lines that hold words or numbers, without the spacing, which depends on the terminal."""
    return [" ".join(line.split()) for line in text.splitlines() if re.search(r"\w", line)]


@pytest.mark.slow
def test_the_steps_print_what_the_page_shows(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "COLUMNS": "120"}
    printed = []
    for language, code in blocks():
        if language == "text":
            assert [line for line in lines_of(code) if line not in printed] == [], "\n".join(printed)
        elif named := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / named[1]).write_text(code)
        else:
            command = ["bash", "-ec", code] if language == "bash" else [sys.executable, "-c", code]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            printed = lines_of(f"{done.stdout}\n{done.stderr}")
    assert len(list(Dataset(path=tmp_path / "train.parquet"))) == 40
