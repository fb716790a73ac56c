"""Driving the real Slurm of `testbed.sh`."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

SCRIPT = Path(__file__).with_name("testbed.sh")
ROOT = Path(__file__).parents[2]
NODES = ("node1", "node2")  # of the default partition
HOSTS = ("login", *NODES, "node3")
TOOLSHED = (sys.executable, "-m", "toolshed.launch")
SUMS = ("annotate", "--config-name", "fake")
ON_SLURM = ("cluster=slurm", "cluster.tmp_dir=/var/tmp")  # each host of the bed has its own /var/tmp
DAEMONS = re.compile(r"^(bash -euc|sleep infinity|slurmd |slurmctld|munged|ps -e)|slurmscriptd")


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}."
        time.sleep(0.3)
    return found


def records(out):
    path = Path(out) / "records.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


class Command:
    """A command on the login host."""

    def __init__(self, argv, folder, environment, log):
        self._log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [SCRIPT, "run", "timeout", "--signal=KILL", "550", *map(str, argv)],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )

    @property
    def text(self):
        return self._log.read_text()

    def until(self, condition, what):
        """Wait for something that must happen while the command runs."""
        found = wait_for(lambda: condition() or self.process.poll() is not None, what)
        assert condition(), f"The command ended before {what}:\n{self.text}"
        return found

    def job(self):
        return self.until(lambda: re.search(r"[Jj]ob (\d+)", self.text), "its job's id")[1]

    def finish(self, code=0):
        assert self.process.wait() == code, self.text
        return self.text


class Bed:
    def __init__(self, state, folder):
        self.folder = folder
        self._commands = 0
        self.environment = os.environ | {
            "SLURM_TESTBED_DIR": str(state),
            "TOOLSHED_HOME": str(folder / "home"),
            "TOOLSHED_CONFIG_DIR": str(ROOT / "tests/launch/conf"),
            "PYTHONPATH": str(ROOT),
            "HF_HOME": os.environ.get("HF_HOME") or str(Path.home() / ".cache/huggingface"),
        }

    def start(self, *argv, **variables):
        self._commands += 1
        return Command(
            argv, self.folder, self.environment | variables, self.folder / f"command-{self._commands}.log"
        )

    def toolshed(self, *argv, **variables):
        return self.start(*TOOLSHED, *argv, **variables)

    def on(self, host, *argv):
        command = [SCRIPT, "on", host, *map(str, argv)]
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, check=True
        ).stdout

    def job_field(self, job, field):
        return self.on("login", "squeue", "-h", "--states=all", "-j", job, "-O", f"{field}:100").strip()

    def processes(self, host):
        """Each process of a host that is not the bed's own, by id."""
        rows = (
            line.split(None, 2) for line in self.on(host, "ps", "-eww", "-o", "pid=,stat=,args=").splitlines()
        )
        return {
            pid: args
            for pid, state, args in rows
            if pid != "1" and state[0] != "Z" and not DAEMONS.search(args)
        }

    def assert_clean(self):
        def left():
            found = {host: self.processes(host) for host in HOSTS}
            found |= {f"{host} folders": self.on(host, "find", "/var/tmp", "-name", "ts-*") for host in HOSTS}
            return {where: what for where, what in found.items() if what}

        with contextlib.suppress(AssertionError):
            wait_for(lambda: not left(), "the hosts to be clean", 30)
        assert left() == {}

    def wait_until_idle(self):
        wait_for(lambda: not self.on("login", "squeue", "-h"), "the queue to empty")

    def reset(self):
        self.on("login", "sh", "-c", "squeue -h -o %F | xargs -r scancel")
        self.wait_until_idle()
        for host in HOSTS:
            if left := self.processes(host):
                self.on(host, "sh", "-c", f"kill -KILL {' '.join(left)}; true")
            self.on(host, "sh", "-c", "rm -rf /var/tmp/ts-*")
