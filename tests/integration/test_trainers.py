"""verl's and OpenRLHF's real rollout code, each in its own environment. The cases are in `in_NAME.py`."""

import concurrent.futures
import subprocess

import pytest
import ray

from tests.integration.environments import ROOT, python_of, variables
from tests.integration.fake_tools import SUM_BYTES
from tests.integration.stored import Stored
from tests.sessions import fakes as with_state
from toolshed.integration._sharing import shared

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pythons():
    trainers = ("verl", "openrlhf")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        return dict(zip(trainers, threads.map(python_of, trainers), strict=True))


def run_cases(python, trainer, **more):
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "--timeout=200"]
    # The plugins of the environment behind may belong to packages that this one has in other versions.
    command += ["--disable-plugin-autoload", "-p", "pytest_asyncio.plugin", "-p", "pytest_timeout"]
    command.append(f"tests/integration/in_{trainer}.py")
    done = subprocess.run(command, cwd=ROOT, env=variables() | more, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-5000:]


def test_verl(pythons):
    run_cases(pythons["verl"], "verl")


def test_openrlhf(pythons, toolkit, start_tools_once, tmp_path):
    with (
        Stored(toolkit) as stored,
        shared(toolkit, tmp_path) as tools_yaml,
        shared(start_tools_once(with_state.TOOLS), tmp_path / "cells", interface="code") as cells_yaml,
        concurrent.futures.ThreadPoolExecutor() as threads,
    ):
        given = {"TEST_TOOLS_YAML": str(tools_yaml), "TEST_SERVER_RAY": ray.__version__}
        given["TEST_CELLS_YAML"] = str(cells_yaml)
        cases, held = threads.submit(run_cases, pythons["openrlhf"], "openrlhf", **given), []
        while concurrent.futures.wait([cases], 0.1).not_done:
            held.append((stored.ray_bytes(), stored.segments()))
        cases.result()
        assert max(size for size, _ in held) >= SUM_BYTES and any(segments for _, segments in held)
        stored.wait_until_empty()  # while the server is still up
