"""From two runs' good traces to one SFT set: balanced, mixed in a ratio, and exported."""

from __future__ import annotations

import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from toolshed._util.files import replacing
from toolshed.agent import hermes
from toolshed.datasets.benchmarks import download
from toolshed.datasets.dataset import evenly
from toolshed.datasets.sharegpt import NAME, Example, read_sharegpt, write_sharegpt
from toolshed.errors import InputError
from toolshed.formats import build_training_example, messages_from_record
from toolshed.records import Record, RunFolder
from toolshed.scoring import read_truth
from toolshed.sdk.names import underscored
from toolshed.sdk.spec import Schema

from .recipe import SftData
from .traces import is_good

#: The paper's SFT, in LLaMA-Factory's words. Its batch of 8 is one example on each of 8 GPUs.
_LLAMA_FACTORY = {
    "stage": "sft",
    "do_train": True,
    "finetuning_type": "full",
    "freeze_vision_tower": True,
    "freeze_multi_modal_projector": True,
    "template": "qwen2_vl",
    "cutoff_len": 8192,
    "image_max_pixels": 262144,
    "per_device_train_batch_size": 1,
    "max_steps": 3000,
    "learning_rate": 2.0e-5,
    "lr_scheduler_type": "cosine",
    "warmup_ratio": 0.1,
    "bf16": True,
}


@dataclass(frozen=True)
class Source:
    run: RunFolder
    share: int
    most: int | None  # of its good traces, the first so many count


def choose(
    sources: Mapping[str, Source], keep: Mapping[str, float], balance: bool, seed: int
) -> dict[str, set[str]]:
    """Each source's chosen ids. The scarcer source is used whole, and the other sampled evenly by type."""
    offered = {name: _candidates(source, keep, balance, seed) for name, source in sources.items()}
    for name, ids in offered.items():
        if not ids:
            raise InputError(
                f"{sources[name].run.path} has no good trace; its report.html shows why. Lower recipe.keep, "
                "or leave that stage out with a 0 in recipe.sft.ratio."
            )
    scale = min(len(ids) / sources[name].share for name, ids in offered.items())
    return {name: set(ids[: max(1, round(scale * sources[name].share))]) for name, ids in offered.items()}


def examples_of(run: RunFolder, ids: set[str], source: str) -> Iterator[Example]:
    for record in run.sorted_records():
        if record["id"] in ids:
            yield _example(record, run) | {"source": source}


def given_examples(data: SftData) -> list[Example]:
    if data.path:
        return read_sharegpt(Path(data.path).expanduser())
    return read_sharegpt(download(str(data.repository), revision=data.revision))


def callable_with(examples: Iterable[Example], schemas: Sequence[Schema]) -> list[Example]:
    """The examples that call only these functions, as the paper's 11-tool model leaves out the robot's."""
    names = {schema["function"]["name"] for schema in schemas}
    names |= {underscored(name) for name in names}
    return [
        example
        for example in examples
        if names.issuperset(
            call.name
            for turn in example["conversations"]
            if turn["role"] == "assistant"
            for call in hermes.parse(turn["content"]).tool_calls
            if call.name  # an example may show a broken call being mended
        )
    ]


def export(
    examples: list[Example], system_prompt: str, schemas: Sequence[Schema], seed: int, folder: Path
) -> Path:
    """Write the set, shuffled, with the system turn that rollouts and evaluation will render."""
    random.Random(seed).shuffle(examples)
    system = hermes.render_system(system_prompt, schemas)
    return write_sharegpt((example | {"system": system} for example in examples), folder)


def write_llama_factory(folder: Path, model: str, seed: int, own: Mapping[str, Any]) -> None:
    places = {"dataset": NAME, "dataset_dir": str(folder), "output_dir": str(folder.parent / "llama_factory")}
    config = {"model_name_or_path": model, **places, **_LLAMA_FACTORY, "seed": seed, **own}
    with replacing(folder / "llama_factory.yaml") as file:
        yaml.safe_dump(config, file, encoding="utf-8", sort_keys=False, allow_unicode=True)


def _candidates(source: Source, keep: Mapping[str, float], balance: bool, seed: int) -> list[str]:
    good = [
        (asked["rank"], record["id"], (asked["benchmark"], asked["type"]), _closed_answer(asked))
        for record in source.run.records()
        if is_good(record, keep) and (asked := record["input"])
    ]
    good = sorted(good)[: source.most]
    answers: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for _, _, kind, answer in good:
        if answer and balance:
            answers[kind][answer] += 1
    # The median, so that one rare answer does not empty its type. Two answers end up equally common.
    caps = {kind: statistics.median_low(counts.values()) for kind, counts in answers.items()}
    strata: dict[tuple[str, str], list[str]] = defaultdict(list)
    taken: Counter[tuple[object, str]] = Counter()
    for _, key, kind, answer in good:
        taken[kind, answer] += 1
        if not (answer and balance) or taken[kind, answer] <= caps[kind]:
            strata[kind].append(key)
    return list(evenly(strata, seed))


def _closed_answer(asked: Mapping[str, Any]) -> str:
    closed = asked["task"] in ("choice", "yes_no")
    return str(read_truth(asked["task"], asked["ground_truth"])) if closed else ""


def _example(record: Record, run: RunFolder) -> Example:
    messages = messages_from_record(record, run.blobs)
    # The images' files are copied, not encoded again.
    shown: list[Mapping[str, Any]] = [*record["messages"], *record["calls"]]
    refs = [record["images"][position] for each in shown for position in each.get("images", ())]
    loaded = [image for message in messages for image in message.images]
    files = {id(image): str(run.blobs.path(ref)) for image, ref in zip(loaded, refs, strict=True)}
    example = build_training_example(
        messages,
        save_image=lambda image: files[id(image)],
        task_id=record["id"],
        dataset_index=record["input"]["rank"],
        score=record["scores"]["reward"],
    )
    del example["tools"]  # the schemas go into `system`
    return example | {"images": [Path(path) for path in example["images"]]}
