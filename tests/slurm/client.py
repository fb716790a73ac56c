"""A user's program that holds a variable while its server moves. It goes on when the file `moved` appears."""

import time
from pathlib import Path

import numpy as np

from toolshed import get_toolkit

toolkit = get_toolkit("tools")
ones = np.ones(500_000, int)
with toolkit.episode(variables={"ones": ones}) as episode:
    episode.call("squarer.squares", {"count": 500_000})
    print("before", episode.call("squarer.total", {"numbers": "$ones"}).value, flush=True)
    while not Path("moved").exists():
        time.sleep(0.1)
    print("after", episode.call("squarer.total", {"numbers": "$squares"}).value)
    print("last", episode.variables["squares"][-1])
