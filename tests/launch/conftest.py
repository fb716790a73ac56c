from dataclasses import dataclass
from pathlib import Path

import pytest

from toolshed.launch.cli import main

CONF = Path(__file__).parent / "conf"


@dataclass
class Ran:
    code: int
    out: str
    err: str


@pytest.fixture
def toolshed(tmp_path, monkeypatch, capsys):
    """Runs the `toolshed` command in this process, in an empty folder, with the fakes' configs in reach."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOOLSHED_CONFIG_DIR", str(CONF))
    monkeypatch.setenv("TOOLSHED_HOME", str(tmp_path / "home"))

    def run(*argv):
        code = main([str(word) for word in argv])
        return Ran(code, *capsys.readouterr())

    return run


@pytest.fixture
def sums(toolshed):
    """Runs the fake pipeline."""
    return lambda *argv: toolshed("annotate", "--config-name", "fake", *argv)
