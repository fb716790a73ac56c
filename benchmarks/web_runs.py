"""How soon Runs shows a run of 20,000 rollouts, in Chromium: python -m benchmarks.web_runs"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tests.web.browser import launch
from tests.web.sample_runs import append, new_run, rollouts
from toolshed.web.server import WebServer
from toolshed.web.site import Site

GROUPS, GROUP_SIZE = 25, 8
TARGETS_S = {"first cards": 1.0, "all records counted": 1.5}


def visit(browser: Any, outputs: Path, records: int) -> dict[str, float]:
    """Seconds for each step, with a new app and a new page, so that nothing is indexed or cached."""
    times: dict[str, float] = {}
    with WebServer(Site(runs=[outputs], chats=outputs), 0) as server, browser.new_page() as page:

        def timed(act: Callable[[], object], **signs: str) -> None:
            start = time.perf_counter()
            act()
            for name, selector in signs.items():
                page.evaluate(_WAIT, selector.split(" has "))
                times[name.replace("_", " ")] = time.perf_counter() - start

        page.goto(server.url)
        page.get_by_role("link", name="outputs/run").wait_for()
        timed(
            lambda: page.evaluate("document.querySelector('.list a').click()"),
            first_cards=".card has right",
            all_records_counted=f".pager has of {records:,}",
        )
        timed(lambda: page.get_by_label("Step", exact=True).fill("7"), a_filter=".card b has 7/0/")
    return times


# Playwright's own waits back off to half a second, which is too coarse.
_WAIT = """async ([selector, text]) => {
  const shows = () => [...document.querySelectorAll(selector)].some((one) => one.textContent.includes(text));
  for (const end = Date.now() + 120000; !shows(); await new Promise(requestAnimationFrame)) {
    if (Date.now() > end) throw new Error(`No ${selector} has ${text}`);
  }
}"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100, help="of 200 rollouts each; at least 8")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    if args.steps < 8 or args.repeats < 1:
        parser.error("give at least 8 steps and 1 repeat")
    records = args.steps * GROUPS * GROUP_SIZE
    with tempfile.TemporaryDirectory() as scratch, launch() as browser:
        run, image = new_run(Path(scratch) / "outputs" / "run", "rollouts", (640, 480))
        append(run, rollouts(image, args.steps, GROUPS, GROUP_SIZE), finish=True)
        path, times = run.path / "records.jsonl", defaultdict(list)
        for _ in range(args.repeats):
            for name, seconds in visit(browser, run.path.parent, records).items():
                times[name].append(seconds)
            start = time.perf_counter()
            with path.open("rb") as file:
                for line in file:
                    json.loads(line)
            times["(json.loads of every line, for scale)"].append(time.perf_counter() - start)
        print(f"{records:,} records, {path.stat().st_size / 1e6:.0f} MB. Median of {args.repeats}:")
    medians = {name: statistics.median(each) for name, each in times.items()}
    missed = [name for name, target in TARGETS_S.items() if medians[name] > target]
    for name, seconds in medians.items():
        verdict = "MISS" if name in missed else "met" if name in TARGETS_S else ""
        target = f"; target {TARGETS_S[name]} s" if verdict else ""
        print(f"{verdict:4} {name:40} {seconds:.2f} s{target}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
