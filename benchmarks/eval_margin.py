"""What real tools are worth on the generated benchmark: `policy=measure` against `policy=guess`.

It passes if the paired difference's 95% interval lies above the target. Name a folder to keep the runs.
"""

from __future__ import annotations

import sys
import tempfile

from toolshed.launch.cli import main as toolshed
from toolshed.pipelines.evaluate.compare import compare
from toolshed.records import RunFolder

SCENES = 12
MIN_MARGIN = 20.0


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = sys.argv[1] if len(sys.argv) > 1 else scratch
        a, b = f"{folder}/guess", f"{folder}/measure"
        for out, overrides in ((a, ["policy=guess"]), (b, ["policy=measure", "tools=measuring"])):
            if status := toolshed(["eval", f"data.scenes={SCENES}", f"out={out}", *overrides]):
                return status
        toolshed(["compare", a, b, "--flips", "3"])
        overall = compare(RunFolder(a), RunFolder(b))["table"][-1]
    print(f"Margin: {overall['value']:+.1f} points (target: an interval above {MIN_MARGIN:g}).")
    return int(overall["low"] <= MIN_MARGIN)


if __name__ == "__main__":
    sys.exit(main())
