import pytest

from tests.integration.fake_tools import TOOLS


@pytest.fixture(scope="session")
def toolkit(ray_cluster):
    from toolshed import start_toolkit

    with start_toolkit(TOOLS, "for-trainers") as toolkit:
        yield toolkit
