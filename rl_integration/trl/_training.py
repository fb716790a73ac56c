"""What GRPO and SFT share: the settings, the model, checkpoints and the curves."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from toolshed._util.files import plain, read_json, replacing, to_json
from toolshed._util.host.cuda import unusable_card
from toolshed.errors import ConfigError, InputError, require, unknown
from toolshed.tools._vision.models import Pretrained

from ._internals import require_trl

log = logging.getLogger(__name__)

_OURS = ("output_dir", "seed", "remove_unused_columns")
ON_THE_CPU = "To train on the CPU all the same, put use_cpu: true in the trainer's settings."
_PARTS = ("vision", "projector")
_PROJECTOR = re.compile(r"merger|projector|connector|mm_proj")
_VISION = re.compile(r"visual|vision")


def check(kind: str, settings: Mapping[str, Any] | None, freeze: Collection[str]) -> list[str]:
    """Refuse unknown settings and parts, and return the valid settings."""
    fields = dataclasses.fields(getattr(require_trl(), kind))
    valid = [field.name for field in fields if field.init and field.name not in _OURS]
    for key in sorted(set(settings or ()) - set(valid)):
        raise ConfigError(unknown(f"setting of {kind}", key, valid))
    for part in sorted(set(freeze) - set(_PARTS)):
        raise ConfigError(unknown("part to freeze", part, _PARTS))
    return valid


def configure(kind: str, settings: Mapping[str, Any] | None, out: Path, seed: int, **defaults: Any) -> Any:
    """TRL's `GRPOConfig` or `SFTConfig`, with the user's settings over the defaults."""
    valid, given = check(kind, settings, ()), plain(settings or {})
    ours = dict(zip(_OURS, (str(out / "checkpoints"), seed, False), strict=True))
    defaults |= {"logging_steps": 1, "save_steps": 50, "save_total_limit": 2, "report_to": "none"}
    torch = require("torch", "trl")
    if not given.get("use_cpu") and (problem := unusable_card(torch)):
        raise ConfigError(f"{problem} {ON_THE_CPU}")
    if given.get("use_cpu") or not torch.cuda.is_available():
        recompute = next(k for k in ("activation_checkpointing", "gradient_checkpointing") if k in valid)
        defaults |= {"use_cpu": True, "bf16": False, recompute: False}
        defaults |= {"pad_to_multiple_of": None, "dataloader_pin_memory": False}
    try:
        config = getattr(require("trl", "trl"), kind)(**defaults | given | ours)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"TRL refuses these settings of {kind}: {error}") from error
    if config.n_gpu > 1:  # transformers would copy the model to every card, which TRL refuses
        log.warning("This process trains on the first of the %d cards that it sees.", config.n_gpu)
        config._n_gpu = 1  # as the trainer itself does for a model that is split over cards
    return config


def load(
    model: str, config: Any, freeze: Collection[str], processor_options: Mapping[str, Any] | None
) -> Pretrained:
    """The model on the CPU, from where the trainer moves it, with the parts in `freeze` fixed."""
    check(type(config).__name__, None, freeze)
    options = dict(config.model_init_kwargs or {})
    loaded = Pretrained(str(model), options.pop("dtype", "float32"), "cpu")
    loaded.load("AutoModelForImageTextToText", "AutoProcessor", processor_options, **options)
    found = set()
    for name, weight in loaded.model.named_parameters():
        part = "projector" if _PROJECTOR.search(name) else "vision" if _VISION.search(name) else ""
        weight.requires_grad_(part not in freeze)
        found.add(part)
    for part in sorted(set(freeze) - found):
        raise ConfigError(f"No weight of {model} is named as its {part}. Take {part!r} out of `freeze`.")
    return loaded


def base_processor(model: str) -> Any:
    """The processor to save: the model's own, without the options that it was trained under.

    A cap such as `max_pixels` would otherwise shrink the images of everyone who loads the result.
    """
    return require("transformers", "trl").AutoProcessor.from_pretrained(model)


def train(trainer: Any, processor: Any, out: Path) -> Path:
    """Train from the newest whole checkpoint, and return the folder of the final model, with `processor`."""
    transformers = require("transformers", "trl")

    class Curves(transformers.TrainerCallback):  # type: ignore[misc, name-defined]
        def on_save(self, *_: Any, **__: Any) -> None:
            _write_curves(trainer, out)

    trainer.add_callback(Curves)
    trainer.remove_callback(transformers.PrinterCallback)
    if trainer.pop_callback(transformers.ProgressCallback):  # either prints every metric of every step

        class Bar(transformers.ProgressCallback):  # type: ignore[misc, name-defined]
            def on_log(self, *_: Any, logs: Mapping[str, Any], **__: Any) -> None:
                if self.training_bar is not None:
                    shown = {key: logs[key] for key in ("reward", "loss") if key in logs}
                    self.training_bar.set_postfix(shown, refresh=False)

        trainer.add_callback(Bar)
    with _resumable(trainer.model):
        trainer.train(resume_from_checkpoint=_newest_checkpoint(Path(trainer.args.output_dir)))
    _write_curves(trainer, out)
    final, draft = out / "model", out / "model.draft"
    trainer.processing_class = processor
    trainer.save_model(str(draft))
    if trainer.is_world_process_zero():
        shutil.rmtree(final, ignore_errors=True)
        draft.rename(final)
    trainer.accelerator.wait_for_everyone()
    return final


def _newest_checkpoint(folder: Path) -> str | None:
    numbered = [path for path in folder.glob("checkpoint-*") if path.name.partition("-")[2].isdigit()]
    for path in sorted(numbered, key=lambda path: -int(path.name.partition("-")[2])):
        try:
            read_json(path / "trainer_state.json")  # which is written last
        except InputError:
            continue
        return str(path)
    return None


@contextlib.contextmanager
def _resumable(model: Any) -> Iterator[None]:
    """Have checkpoints name the weights as the model in memory does.

    By default Qwen2.5-VL and others are saved under their older names. On resuming, the trainer skips those
    with only a warning, and goes on from the first weights.
    """
    model.save_pretrained = functools.partial(model.save_pretrained, save_original_format=False)
    try:
        yield
    finally:
        del model.save_pretrained


def _write_curves(trainer: Any, out: Path) -> None:
    if trainer.is_world_process_zero():
        with replacing(out / "metrics.jsonl") as file:
            steps = [entry for entry in trainer.state.log_history if "loss" in entry]
            file.writelines(to_json(plain(entry)) + b"\n" for entry in steps)
