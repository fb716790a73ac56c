"""100,000 calls through a named server's gateway and HTTP, while its replicas are broken, frozen and killed.

Every answer is checked, and every side effect is counted. It exits with 1 if a call was lost, hung, repeated
or wrongly answered.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
from PIL import Image

from benchmarks.step.server import NAME, over_http, this_machine
from toolshed import BaseTool, ToolFault, ToolResult, get_toolkit, tool_method

CALLERS, TURNS = 16, 10  # for each way in; of an episode
TURN = 25  # calls that start together
FAILURES = "broken", "frozen", "killed"
HUNG_S = 120


class FakeFragile(BaseTool):
    """A replica is broken once the folder has a file named after its process."""

    def __init__(self, folder):
        super().__init__()
        self._folder = Path(folder)
        self._broken = self._folder / f"broken-{os.getpid()}"
        self._log = os.open(self._folder / "acted", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def get_name(self):
        return "fragile"

    def _fail_if_broken(self):
        if self._broken.exists():
            raise RuntimeError("status 719")  # in no list of a machine's errors

    @tool_method(pure=True, stores=("layer",))
    def paint(self, image: Image.Image):
        """Store the image's number as a large $layer."""
        self._fail_if_broken()
        number = int.from_bytes(bytes(image.getpixel((0, 0))))
        return ToolResult(text=str(number), variables={"layer": np.full(20_000, number)})

    @tool_method(pure=True, stores=())
    def add(self, layer: np.ndarray, number: int):
        """Add a number to the layer's."""
        self._fail_if_broken()
        return ToolResult(int(layer[-1]) + number)

    @tool_method(pure=True, stores=())
    def double(self, number: int):
        """Double a number. It refuses multiples of 1,000, on every replica."""
        self._fail_if_broken()
        if number % 1000 == 0:
            raise ValueError(f"{number} is too round")
        return ToolResult(2 * number)

    @tool_method(stores=())
    def act(self, number: int):
        """Note the number in a file."""
        os.write(self._log, f"{number}\n".encode())
        return ToolResult(number)


class Chaos:
    def __init__(self, calls, failures, callers, folder):
        self._callers = callers
        self.calls, self.failures, self.folder = calls, failures, Path(folder)
        self.counts, self.acts, self.problems = Counter(), {}, []
        self._numbers, self._gateway = itertools.count(1), get_toolkit(NAME)

    async def run(self):
        remote = over_http()
        ways = [("gateway", self._gateway), ("http", remote)] * self._callers
        await asyncio.gather(self._fail_replicas(), *(self._caller(*way) for way in ways))
        await asyncio.to_thread(remote.close)
        ran = Counter(map(int, (self.folder / "acted").read_text().split()))
        self.counts["repeated"] = sum(count > 1 for count in ran.values())
        self.counts["lost"] += sum(is_done and not ran[number] for number, is_done in self.acts.items())

    async def _caller(self, way, tools):
        while self.counts["calls"] < self.calls or self.counts["failures"] < self.failures:
            own = next(self._numbers)
            image = Image.new("RGB", (160, 160), tuple(own.to_bytes(3)))
            async with tools.episode([image]) as episode:
                if await self._call(way, episode, "paint", {"image_index": 0}, own) != "right":
                    continue  # it is counted, and calls that name its variable could only be refused
                for _ in range(TURNS):
                    calls = [self._choose(own, next(self._numbers)) for _ in range(TURN)]
                    await asyncio.gather(*(self._call(way, episode, *call) for call in calls))
                    if self.counts["calls"] > self._due(self.counts["failures"] + 1):
                        await asyncio.sleep(1)  # the calls are ahead of the failures; let a new replica load

    def _due(self, failure):
        """After how many calls a failure begins."""
        return self.calls * (failure + 0.5) / (self.failures + 1)

    def _choose(self, own, number):
        if number % 20 == 0:
            return "act", {"number": number}, number
        if number % 20 == 1:
            return "add", {"layer": "$layer", "number": number}, own + number
        half = number // 2 + 1  # so some are duplicates, to be merged or cached
        return "double", {"number": half}, 2 * half if half % 1000 else f"ValueError: {half} is too round"

    async def _call(self, way, episode, method, arguments, expected):
        self.counts.update(["calls", way])
        try:
            async with asyncio.timeout(HUNG_S):
                text = (await episode.acall(f"fragile.{method}", arguments)).text
            verdict = "right" if text == str(expected) else "wrong"
        except TimeoutError:
            verdict, text = "hung", ""
        except ToolFault as fault:  # right only for a side effect whose replica went while it ran
            text = str(fault)
            verdict = "in doubt" if method == "act" and "not repeated" in text else "lost"
        self.counts[verdict] += 1
        if method == "act":
            self.acts[expected] = verdict == "right"
        if verdict not in ("right", "in doubt"):
            self.problems.append(f"{verdict} over {way}: {method}({arguments}) gave {text!r}")
        return verdict

    async def _fail_replicas(self):
        """One replica at a time, each once the last has been replaced."""
        choose = random.Random(0).choice
        for number, kind in zip(range(self.failures), itertools.cycle(FAILURES)):
            while self.counts["calls"] < self._due(number):
                await asyncio.sleep(0.05)
            victim = psutil.Process(choose(await self._replicas(without=None)))
            if kind == "broken":
                (self.folder / f"broken-{victim.pid}").touch()
            else:
                victim.send_signal(signal.SIGSTOP if kind == "frozen" else signal.SIGKILL)
            try:
                await self._replicas(without=victim.pid)
            finally:
                with contextlib.suppress(psutil.Error):
                    victim.resume()
            self.counts.update(["failures", kind])

    async def _replicas(self, without):
        """Their process ids, once all are up and `without` is not among them."""
        async with asyncio.timeout(HUNG_S):
            while True:
                status = await asyncio.to_thread(self._gateway.get_tool_status)
                pids = [replica["pid"] for replica in status["fragile"]["replicas"]]
                if len(pids) == 3 and all(pids) and without not in pids:
                    return pids
                await asyncio.sleep(0.2)


def run(calls, failures, callers=CALLERS, timeout_s=15):
    """The counts, and a line for each call that went wrong. A frozen replica is found after `timeout_s`."""
    with this_machine() as host, mock.patch.dict(os.environ, host.variables):
        folder = Path(host.variables["TOOLSHED_HOME"]).parent
        tool = f"import_path:'benchmarks.chaos:FakeFragile',num_actors:3,timeout:{timeout_s}"
        with host.serving("tools=none", f"+tools.fragile={{{tool},args:{{folder:'{folder}'}}}}"):
            chaos = Chaos(calls, failures, callers, folder)
            asyncio.run(chaos.run())
    return chaos.counts, sorted(chaos.problems, reverse=True)  # the wrong answers first


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--failures", type=int, default=9, help="broken, frozen and killed in turn")
    options, started = parser.parse_args(), time.monotonic()
    counts, problems = run(options.calls, options.failures)
    bad = "lost", "hung", "repeated", "wrong"
    for names in (("calls", "gateway", "http"), FAILURES, ("right", "in doubt", *bad)):
        print(", ".join(f"{name} {counts[name]:,}" for name in names))
    print(*problems[:20], f"It took {time.monotonic() - started:.0f} s.", sep="\n")
    return int(any(counts[name] for name in bad))


if __name__ == "__main__":
    sys.exit(main())
