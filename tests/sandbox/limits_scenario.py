"""Each limit, hit once, with a harmless call after it. Runs in a process of its own, as any user.

Prints {case: [outcome, text, text of the next call, text of another episode's call]}.
"""

import functools
import json
import os
import socket
import sys
from pathlib import Path

from toolshed import Episode
from toolshed.tools.code_executor_tool import CodeExecutorTool

CHILDREN = """
import os
for _ in range(40):
    if os.fork() == 0:
        time.sleep(60)
        os._exit(0)
"""
THREADS = "import threading\nfor _ in range(40): threading.Thread(target=time.sleep, args=(60,)).start()"
STUBBORN = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass"
FILL = "for n in range(6): open(str(n), 'wb').write(bytes(2**20))"
MANY_FILES = "for n in range(11_000): open(str(n), 'w').close()\ntime.sleep(60)"
LOCKED_FOLDER = "import os; os.makedirs('a/b'); os.chmod('a', 0)"
LOCKED_FILE = "import fcntl; fcntl.flock(open('/tmp/lock', 'w'), fcntl.LOCK_EX)"
NEW_NAMESPACE = """
import ctypes
if ctypes.CDLL(None, use_errno=True).unshare(0x10000000):
    raise OSError(ctypes.get_errno(), 'unshare')
"""


def run(episode, code):
    return episode.call("code_executor.exec", {"code": code})


def patiently(episode, code):
    for _ in range(10):  # on a busy machine even a harmless call can take more than the hasty tool's 0.5 s
        if "TimeoutError" not in (text := run(episode, code).text):
            break
    return text


def main(secret, port, persistent):
    os.environ["TOOLSHED_TEST_SECRET"] = "hunter2"
    assert Path(secret).read_text() == "hunter2"  # the host can do what the code cannot
    socket.create_connection(("127.0.0.1", port)).close()
    make = functools.partial(CodeExecutorTool, persistent=persistent)
    strict = make(timeout=60, memory_mb=512, tmp_mb=4, max_tasks=8, max_output=1000)
    hasty = make(timeout=0.5)
    lenient = make(timeout=60, child_processes=True, max_tasks=8)
    cases = {
        "loop": (hasty, "while True: pass"),
        "stubborn loop": (hasty, STUBBORN),
        "allocation": (strict, "np.ones(600 * 2**20, np.uint8)"),
        "shared memory": (strict, "import mmap; mmap.mmap(-1, 4096)"),
        "file lock": (strict, LOCKED_FILE),
        "namespace": (strict, NEW_NAMESPACE),
        "raised limit": (strict, "import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))"),
        "children": (strict, CHILDREN),
        "allowed children": (lenient, CHILDREN),
        "program": (lenient, "import subprocess; subprocess.check_output(['echo', 'hello'], text=True)"),
        "threads": (strict, THREADS),
        "read": (strict, f"open({secret!r}).read()"),
        "write": (strict, "open(np.__path__[0] + '/sandbox-test', 'w')"),
        "environment": (strict, "import os; os.environ['TOOLSHED_TEST_SECRET']"),
        "connect": (strict, f"import socket; socket.create_connection(('127.0.0.1', {port}))"),
        "output": (strict, "while True: print('x' * 50)"),
        "disk": (strict, FILL),
        "files": (strict, MANY_FILES),
        "crash": (strict, "import ctypes; ctypes.string_at(0)"),
        "exit": (strict, "import os; os._exit(3)"),
        "locked folder": (strict, LOCKED_FOLDER),
    }
    report = {}
    for name, (tool, code) in cases.items():
        with Episode(None, local_tools=[tool]) as episode, Episode(None, local_tools=[tool]) as other:
            result = run(episode, code)
            others = patiently(other, "import os; 6 * 7, os.listdir('/tmp')")
            report[name] = result.outcome, result.text, patiently(episode, "6 * 7"), others
    print(json.dumps({"uid": os.getuid(), "cases": report}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "persistent")
