"""One private Ray cluster serves every test that does not need its own."""

import os
import shutil
import signal
import tempfile
import uuid

import pytest
from hypothesis.internal.conjecture import providers

VISION_TOOLS = {
    "detector": {"args": {"model_id": "facebook/detr-resnet-50"}},
    "sam2": {"args": {"model_id": "facebook/sam2.1-hiera-tiny"}},
    "depth_estimator": {"args": {"model_id": None}},
    "bounding_box": {},
}


def pytest_configure(config):
    home = os.environ["TOOLSHED_HOME"] = tempfile.mkdtemp(prefix="toolshed-tests-")
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    os.environ.pop("RAY_ADDRESS", None)
    # A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Hypothesis mixes in the constants of whichever modules are loaded, so a seeded test's examples would
    # depend on the tests that ran before it.
    providers._get_local_constants = lambda: providers._local_constants
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", WANDB_ERROR_REPORTING="false")


@pytest.fixture(scope="session")
def ray_cluster():
    """The shared cluster's address."""
    from toolshed.runtime.cluster.connection import connect

    return connect("local")


def _starter():
    from toolshed import start_toolkit

    toolkits = []

    def start(tool_configs, **options):
        options.setdefault("router_name", f"test-{uuid.uuid4().hex[:8]}")
        toolkits.append(start_toolkit(tool_configs, **options))
        return toolkits[-1]

    yield start
    for toolkit in toolkits:
        toolkit.shutdown()


@pytest.fixture(scope="module")
def start_tools(ray_cluster):
    """`start_toolkit` under a fresh name. The toolkit stops at the end of the module."""
    yield from _starter()


@pytest.fixture
def start_tools_once(ray_cluster):
    """The same, stopping at the end of the test."""
    yield from _starter()


@pytest.fixture(scope="session")
def vision_toolkit(ray_cluster):
    """Real DETR and SAM 2.1 tiny, depth from RGB-D, and 3D boxes."""
    from toolshed import start_toolkit

    shared = {"timeout": 600, "resources": {"num_cpus": 2}}
    with start_toolkit({name: config | shared for name, config in VISION_TOOLS.items()}, "vision") as toolkit:
        yield toolkit
