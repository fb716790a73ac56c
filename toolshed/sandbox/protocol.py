"""The constants that the two sides of the sandbox share."""

from __future__ import annotations

import enum

#: The names that code starts with, besides `toolkit`, and their modules.
MODULES = {"np": "numpy"} | {name: name for name in ("json", "time", "math", "datetime", "random", "re")}

#: The most files and folders in /tmp.
MAX_FILES = 10_000

#: How many images a cell may show, and the side that a larger one is scaled down to.
MAX_SHOWN_IMAGES, MAX_SHOWN_SIDE = 8, 2048
#: The longest text that `final_answer` takes.
MAX_ANSWER_CHARS = 10_000


class Command(bytes, enum.Enum):
    """From the host to the server, on a socket that the code does not have."""

    OPEN = b"o"  # with the channel, stdout and stderr
    PAUSE = b"p"
    RESUME = b"r"
    INTERRUPT = b"i"
    KILL = b"k"
    COLLECT = b"c"  # as KILL, but it seems to have died: find out how
