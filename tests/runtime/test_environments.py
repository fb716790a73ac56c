"""Tools in real environments of their own."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.runtime.fake_tools import fake
from toolshed import ConfigError, start_toolkit
from toolshed.launch.cli import main
from toolshed.runtime.config import EnvRecipe
from toolshed.runtime.envs.builder import build


@pytest.fixture(autouse=True)
def no_bytecode(monkeypatch):
    """Compiling all of Ray and SciPy takes longer than installing them."""
    monkeypatch.setenv("PIP_COMPILE", "0")


def test_a_mismatch_is_named_before_anything_starts(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare env"], check=True)
    fake_old = tmp_path / "python3.9"
    fake_old.write_text("#!/bin/sh\necho '[[3, 9], {}, {}]'\n")
    fake_old.chmod(0o755)
    for config, message in [
        ({"python": str(tmp_path / "bare env")}, r"(?s)no numpy.*no Ray.*pip install.*ray=="),
        ({"python": str(fake_old)}, "has Python 3.9, and Ray needs"),
        ({"python": str(tmp_path / "none")}, "has no interpreter"),
        ({"conda_env": "no-such-env"}, "toolshed env create fake --conda no-such-env"),
    ]:
        with pytest.raises(ConfigError, match=message):
            start_toolkit({"fake": fake(**config)}, "mismatch", ray_address="local")


def test_a_folder_of_the_users_own_is_not_built_over(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(ConfigError, match="did not put there"):
        build(tmp_path, EnvRecipe())


@pytest.mark.slow
def test_arrays_cross_both_ways_between_numpy_1_and_2(start_tools_once):
    toolkit = start_tools_once(
        {
            "old": fake(requirements=["numpy==1.26.4"], args={"name": "old"}),
            "new": fake(args={"name": "new"}),
        }
    )
    assert toolkit.old.environment().value["numpy"] == "1.26.4"
    assert toolkit.new.environment().value["numpy"].startswith("2.")
    grid = np.arange(300_000.0).reshape(-1, 3)
    for array in (grid, grid[::7, :2], grid[:2].astype("f2"), grid > 9, np.float32(2), np.zeros(2, "i4,f8")):
        back = toolkit.old.echo({"array": array}).value["array"]
        assert np.array_equal(back, array) and back.dtype == array.dtype
    assert toolkit.new.total(toolkit.old.cloud(2).handle("cloud")).value == 200_000
    assert toolkit.old.total(toolkit.new.cloud(3).handle("cloud")).value == 300_000
    assert toolkit.old.crop(Image.new("RGB", (300, 300), "red")).image[0].getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.slow
def test_env_create_builds_a_conda_environment_that_a_tool_finds_by_name(
    start_tools_once, tmp_path, monkeypatch
):
    monkeypatch.setenv("CONDA_ENVS_DIRS", str(tmp_path / "envs"))
    recipe = """
        fake:
          import_path: tests.runtime.fake_tools:FakeTool
          env_recipe:
            requirements: [six]
            commands:
              - mkdir -p etc/conda/activate.d && echo 'export ACTIVATED=yes' > etc/conda/activate.d/a.sh
              - python -c 'import six'
    """
    (tmp_path / "tools.yaml").write_text(recipe)
    assert main(["env", "create", "fake", "--config", str(tmp_path / "tools.yaml"), "--conda", "own"]) == 0
    seen = (
        start_tools_once({"fake": fake(conda_env="own")}).fake.environment("ACTIVATED", "CONDA_PREFIX").value
    )
    assert (seen["ACTIVATED"], seen["CONDA_PREFIX"]) == ("yes", str(tmp_path / "envs" / "own"))


def test_doctor_calls_each_tool_and_reports_the_one_that_fails(start_tools_once, capsys):
    toolkit = start_tools_once(
        {"calculator": {}, "encoder": fake("FakeEncoder", args={"log": "/no/such/folder"})}
    )
    assert main(["doctor", "--router-name", toolkit.router_name]) == 1
    report = capsys.readouterr().out
    assert "ok    calculator         add answered" in report
    assert "FAIL  encoder            look: FileNotFoundError" in report
