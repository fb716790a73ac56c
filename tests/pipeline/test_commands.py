"""The commands as users run them, each on a cluster of its own."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml

from tests.pipeline.fake_vision import TOOLS, scene
from tests.runtime.fake_tools import wait_until
from toolshed.records import RunFolder

pytestmark = pytest.mark.slow


class Commands:
    """Runs `toolshed` in a folder, and keeps track of every process that it starts."""

    def __init__(self, folder):
        self._folder = folder
        self._started = set()

    def __call__(self, *arguments, until=lambda: False):
        """The command's process, once it has ended or `until` holds."""
        env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        with (self._folder / "log").open("ab") as log:
            command = [sys.executable, "-m", "toolshed.launch", *arguments]
            process = subprocess.Popen(command, cwd=self._folder, env=env, stdout=log, stderr=log)
        self._started.add(root := psutil.Process(process.pid))

        def watch():
            with contextlib.suppress(psutil.Error):
                self._started.update(root.children(recursive=True))
            return process.poll() is not None or until()

        wait_until(watch, 400)
        return process

    def left(self):
        alive = []
        for process in self._started:
            with contextlib.suppress(psutil.Error):
                alive += [process] if process.is_running() and process.status() != "zombie" else []
        return alive


@pytest.fixture
def toolshed(tmp_path):
    commands = Commands(tmp_path)
    yield commands
    for process in commands.left():
        process.kill()


def test_kill_9_and_ctrl_c_then_the_same_command_record_each_image_once(toolshed, tmp_path):
    names = [f"{shade:03}.png" for shade in range(48)]
    for folder in ("photos", "conf/tools"):
        (tmp_path / folder).mkdir(parents=True)
    for shade, name in enumerate(names):
        scene(shade).save(tmp_path / "photos" / name)
    tools = TOOLS | {"detector": TOOLS["detector"] | {"args": {"delay": "0.4"}}}
    (tmp_path / "conf/tools/fake.yaml").write_text(yaml.safe_dump(tools))
    command = ("annotate", "--config-dir", "conf", "tools=fake", "data.path=photos", "out=run")
    run = RunFolder(tmp_path / "run")

    def records():
        return list(run.records()) if run.exists() else []

    def has_advanced():
        return len(records()) >= len(kept) + 4

    kept = []
    for stop, in_process in itertools.product((signal.SIGKILL, signal.SIGINT), (False, True)):
        process = toolshed(*command, f"pipeline.in_process={in_process}", until=has_advanced)
        assert any(one.name() == "raylet" for one in toolshed.left()) != in_process
        process.send_signal(stop)
        assert process.wait(120) in (-stop, 128 + stop), (tmp_path / "log").read_text()
        said = (tmp_path / "log").read_text()
        assert ("run will resume" in said) == (stop == signal.SIGINT)
        assert ("Waiting for the tools" in said) == (stop == signal.SIGINT and in_process)
        (tmp_path / "log").unlink()
        wait_until(lambda: not toolshed.left(), 60)
        kept = records()
        assert len(kept) < len(names)

    assert toolshed(*command).returncode == 0, (tmp_path / "log").read_text()
    assert sorted(record["id"] for record in records()) == names
    assert records()[: len(kept)] == kept
    assert run.summary()["headline"]["objects"] == 2 * len(names)
    wait_until(lambda: not toolshed.left(), 60)

    assert toolshed(*command, "pipeline.min_score=0.7").returncode != 0
    assert "pipeline.min_score: 0.0 -> 0.7" in (tmp_path / "log").read_text()
    assert "Traceback" not in (tmp_path / "log").read_text()
