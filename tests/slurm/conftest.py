import os
import subprocess

import pytest

from tests.slurm.bed import SCRIPT, Bed


@pytest.fixture(scope="session")
def slurm_state(tmp_path_factory):
    """A running test bed. It needs root, and installs Slurm if that is missing.

    Each of pytest-xdist's processes gets a bed of its own, and beds share no network, process or folder.
    """
    state = tmp_path_factory.mktemp("slurm")
    environment = os.environ | {"SLURM_TESTBED_DIR": str(state)}
    try:
        subprocess.run([SCRIPT, "up"], env=environment, check=True)
        yield state
    finally:
        subprocess.run([SCRIPT, "down"], env=environment, check=True)


@pytest.fixture
def bed(slurm_state, tmp_path):
    bed = Bed(slurm_state, tmp_path)
    yield bed
    bed.reset()
