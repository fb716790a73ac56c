"""Supervised training on dialogues with tools, on TRL's trainer."""

from __future__ import annotations

import functools
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic

from toolshed._util.files import plain
from toolshed._util.host.cuda import cuda_problem
from toolshed._util.settings import parse_settings
from toolshed.agent import Message, hermes
from toolshed.agent.messages import IMAGE_MARK
from toolshed.datasets.sharegpt import Example, read_sharegpt
from toolshed.errors import ConfigError, require
from toolshed.images import load_image

from ._processes import is_one_of_several, run_in_processes, split_batch
from ._training import ON_THE_CPU, base_processor, check, configure, load, train

log = logging.getLogger(__name__)

IGNORED = -100
_BATCH_SETTINGS = ("per_device_train_batch_size", "gradient_accumulation_steps")


def train_sft(
    *,
    model: str,
    data: Path,
    out: Path,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    freeze: Collection[str] = ("vision", "projector"),
    processor_options: Mapping[str, Any] | None = None,
    gpus: int = 0,
    processes: int | None = None,
) -> Path:
    """Train on the assistant's turns, or go on from the newest checkpoint in `out`.

    Args:
        model: A folder or a hub id.
        data: ShareGPT's `data/train.json`, or the folder above `data/`. Each `system` must hold its schemas.
        out: Gets `model/`, which is returned, `checkpoints/` and `metrics.jsonl`.
        settings: Fields of TRL's `SFTConfig`. A dialogue over `max_length` loses its last exchanges.
        freeze: Any of `vision` and `projector`.
        processor_options: Such as `max_pixels`. They hold in training only, and are not saved.
        gpus: The cards to train on, with a process for each. With 0 it takes a card if there is one.
        processes: Their number, for training on the CPU. However many there are, they share the batch
            that `settings` gives one process.
    """
    out, dialogues = Path(out), read_sharegpt(Path(data))
    settings = plain(settings or {})
    if not is_one_of_several():
        shares = check_train_sft(settings, freeze, gpus, processes)
        if not settings.get("use_cpu"):
            _require_cards(gpus)
        if shares:
            same = {"model": str(model), "data": data, "out": out, "seed": seed, "freeze": list(freeze)}
            own = {"settings": settings | shares, "processor_options": plain(processor_options)}
            run_in_processes(processes or gpus, train_sft, same | own)
            return out / "model"
    unprepared = {"skip_prepare_dataset": True}
    config = configure("SFTConfig", settings, out, seed, max_length=8192, dataset_kwargs=unprepared)
    loaded = load(model, config, freeze, processor_options)
    saved = base_processor(loaded.model_id)
    trainer = require("trl", "trl").SFTTrainer(
        loaded.model,
        args=config,
        data_collator=Collator(loaded.processor, dialogues, config.max_length),
        train_dataset=require("datasets", "trl").Dataset.from_dict({"number": range(len(dialogues))}),
        processing_class=saved,
    )
    return train(trainer, saved, out)


def check_train_sft(
    settings: Mapping[str, Any] | None = None,
    freeze: Collection[str] = (),
    gpus: int = 0,
    processes: int | None = None,
    **_: Any,
) -> dict[str, int]:
    """What `toolshed dirl` asks before its first stage. Gives each process's batch, if there are several."""
    check("SFTConfig", settings, freeze)
    usual = {name: getattr(require("trl", "trl").SFTConfig, name) for name in _BATCH_SETTINGS}
    given = {name: value for name, value in (settings or {}).items() if name in usual}
    batch = parse_settings(_Batch, usual | given | {"gpus": gpus, "processes": processes}, "train_sft")
    if gpus and processes not in (None, gpus):
        raise ConfigError(f"SFT runs one process for each of its {gpus} GPUs. Leave out `processes`.")
    if (count := processes or gpus) <= 1:
        return {}
    return split_batch(batch.per_device_train_batch_size, batch.gradient_accumulation_steps, count)


class _Batch(pydantic.BaseModel, strict=True):
    per_device_train_batch_size: pydantic.PositiveInt
    gradient_accumulation_steps: pydantic.PositiveInt
    gpus: pydantic.NonNegativeInt
    processes: pydantic.PositiveInt | None


