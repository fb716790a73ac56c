"""The sandbox's limits, as root and as an ordinary user, with and without persistent kernels.

The file and the listener that the code must not reach are made here.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
USER = 54321
EXPECTED = {
    "loop": "past its limit of 0.5 s",
    "stubborn loop": "past its limit of 0.5 s",
    "allocation": "past its limit of 512 MB of memory",
    "shared memory": "forbids this operation",
    "file lock": "forbids this operation",
    "namespace": "forbids this operation",
    "raised limit": "not allowed to raise",
    "children": "allows no child processes",
    "allowed children": "allows 8 threads and processes",
    "threads": "allows 8 threads and processes",
    "read": "sees none of the user's files",
    "write": "can write only to its own /tmp",
    "environment": "KeyError",
    "connect": "has no network",
    "output": "limit of 1,000 bytes of output",
    "disk": "4 MB",
    "files": "10,000 files",
    "crash": "Segmentation fault",
    "exit": "exit status 3",
}


def as_ordinary_user():
    """A command prefix. Python may lie in root's home, so the user gets a view in which that is open."""
    needed = sorted({Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), ROOT})
    closed = {folder for path in needed for folder in path.parents if not folder.stat().st_mode & 0o001}
    view = [flag for folder in sorted(closed) for flag in ("--perms", "0755", "--tmpfs", folder)]
    view += [flag for path in needed for flag in ("--dir", path.parent, "--ro-bind", path, path)]
    drop = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups", "--inh-caps=-all"]
    return ["bwrap", "--dev-bind", "/", "/", *view, *drop]


@pytest.fixture(scope="module", params=["single calls", pytest.param("persistent", marks=pytest.mark.slow)])
def kind(request):
    return request.param


@pytest.fixture(scope="module", params=["this user", "an ordinary user"][: 1 + (os.getuid() == 0)])
def report(request, kind):
    prefix = as_ordinary_user() if request.param == "an ordinary user" else []
    folder = Path(tempfile.mkdtemp(prefix="toolshed-outside-"))
    request.addfinalizer(lambda: shutil.rmtree(folder))
    (secret := folder / "secret").write_text("hunter2")
    folder.chmod(0o755)
    secret.chmod(0o644)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        command = [sys.executable, "-m", "tests.sandbox.limits_scenario", secret, port, kind]
        done = subprocess.run([*map(str, prefix + command)], cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        listener.setblocking(False)
        listener.accept()[0].close()  # the host's own connection, and no other
        with pytest.raises(BlockingIOError):
            listener.accept()
    found = json.loads(done.stdout)
    assert found["uid"] == (USER if prefix else os.getuid())
    return found["cases"]


@pytest.mark.parametrize("case", EXPECTED)
def test_a_limit_ends_in_a_clear_error(report, case):
    outcome, text, *_ = report[case]
    assert outcome == "tool_error" and EXPECTED[case] in text, text
    assert "hunter2" not in text and len(text) < 2000


def test_the_next_call_works_and_another_episode_finds_nothing_left(report):
    for case, (_, _, after, others) in report.items():
        assert after.startswith("Result: 42\n") and others.startswith("Result: (42, [])\n"), case


def test_programs_run_once_they_are_allowed(report):
    assert report["program"][:2] == ["ok", "Result: hello\n\nStored as $result."]
