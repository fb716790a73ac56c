"""Does DIRL teach tool use? `toolshed dirl recipe=tiny` on three seeds, against policies without tools.

It passes if every seed takes under 20 minutes, and its held-out reward ends 30 points above those policies
and above that after SFT.

    python -m benchmarks.dirl_tiny [FOLDER] [--seeds 0 1 2] [--plot docs/images/dirl.png]

Name a folder to keep the runs; the same command then goes on where it stopped.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from toolshed._util.files import read_json, write_json
from toolshed.datasets import Dataset
from toolshed.datasets.sharegpt import write_sharegpt
from toolshed.integration.trl import train_sft
from toolshed.launch.cli import main as toolshed

MIN_MARGIN = 30.0
MAX_MINUTES = 20.0
#: The answers of every question of stages 2 and 4, with nothing frozen: more than RL's rewards could teach.
NO_TOOLS_SFT = {"max_steps": 200, "per_device_train_batch_size": 16, "learning_rate": 2e-3}
COLUMNS = {"constant": "best constant", "no_tools": "trained, no tools", "sft": "after SFT", "rl": "after RL"}


def run_recipe(out: Path, seed: int) -> None:
    if (out / "timing.json").exists():
        return
    out.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "toolshed.launch", "dirl", "recipe=tiny", f"recipe.seed={seed}"]
    started = time.monotonic()
    with (out / "log.txt").open("a") as log:
        done = subprocess.run([*command, f"out={out}"], stdout=log, stderr=log)
    if done.returncode:
        raise SystemExit(f"Seed {seed} failed:\n{(out / 'log.txt').read_text()[-3000:]}")
    write_json(out / "timing.json", {"minutes": (time.monotonic() - started) / 60})


def measure(out: Path, seed: int) -> dict[str, float]:
    """Held-out rewards, in points."""

    def built(name: str) -> Path:
        (folder,) = (out / "inputs").glob(f"{name}-*")
        return folder

    truths = Counter(question.truth for question in Dataset(path=built("held-out")))
    own = out / "without-tools"
    if not (own / "eval/summary.json").exists():
        examples = [
            {
                "conversations": [
                    {"role": "user", "content": question.text},
                    {"role": "assistant", "content": f"<answer>{question.truth}</answer>"},
                ],
                "images": [picture.source for picture in question.pictures],
            }
            for stage in ("teacher", "rl")
            for question in Dataset(path=built(stage))
        ]
        data = write_sharegpt(examples, own / "dataset")
        model = train_sft(
            model=str(built("model")),
            data=data,
            out=own / "train",
            seed=seed,
            settings=NO_TOOLS_SFT,
            freeze=(),
        )
        policy = ["policy=local", f"policy.model={model}", "policy.batch_size=16", "policy.max_tokens=24"]
        questions = ["data=table", f"data.path={built('held-out')}", "pipeline.system_prompt=''"]
        if status := toolshed(["eval", *policy, *questions, f"out={own / 'eval'}"]):
            raise SystemExit(status)
    steps = read_json(out / "summary.json")["steps"]
    return {
        "constant": 100 * max(truths.values()) / truths.total(),
        "no_tools": read_json(own / "eval/summary.json")["headline"]["score"],
        "sft": 100 * steps["eval/sft"]["reward"],
        "rl": 100 * steps["eval/rl"]["reward"],
    }


def draw(runs: dict[int, Path], results: dict[int, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(11, 6), layout="constrained")
    panels: Any = figure.subplot_mosaic([["pointing", "teacher", "sft"], ["rl", "rl", "held-out"]])
    width = 0.8 / len(runs)
    for index, (seed, out) in enumerate(runs.items()):
        style: dict[str, Any] = {"color": f"C{index}", "label": f"seed {seed}"}
        for stage, key, window in (("pointing", "reward", 1), ("sft", "loss", 1), ("rl", "reward", 10)):
            lines = (out / stage / "train/metrics.jsonl").read_text().splitlines()
            values = [json.loads(line)[key] for line in lines]
            steps = range(1, len(values) + 1)
            means = [sum(values[step - window : step]) / window for step in steps[window - 1 :]]
            panels[stage].plot(steps, values, color=style["color"], alpha=0.2, linewidth=1)
            panels[stage].plot(steps[window - 1 :], means, **style)
        summary, shift = read_json(out / "summary.json")["steps"], (index - (len(runs) - 1) / 2) * width
        counts = [summary["teacher/traces"]["asked"], summary["teacher/traces"]["good"]]
        counts += [summary["sft"]["teacher"], summary["sft"]["pointing"]]
        for name, heights in (("teacher", counts), ("held-out", [results[seed][key] for key in COLUMNS])):
            bars = panels[name].bar([at + shift for at in range(4)], heights, width, **style)
            panels[name].bar_label(bars, fmt="%.0f", fontsize=8)
    panels["pointing"].set(title="1. GRPO, pointer only", xlabel="step", ylabel="reward", ylim=(0, 1.02))
    panels["pointing"].xaxis.set_major_locator(MaxNLocator(integer=True))
    panels["teacher"].set(title="2. Teacher's traces", ylabel="traces")
    panels["teacher"].set_xticks(range(4), ["asked", "good", "in the\nmix", "stage 1's\nin the mix"])
    panels["sft"].set(title="3. SFT", xlabel="step", ylabel="loss", yscale="log")
    panels["rl"].set(title="4. GRPO, all tools", xlabel="step", ylabel="reward, and its mean over 10 steps")
    panels["rl"].set_ylim(0, 1.02)
    panels["rl"].legend(loc="lower right", frameon=False)
    panels["held-out"].set(title="Held-out questions", ylabel="reward, in points", ylim=(0, 108))
    panels["held-out"].set_xticks(range(4), [name.replace(" ", "\n", 1) for name in COLUMNS.values()])
    for panel in panels.values():
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--plot", type=Path, help="where to draw each stage")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # all that so small a model can use
    with tempfile.TemporaryDirectory() as scratch:
        runs = {seed: (options.folder or Path(scratch)).absolute() / f"seed{seed}" for seed in options.seeds}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(run_recipe, runs.values(), runs))
        results = {seed: measure(out, seed) for seed, out in runs.items()}
        minutes = {seed: read_json(out / "timing.json")["minutes"] for seed, out in runs.items()}
        if options.plot:
            draw(runs, results, options.plot)
    print("seed", *(f"{name:>18}" for name in [*COLUMNS.values(), "minutes"]))
    for seed, result in results.items():
        print(f"{seed:<4}", *(f"{value:18.1f}" for value in [*result.values(), minutes[seed]]))
    margin = min(each["rl"] - max(each["constant"], each["no_tools"]) for each in results.values())
    gain = min(each["rl"] - each["sft"] for each in results.values())
    print(f"Least margin over no tools: {margin:+.1f} points (target: {MIN_MARGIN:g}).")
    print(f"Least gain over SFT: {gain:+.1f} points (target: above 0).")
    longest = max(minutes.values())
    print(f"Longest run: {longest:.1f} minutes (target: under {MAX_MINUTES:g}).")
    return int(margin < MIN_MARGIN or gain <= 0 or longest >= MAX_MINUTES)


if __name__ == "__main__":
    sys.exit(main())
