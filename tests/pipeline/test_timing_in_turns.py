"""The clock of annotate's benchmark."""

import itertools
import sys

import pytest

from benchmarks.annotate.turns import time_in_turns

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It waits on a pidfd.")

# Writes its letter all the time, until it has had the CPU for that many seconds.
BUSY = """
import sys, time
with open(sys.argv[1], "ab", buffering=0) as file:
    while time.process_time() < float(sys.argv[3]):
        sum(range(10_000))
        file.write(sys.argv[2].encode())
"""


def test_commands_take_turns_and_each_is_charged_at_least_its_work(tmp_path):
    command = sys.executable, "-c", BUSY, str(tmp_path / "letters")
    first, second = time_in_turns((*command, "a", "0.8"), (*command, "b", "1.6"))
    assert first >= 0.8 and second >= 1.6
    turns = len(list(itertools.groupby((tmp_path / "letters").read_text())))
    assert 3 <= turns <= 10 * (first + second)  # side by side, the letters would mix far more finely


def test_a_failure_shows_its_output_and_ends_the_other_command():
    with pytest.raises(RuntimeError, match="No photos"):
        time_in_turns(
            (sys.executable, "-c", "while True: pass"),
            (sys.executable, "-c", "raise SystemExit('No photos')"),
        )
