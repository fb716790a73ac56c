"""`toolshed export-sft`: a run's good trajectories as an SFT set, exactly as its model saw them."""

from __future__ import annotations

import argparse
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from toolshed._util.settings import parse_settings
from toolshed.agent import PromptSpec
from toolshed.datasets.sharegpt import NAME, TRAIN_FILE, Example, sft_example, write_sharegpt
from toolshed.errors import ConfigError, InputError
from toolshed.formats import messages_from_record
from toolshed.records import Record, RunFolder
from toolshed.results.questions import question_images, shown_schemas
from toolshed.scoring.tasks import passed
from toolshed.values.trusted import hash_bytes


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="toolshed export-sft",
        description="Write a run's good trajectories in ShareGPT's layout, as LLaMA-Factory reads it.",
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="an evaluation, a trainer's rollouts, or an agent's annotation run")
    add("folder", type=Path, metavar="DIR", help=f"gets {TRAIN_FILE}, images/ and dataset_info.json")
    add("--min-reward", type=float, metavar="X", help="keep rewards of X or more; by default, right answers")
    add("--min-calls", type=int, default=0, metavar="N", help="the fewest tool calls that succeeded (0)")
    add("--per-question", type=int, metavar="N", help="the most trajectories of one question; by default all")
    add("--force", action="store_true", help="replace the set if there is one")
    options = parser.parse_args(argv)
    if not 0 <= (options.min_reward or 0) <= 1:
        raise ConfigError(f"--min-reward {options.min_reward:g}: give a reward from 0 to 1.")
    if options.per_question is not None and options.per_question < 1:
        raise ConfigError(f"--per-question {options.per_question}: give a number from 1.")
    run, folder = RunFolder(options.run), options.folder.expanduser()
    if (
        existing := [n for n in (TRAIN_FILE, "dataset_info.json") if (folder / n).exists()]
    ) and not options.force:
        raise ConfigError(f"{folder / existing[0]} exists. Give another folder, or --force.")
    prompt, counts = recorded_prompt(run), Counter[str]()
    examples = (record_example(record, run, prompt) for record in _good(run, options, counts))
    if (first := next(examples, None)) is not None:
        path = write_sharegpt(itertools.chain([first], examples), folder)
    left_out = [f"  {count:,} left out: {why}" for why, count in counts.most_common() if why]
    if first is None:
        raise InputError("\n".join([f"{run.path} has no good trajectory.", *left_out]))
    print("\n".join([f"Wrote {counts['']:,} of {counts.total():,} trajectories to {path}.", *left_out]))
    if prompt.tool_calls == "native" and any(run.info()["schemas"]):
        print("The model made its calls through its API's own fields. They are written in the Hermes layout.")
    print(f"For LLaMA-Factory, set dataset_dir: {folder} and dataset: {NAME}.")
    return 0


def recorded_prompt(run: RunFolder) -> PromptSpec:
    """The spec that the run's model was prompted under."""
    info = run.info()
    if "schemas" not in info:
        raise InputError(
            f"{run.path} does not record what a model was shown. Give an evaluation, a trainer's rollouts, "
            "or an annotation run made by an agent with this version of Toolshed."
        )
    if "prompt" in info:
        return parse_settings(PromptSpec, info["prompt"], f"{run.path / 'run.json'}: prompt")
    # The first release kept these among its settings.
    config = run.config()
    own, policy = config.get("pipeline") or config, config.get("policy") or {}
    return PromptSpec().changed(
        hide_tool_images=own.get("hide_tool_images"),
        limits=own.get("limits"),
        tools_prompt=policy.get("tools_prompt"),
        tool_calls=policy.get("tool_calls") if policy.get("tool_calls") in ("hermes", "native") else None,
    )


def record_example(record: Record, run: RunFolder, prompt: PromptSpec) -> Example:
    messages = messages_from_record(record, run.blobs)
    replies = sorted((call for call in record["calls"] if "turn" in call), key=lambda call: call["turn"])
    shown: list[Mapping[str, Any]] = [*record["messages"], *replies]
    refs = [record["images"][position] for each in shown for position in each.get("images", ())]
    loaded = [image for message in messages for image in message.images]
    files = {id(image): run.blobs.path(ref) for image, ref in zip(loaded, refs, strict=True)}
    schemas = shown_schemas(run.info(), record)
    example = sft_example(messages, schemas, prompt, lambda image: files.get(id(image)))
    return {"task_id": record["id"], "score": record.get("scores", {}).get("reward"), **example}


def _good(run: RunFolder, options: argparse.Namespace, counts: Counter[str]) -> Iterator[Record]:
    """`counts` gets the number of records left out for each reason, and those kept under the empty one."""
    taken: Counter[str] = Counter()
    for record in run.sorted_records():
        question = _question_of(record)
        reason = _flaw(record, options.min_reward, options.min_calls)
        if not reason and options.per_question and taken[question] >= options.per_question:
            reason = "past --per-question"
        counts[reason] += 1
        if not reason:
            taken[question] += 1
            yield record


def _question_of(record: Record) -> str:
    """What all trajectories of one question share. A trainer's `group` will not do: it lasts one step."""
    if "group" not in record:
        return str(record["input"].get("question_id") or record["id"])
    pictures = [ref["blob"] for ref in question_images(record)]
    return hash_bytes(json.dumps([record["input"].get("question"), pictures]).encode())


def _flaw(record: Record, min_reward: float | None, min_calls: int) -> str:
    """Why a trajectory is not fit to be imitated; empty if it is."""
    if record["status"] != "ok" or not record.get("turns"):
        return "the sample failed"
    if record["input"].get("validation"):
        return "it is a validation rollout, whose question must stay unseen"
    if record["stop_reason"] not in ("answered", "done"):
        return f"it ended with {record['stop_reason']}"
    if "data" in record["output"]:  # an agent's annotation, which has no score
        if record["output"]["data"] is None:
            return "the model saved no data"
    elif not (scores := record.get("scores")):
        return "it has no score, since the trainer's own function gave the reward"
    elif not passed(scores) if min_reward is None else scores["reward"] < min_reward:
        return "the answer is wrong" if min_reward is None else "the reward is under --min-reward"
    if not all(call["name"] and isinstance(call["arguments"], dict) for call in record["calls"]):
        return "a call is malformed"
    succeeded = sum(call["outcome"] == "ok" for call in record["calls"])
    return "it has fewer calls than --min-calls" if succeeded < min_calls else ""
