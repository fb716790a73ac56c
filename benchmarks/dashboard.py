"""What a watching dashboard costs in throughput: python -m benchmarks.dashboard

Empty calls from many callers use all the CPU there is, which is the worst case. The watcher makes the page's
request at the page's rate: once a round. A round is cut into short spells, and a random one of them holds
the request. The calls that this spell lacks against its neighbours are the cost. Noise that is slower than
a spell cancels, and `--plant` shows that a known cost is found.

The browser is left out, since it usually runs on another machine. Pools record their events in every spell,
so that part is timed by itself and added.
"""

import argparse
import asyncio
import contextlib
import io
import itertools
import json
import math
import random
import re
import statistics
import sys
import time

from benchmarks.pools.workloads import WORK
from toolshed import start_toolkit
from toolshed.runtime.pool.events import Feed

TOOLS = {f"tool{number}": WORK | {"cache_mb": 0, "timeout": 600} for number in range(4)}
CALLERS = 64  # of each tool
ROUND_S = 1.0  # POLL_MS of dashboard.js
SPELLS = 10
TARGET = 0.03


class Page:
    """Requests over one open connection, as a browser makes them."""

    async def open(self, link):
        port, self._token = re.search(r":(\d+)/\?token=(\S+)", link).groups()
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", int(port))
        self._cursor, self.calls_seen = "", 0

    async def poll(self):
        head = f"GET /api/dashboard?after={self._cursor} HTTP/1.1\r\nHost: localhost\r\n"
        self._writer.write(f"{head}Authorization: Bearer {self._token}\r\n\r\n".encode())
        length = re.search(rb"content-length: (\d+)", await self._reader.readuntil(b"\r\n\r\n"))[1]
        news = json.loads(await self._reader.readexactly(int(length)))
        self._cursor = news["cursor"]
        self.calls_seen += sum(sample[3] for tool in news["tools"] for sample in tool["samples"])


async def measure(toolkit, link, seconds, planted):
    """For each round: the rate without the request, and the calls that the request cost."""
    numbers, answered, page = itertools.count(), 0, Page()

    async def caller(tool):
        nonlocal answered
        while True:
            number = next(numbers)
            assert (await toolkit.acall_tool(tool, "empty", number)).value == number
            answered += 1

    async def spell(watched):
        before, started = answered, time.perf_counter()
        if watched:
            await page.poll()
            time.sleep(planted * ROUND_S)
        await asyncio.sleep(started + ROUND_S / SPELLS - time.perf_counter())
        return answered - before, time.perf_counter() - started

    async def one_round(watched):
        spells = [await spell(number == watched) for number in range(SPELLS)]
        calls, length = spells.pop(watched)
        alone = sum(calls for calls, _ in spells) / sum(length for _, length in spells)
        return alone, alone * length - calls

    callers = [asyncio.create_task(caller(tool)) for tool in TOOLS for _ in range(CALLERS)]
    await asyncio.sleep(3)
    await page.open(link)
    await page.poll()
    rounds = [await one_round(random.randrange(SPELLS)) for _ in range(round(seconds / ROUND_S))]
    await page.poll()
    assert not any(task.done() for task in callers), "a caller failed"
    assert page.calls_seen > 0.9 * answered, "the dashboard missed calls"
    for task in callers:
        task.cancel()
    return rounds


def recording_s(batches=200_000):
    """What a pool spends on the events of one batch."""
    feed, started = Feed(), time.process_time()
    feed.enter(0, "available")
    for _ in range(batches):
        feed.run_began(0, "empty", 1)
        feed.run_ended(0)
    return (time.process_time() - started) / batches


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=50, help="default: %(default)s")
    parser.add_argument(
        "--plant",
        type=float,
        default=0,
        metavar="SHARE",
        help="also stall the callers for this share of time",
    )
    args = parser.parse_args()
    if args.seconds < 10 or not 0 <= args.plant < 1:
        parser.error("give at least 10 seconds, and a share from 0 to 1")
    per_batch_s = recording_s()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        toolkit = start_toolkit(TOOLS, "bench", ray_address="local", dashboard=True, dashboard_port=0)
    with toolkit:
        rounds = asyncio.run(measure(toolkit, printed.getvalue(), args.seconds, args.plant))
        batch = min(status["mean_batch_size"] for status in toolkit.get_tool_status().values())
    rate = statistics.mean(alone for alone, _ in rounds)
    recording = per_batch_s * rate / batch  # as if all pools shared one core
    losses = [lost / (rate * ROUND_S) for _, lost in rounds]
    watching, margin = statistics.mean(losses), 2 * statistics.stdev(losses) / math.sqrt(len(losses))
    cost = watching + recording
    is_met = cost + margin < TARGET
    print(
        f"{'met ' if is_met else 'MISS'} The dashboard costs {cost:.1%} ± {margin:.1%} of throughput "
        f"(95%, {len(rounds)} rounds); target: under {TARGET:.0%} with the margin\n"
        f"     watching {watching:.1%} and recording {recording:.1%}, "
        f"of {rate:,.0f} empty calls a second to {len(TOOLS)} tools"
    )
    if not is_met and cost - margin < TARGET:
        print("     The margin spans the target. Give more --seconds.")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
