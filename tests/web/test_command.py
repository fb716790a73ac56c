"""`toolshed ui` and `python -m toolshed.web_ui`."""

import contextlib
import re
import subprocess
import sys

import httpx
import pytest

from tests.web.sample_runs import new_run
from toolshed.launch.cli import main


@contextlib.contextmanager
def app(*command, cwd):
    """A client of the running command, which must then stop cleanly."""
    with subprocess.Popen(
        [sys.executable, "-m", *command, "--port", "0"], cwd=cwd, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            link = next(
                found for line in process.stdout if (found := re.match(r"Open (\S+/)\?token=(\S+)", line))
            )
            assert link[1].startswith("http://127.0.0.1:")
            headers = {"Authorization": f"Bearer {link[2]}"}
            with httpx.Client(
                base_url=f"{link[1]}api/", headers=headers, trust_env=False, timeout=120
            ) as client:
                yield client
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--runs", "nowhere"], "is not a folder"),
        (["--provider", "antropic"], "Did you mean 'anthropic'"),
        (["--config", "minimall", "--port", "0"], "Did you mean 'minimal'"),
    ],
)
def test_a_mistake_is_named(flags, words, capsys):
    assert main(["ui", *flags]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.slow
def test_runs_need_no_tools(tmp_path):
    new_run(tmp_path / "outputs" / "first")
    with app("toolshed.launch", "ui", "--namespace", "no-tools-here", cwd=tmp_path) as client:
        assert client.get("site").json()["toolkit"] is None
        assert [run["name"] for run in client.get("runs").json()["runs"]] == ["outputs/first"]


@pytest.mark.slow
def test_one_app_starts_tools_and_another_attaches(tmp_path, ray_cluster):
    (tmp_path / "tools.json").write_text('{"calculator": {}}')
    name, toolkit = ("--router-name", "web-command"), {"name": "web-command", "tools": ["calculator"]}
    with (
        app("toolshed.web_ui", "--config", "tools.json", "--ray-address", ray_cluster, *name, cwd=tmp_path),
        app("toolshed.launch", "ui", *name, "--provider", "vllm", "--model", "m", cwd=tmp_path) as client,
    ):
        assert client.get("site").json()["toolkit"] == toolkit
        first = client.get("chat/options").json()["providers"][0]
        assert (first["name"], first["model"]) == ("vllm", "m")
