"""The files that `toolshed serve` writes for trainers, used as a trainer uses them."""

import socket
import subprocess
import sys

import pytest

from tests.integration.environments import ROOT
from tests.slurm.bed import TOOLSHED
from toolshed.errors import ToolFault
from toolshed.serving.http_client import RemoteToolkit
from toolshed.tools_yaml import openrlhf_agent

TRAINER = """
import asyncio, sys
from toolshed.agent import Message
from toolshed.integration._rollouts import Rollouts
from toolshed.integration._problem import Problem

async def play(attempt):
    await attempt.episode.acall("squarer.squares", {"count": 200_000})
    return await attempt.episode.acall("squarer.total", {"numbers": "$squares"})

for path in sys.argv[1:]:
    rollouts = Rollouts.from_file(path)
    _, reply = asyncio.run(rollouts.run(Problem([Message("user", "Add them up.")]), play))
    print(type(rollouts.tools.toolkit).__name__, reply.text)
"""


@pytest.mark.slow
async def test_both_files_of_a_named_server_lead_to_its_tools(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOOLSHED_HOME", str(tmp_path))
    monkeypatch.setenv("TOOLSHED_CONFIG_DIR", str(ROOT / "tests/launch/conf"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    folder = tmp_path / "servers/mine"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    try:
        settings = "name=mine", "tools=fake_squarer", f"http_port={port}", "episode_minutes=2"
        subprocess.run([*TOOLSHED, "serve", *settings], check=True)
        files = folder / "tools.yaml", folder / "tools-http.yaml"
        named, remote = subprocess.check_output(
            [sys.executable, "-c", TRAINER, *files], text=True
        ).splitlines()
        total = str(sum(n * n for n in range(200_000)))
        assert total in named and total in remote and remote.startswith("RemoteToolkit")
        assert all(f"tool_config_path={file}" in file.read_text() for file in files)
        assert (folder / "agent.py").read_text() == openrlhf_agent(files[1])
        assert (folder / "http-token").stat().st_mode & 0o077 == 0

        episode = RemoteToolkit(f"http://127.0.0.1:{port}", token_file=folder / "http-token").episode()
        episode._opened = True  # as if it had been opened, and had expired since
        with pytest.raises(ToolFault, match="idle for 120 s"):
            await episode.acall("squarer.squares", {"count": 1})
    finally:
        subprocess.run([*TOOLSHED, "down", "mine"])
