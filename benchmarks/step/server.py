"""A real `toolshed serve` for a benchmark, on this machine or across the Slurm test bed's two nodes."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from toolshed.runtime.cluster.server_record import ServerRecord
from toolshed.serving.http_client import RemoteToolkit

NAME = "bench"
ROOT = Path(__file__).parents[2]
_TOOLSHED = sys.executable, "-m", "toolshed.launch"
_TEST_BED = ROOT / "tests/slurm/testbed.sh"


class Host:
    """Runs commands with a `$TOOLSHED_HOME` of their own."""

    def __init__(self, folder, prefix=()):
        self._prefix = prefix
        self.variables = {
            "TOOLSHED_HOME": f"{folder}/home",
            "TOOLSHED_CONFIG_DIR": str(Path(__file__).with_name("conf")),
            "SLURM_TESTBED_DIR": f"{folder}/slurm",
            "PYTHONPATH": str(ROOT),
        }

    def run(self, *command, **variables):
        environment = os.environ | self.variables | variables
        done = subprocess.run([*self._prefix, *command], env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def measure(self, *arguments, **variables):
        """The figures of one of `client`'s measurements, from a new process."""
        output = self.run(sys.executable, "-m", "benchmarks.step.client", json.dumps(arguments), **variables)
        return json.loads(output.rpartition("figures:")[2].splitlines()[0])

    @contextlib.contextmanager
    def serving(self, *settings):
        try:
            self.run(*_TOOLSHED, "serve", f"name={NAME}", *settings)
            yield self
        finally:
            self.run(*_TOOLSHED, "down", NAME)


@contextlib.contextmanager
def this_machine():
    with tempfile.TemporaryDirectory() as folder:
        yield Host(folder)


@contextlib.contextmanager
def login_host():
    """Of a test bed that runs until the block ends. It needs root."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)  # for Slurm's daemons
        try:
            Host(folder).run(_TEST_BED, "up")
            yield Host(folder, (_TEST_BED, "run"))
        finally:
            Host(folder).run(_TEST_BED, "down")


def over_http(name=NAME):
    record = ServerRecord(name)
    return RemoteToolkit(record.connection()["url"], token_file=record.http_token_path)
