from pathlib import Path

import pytest

from tests.launch.conftest import toolshed as toolshed

CONF = Path(__file__).parent / "conf"


@pytest.fixture(scope="module")
def fake_toolkit(start_tools):
    paths = {"pointer": "tests.dirl.fakes:FakePointer", "judge": "tests.dirl.fakes:FakeJudge"}
    return start_tools({name: {"import_path": path, "timeout": 600} for name, path in paths.items()})


@pytest.fixture
def on_fakes(fake_toolkit):
    """The overrides that use the module's running tools."""
    return "cluster=existing", f"cluster.router_name={fake_toolkit.router_name}"


@pytest.fixture
def dirl(toolshed, on_fakes):
    """Runs the fake recipe into `run/`."""
    return lambda *argv: toolshed("dirl", "-cd", CONF, "recipe=fake", "out=run", *on_fakes, *argv)
