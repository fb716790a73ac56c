"""Where the `toolshed` process begins. A program that runs a command within itself calls `cli.main`."""

from __future__ import annotations

import sys
from pathlib import Path

from toolshed._util.host.allocator import restart_without_small_caches


def main() -> int:
    if sys.argv[1:2] == ["annotate"] and _is_whole_program():  # it may run models in this process
        restart_without_small_caches()
    from . import cli

    return cli.main()


def _is_whole_program() -> bool:
    """Whether Python was started for this command. A debugger or a user's script must not start again."""
    *options, program = sys.orig_argv[1 : 1 - len(sys.argv)] or [""]
    is_wrapped = not all(word.startswith("-") for word in options)  # as in `python -m pdb -m toolshed.launch`
    return Path(program).name in ("toolshed", "toolshed.launch") and not is_wrapped


if __name__ == "__main__":
    raise SystemExit(main())
