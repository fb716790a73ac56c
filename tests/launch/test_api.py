"""Users' own Hydra programs."""

import re
import runpy
import sys
from pathlib import Path

import hydra
import pytest

from tests.launch.conftest import CONF
from toolshed.errors import ConfigError, StartError
from toolshed.launch.api import run_pipeline
from toolshed.records import RunFolder


@pytest.fixture
def compose(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def composed(*overrides):
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return hydra.compose("fake", ["hydra.searchpath=[pkg://toolshed.conf]", "~tools", *overrides])

    return composed


def test_the_manuals_program_runs_what_the_command_does(toolshed, monkeypatch, capsys):
    """Its own file is called config.yaml, as most programs' are."""
    page = (Path(__file__).parents[2] / "docs/hydra.md").read_text()
    config, program, command = (
        re.search(rf"(?s)```{kind}\n(.*?)```", page)[1] for kind in ("yaml", "python", "bash")
    )
    Path("conf").mkdir()
    Path("conf/config.yaml").write_text(config)
    Path("main.py").write_text(program)
    overrides = command.split()[2:]
    monkeypatch.setattr(
        sys, "argv", ["main.py", *overrides, "hydra/job_logging=none", "hydra/hydra_logging=none"]
    )
    runpy.run_path(str(Path("main.py").absolute()), run_name="__main__")
    out = capsys.readouterr().out.splitlines()[-1]
    assert RunFolder(out).summary()["headline"]["n"] > 0
    assert out in toolshed("eval", *overrides, "--dry-run").out


def test_the_programs_own_keys_can_be_referred_to(compose):
    run = run_pipeline(
        compose("+mine.factor=3", "+mine.unset=???", "pipeline.scale=${mine.factor}", "shard.count=2")
    )
    assert run.headline["sum"] == 42 == RunFolder(run.out).summary()["headline"]["sum"]


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ("pipeline.scale=13 shard.count=2", StartError, "13 is unlucky"),
        ("pipeline.scale=null", StartError, "some samples have no result"),
        ("data.count=???", ConfigError, "data.count is not set"),
        ("cluster=slurm +cluster.wait=false", ConfigError, "a whole run's figures"),
    ],
)
def test_only_a_whole_run_gives_figures(overrides, error, message, compose):
    with pytest.raises(error, match=message):
        run_pipeline(compose(*overrides.split()))


def test_a_job_of_several_tasks_is_refused(compose, monkeypatch):
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setenv("SLURM_NTASKS", "2")
    with pytest.raises(ConfigError, match="each would do the whole run"):
        run_pipeline(compose())
