"""What every command-line program shares: errors as one message, and stopping on a signal."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence

from toolshed.errors import ConfigError, InputError, ToolshedError


def guarded(command: Callable[[list[str]], int], argv: Sequence[str] | None) -> int:
    """Run a command. An error that the user can mend becomes one message and an exit status."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # as `python -m` would, so that `import_path: my_tool:Tool` works
    try:
        return command(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # as in `toolshed logs NAME | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ToolshedError, OSError) as error:
        if os.environ.get("TOOLSHED_TRACEBACK"):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError | InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


def hold(announcement: str) -> None:
    """Print that something is up, and return on Ctrl-C, a termination or a hang-up."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda *_: stop.set())
    print(announcement, flush=True)
    stop.wait()
