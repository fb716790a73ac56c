import os

import pytest

from tests.agent.fake_server import FakeModelServer
from tests.agent.fake_tools import SCENE


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch, tmp_path):
    """No test sees the developer's keys, or asks AWS's metadata service for any."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "AWS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))


@pytest.fixture
def server():
    with FakeModelServer() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def toolkit(start_tools):
    return start_tools(SCENE)
