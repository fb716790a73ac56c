"""What the first release promises: its public names, and that the files which it wrote still open."""

import json
import shutil
from pathlib import Path

import pytest

from tests.compat import surface
from toolshed import get_tool_class
from toolshed.launch.cli import main
from toolshed.records import RunFolder
from toolshed.tools.schema import describe_class
from toolshed.tools_yaml import Place, read_tools_yaml

SAVED = Path(__file__).with_name("saved")


def test_the_public_surface_is_the_listed_one():
    listed, found = set(surface.SNAPSHOT.read_text("utf-8").splitlines()), set(surface.render().splitlines())
    assert sorted(listed - found) == [], "These were promised. Keep them working."
    assert sorted(found - listed) == [], "Make these private, or run: python -m tests.compat.surface"


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAVED, tmp_path / "saved"))


def test_a_run_of_format_1_opens_whole(saved):
    run = RunFolder("run")
    left, right = sorted(run.records(), key=lambda record: record["id"])
    assert [left, right] == sorted(
        map(json.loads, Path("run/records.jsonl").read_text().splitlines()), key=lambda record: record["id"]
    )
    assert [run.blobs.open(image).size for image in left["images"]] == [(32, 24), (16, 24)]
    assert [call["outcome"] for call in left["calls"]] == ["ok", "bad_call"]
    assert (left["scores"]["reward"], right["scores"]["reward"]) == (1, 0)
    assert run.summary()["complete"] and run.config()["policy"]["name"] == "scripted"


def test_it_can_be_scored_again_and_compared(saved, capsys):
    assert main(["score", "run"]) == 0
    assert "The scores of 0 of 2 samples changed." in capsys.readouterr().err
    assert "Is the red block left of the blue one?" in Path("run/report.html").read_text()
    assert main(["compare", "run", str(SAVED / "run")]) == 0


def test_a_tools_yaml_still_names_the_same_functions():
    file = read_tools_yaml(SAVED / "tools.yaml")
    assert (file.place, file.trace) == (Place("lab", "toolshed"), {"project": "spatial", "name": "first"})
    assert file.targets["execute_python"] == "code_executor.exec"
    assert file.targets["sam2.segment_from_point"] == "sam2.segment_from_point"
    now = describe_class(get_tool_class("sam2")).methods["segment_from_point"].required
    then = next(each["function"] for each in file.schemas if each["function"]["name"].endswith("_point"))
    assert {name.replace("image_index", "image") for name in then["parameters"]["required"]} == set(now)
