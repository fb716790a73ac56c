"""What the sandbox adds to a call of `code_executor`. Target: under 50 ms, with calls back to back.

Each row sets the sandboxed call against the same code run by a plain `exec`, in the same place.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from toolshed import BaseTool, CodeExecutor, ToolResult, start_toolkit, tool_method
from toolshed.sdk.invoke import invoke
from toolshed.tools.code_executor_tool import CodeExecutorTool

TARGET_MS = 50.0
CALLS = 100
SUM = "result = 1 + 1"
MASKED = "result = float(np.median(depth_map[mask]))"


class PlainExec(BaseTool):
    """The baseline: no sandbox, no limits and no fresh process."""

    def get_name(self) -> str:
        return "plain"

    @tool_method(stores=("result",))
    def exec(self, code: str, _variables: Any = None) -> ToolResult:
        names = {"np": np, **(_variables or {})}
        exec(code, names)
        return ToolResult(names["result"], variables={"result": names["result"]})


def milliseconds(call: Callable[[], Any]) -> list[float]:
    times = []
    for _ in range(CALLS + 3):
        began = time.perf_counter()
        result = call()
        times.append(1000 * (time.perf_counter() - began))
        if result.is_error if isinstance(result, ToolResult) else result[2]:
            raise RuntimeError(f"A call failed: {result}")
    return times[3:]


def main() -> int:
    depth = np.random.default_rng(0).uniform(0.5, 3, (1080, 1920)).astype(np.float32)
    variables = {"depth_map": depth, "mask": depth < 0.6}
    began = time.perf_counter()
    tool = CodeExecutorTool()
    cold = 1000 * (time.perf_counter() - began)
    plain, rows = PlainExec(), {}

    def in_process(which: BaseTool, code: str) -> list[float]:
        return milliseconds(lambda: invoke(which, "exec", {"code": code, "_variables": variables}))

    with CodeExecutor() as executor:
        rows["CodeExecutor, 1 + 1"] = in_process(plain, SUM), milliseconds(lambda: executor.exec(SUM))
    rows["tool, 1 + 1"] = in_process(plain, SUM), in_process(tool, SUM)
    rows["tool, 1080p depth and mask"] = in_process(plain, MASKED), in_process(tool, MASKED)

    tools: dict[str, Any] = {"code_executor": {}, "plain": {"import_path": "benchmarks.sandbox:PlainExec"}}
    with start_toolkit(tools, "sandbox_benchmark", ray_address="local") as toolkit:

        def in_episode(name: str, code: str) -> list[float]:
            def first_call() -> ToolResult:  # a new episode each time, so nothing is on the cluster yet
                with toolkit.episode([photo], variables=variables) as episode:
                    return episode.call(f"{name}.exec", {"code": code})

            return milliseconds(first_call)

        photo = Image.fromarray((depth * 80).astype(np.uint8)).convert("RGB")
        for name, code in (("1 + 1", SUM), ("1080p depth and mask", MASKED)):
            rows[f"episode with a 1080p image, {name}"] = (
                in_episode("plain", code),
                in_episode("code_executor", code),
            )

    print(f"{'ms':<50}{'plain':>8}{'sandbox':>9}{'p95':>8}{'added':>8}")
    added = []
    for name, (without, within) in rows.items():
        base, median = statistics.median(without), statistics.median(within)
        added.append(median - base)
        print(f"{name:<50}{base:>8.1f}{median:>9.1f}{np.percentile(within, 95):>8.1f}{added[-1]:>8.1f}")
    print(f"Starting a sandbox, once per worker: {cold:.0f} ms. Target: under {TARGET_MS:.0f} ms added.")
    return int(max(added) >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