def _require_cards(gpus: int) -> None:
    torch = require("torch", "trl")
    if gpus and (problem := cuda_problem(torch)):
        raise ConfigError(f"SFT is to run on {gpus} GPU(s), but {problem} {ON_THE_CPU}")
    if gpus and gpus > torch.cuda.device_count():
        raise ConfigError(f"SFT is to run on {gpus} GPUs, and {torch.cuda.device_count()} are visible here.")


class Collator:
    """Batches whose labels are the assistant's turns, each with its end-of-turn token.

    TRL's own needs a chat template that it knows, and its truncation parts images from their tokens.
    """

    def __init__(self, processor: Any, dialogues: Sequence[Example], max_length: int | None) -> None:
        self._processor, self._dialogues, self._max_length = processor, dialogues, max_length
        self._image_token = str(getattr(processor, "image_token", "<image>"))
        self._marked: dict[tuple[int, int], tuple[str, list[int], list[bool]]] = {}

    def __call__(self, rows: Sequence[Mapping[str, int]]) -> dict[str, Any]:
        numbers = [row["number"] for row in rows]
        chats = [hermes.to_chat(_turns(self._dialogues[number]), self._image_token) for number in numbers]
        while True:
            marked = [self._mark(number, chat) for number, chat in zip(numbers, chats, strict=True)]
            images = [[part["image"] for t in c for part in t["content"] if "image" in part] for c in chats]
            batch = self._processor(
                text=[text for text, _, _ in marked],
                images=images if any(images) else None,
                add_special_tokens=False,
                padding=True,
                padding_side="right",
                return_tensors="pt",
            )
            lengths = batch["attention_mask"].sum(dim=1).tolist()
            if not any([self._shorten(*row) for row in zip(numbers, chats, lengths, strict=True)]):  # noqa: C419
                break
        rows_of_ids = zip(batch["input_ids"].tolist(), marked, strict=True)
        labels = [_labels(ids, plain, trained) for ids, (_, plain, trained) in rows_of_ids]
        return {**batch, "labels": batch["input_ids"].new_tensor(labels)}

    def _shorten(self, number: int, chat: list[dict[str, Any]], length: int) -> bool:
        if self._max_length is None or length <= self._max_length:
            return False
        if sum(turn["role"] == "assistant" for turn in chat) == 1:
            log.warning("Dialogue %d is over max_length in its first exchange, which is kept.", number + 1)
            return False
        del chat[-2:]
        return True

    def _mark(self, number: int, chat: list[dict[str, Any]]) -> tuple[str, list[int], list[bool]]:
        """The text, its tokens with one for each image, and whether the assistant wrote each."""
        if (key := (number, len(chat))) not in self._marked:
            render = functools.partial(self._processor.apply_chat_template, tokenize=False)
            text, spans = render(chat), []
            for index in (index for index, turn in enumerate(chat) if turn["role"] == "assistant"):
                before = render(chat[:index], add_generation_prompt=True)
                after = (text if index + 1 == len(chat) else render(chat[: index + 1])).rstrip()
                if not (text.startswith(before) and text.startswith(after)):
                    raise ConfigError(
                        "The model's chat template rewrites earlier turns, so training would not show what "
                        "a rollout does. Use a model whose template only appends."
                    )
                spans.append((len(before), len(after)))
            tokens = self._processor.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
            trained = [any(a < end <= b for a, b in spans) for _, end in tokens["offset_mapping"]]
            self._marked[key] = text, tokens["input_ids"], trained
        return self._marked[key]


def _turns(example: Example) -> list[hermes.ChatMessage]:
    images = map(load_image, example["images"])
    turns: list[hermes.ChatMessage] = [("system", [example["system"]])] if example["system"] else []
    for turn in example["conversations"]:
        own = [next(images) for _ in range(turn["content"].count(IMAGE_MARK))]
        turns.append((turn["role"], Message(turn["role"], turn["content"], own).parts()))
    return turns


def _labels(ids: Sequence[int], plain: Sequence[int], trained: Sequence[bool]) -> list[int]:
    """`ids` is `plain` with each image spread over many tokens, and then padding."""
    labels, at = [], 0
    for token in ids:
        matches = at < len(plain) and token == plain[at]
        labels.append(token if matches and trained[at] else IGNORED)
        at += matches
    if at < len(plain):
        raise ConfigError("This model's processor rewrites the text around images, so no turn can be found.")
    return labels
