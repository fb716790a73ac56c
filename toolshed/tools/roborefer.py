"""Pointing with RoboRefer (github.com/Zhoues/RoboRefer), whose `llava` package needs its own environment."""

from __future__ import annotations

import ast
import contextlib
import importlib
import io
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from toolshed.errors import ConfigError, require, unknown
from toolshed.tools._vision.models import dtype_name, hub_ids, model_folder, model_version, pick_device
from toolshed.tools._vision.prompted import Answer, PromptedPointer, Question
from toolshed.tools.point_formats import Point

DEFAULT_MODEL = "Zhoues/RoboRefer-8B-SFT"

_JPEG_QUALITY = 95  # the original Toolshed's, whose points the paper's checkpoint learned from
#: The fields of transformers' BitsAndBytesConfig, as RoboRefer's own builder chooses them.
_INT8 = {"load_in_8bit": True}
_INT4 = {
    "load_in_4bit": True,
    "bnb_4bit_compute_dtype": "float16",
    "bnb_4bit_use_double_quant": True,
    "bnb_4bit_quant_type": "nf4",
}
_QUANTIZED: dict[str | None, Mapping[str, Any]] = {"int8": _INT8, "8bit": _INT8, "int4": _INT4, "4bit": _INT4}


class _Prepared(Exception):
    """Carries the inputs that `generate_content` was about to generate from."""


def _trained_prompts(checkout: Path) -> dict[str, str]:
    """Requests that end in the sentence on the answer's format which RoboRefer was trained on.

    That sentence is the `suffix` of the example client in its checkout. The file is read, never run.
    """
    client = checkout / "API" / "use_api.py"
    with contextlib.suppress(OSError, SyntaxError):
        for node in ast.walk(ast.parse(client.read_bytes())):
            match node:
                case ast.Assign(targets=[ast.Name(id="suffix")], value=ast.Constant(value=str(suffix))):
                    return {
                        "one": f"Point to the {{name}} in this image. {suffix}",
                        "all": f"Point to all the {{name}}s in this image. {suffix}",
                    }
    raise ConfigError(
        f"RoboRefer's own words for the format of its answer are not in {client}. Install it from its "
        "checkout with `toolshed env create roborefer`, or give both prompts.one and prompts.all."
    )


class RoboreferTool(PromptedPointer):
    """Point at objects and free places described by where they are, such as "the cup left of the plate".

    Args:
        model_path: A hub id or a folder.
        precision: `fp16`, `bf16`, `fp32`, `int8` or `int4`.
        dtype: Another name for `precision`, which wins over it.
        prompts: Your own requests for `one` and `all`, each with `{name}` in it.
        max_new_tokens: The longest answer.
    """

    def __init__(
        self,
        model_path: str = DEFAULT_MODEL,
        precision: str | None = "fp16",
        dtype: str | None = None,
        prompts: Mapping[str, str] | None = None,
        max_new_tokens: int = 512,
        **options: Any,
    ) -> None:
        super().__init__(prompts, max_new_tokens, **options)
        precision = dtype or precision
        try:
            kind = "auto" if precision in _QUANTIZED else dtype_name(precision)
        except ConfigError:
            raise ConfigError(
                unknown("precision", precision, ["fp16", "bf16", "fp32", *map(str, _QUANTIZED)])
            ) from None
        # llava imports deepspeed and never calls it. Set up for CUDA, that import would look for nvcc.
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
        llava = importlib.import_module("llava")
        if self._prompts.keys() != {"one", "all"}:
            self._prompts = _trained_prompts(Path(str(llava.__file__)).parents[1]) | self._prompts
        if pick_device() == "cpu":
            raise ConfigError("RoboRefer's code runs on CUDA only. Set resources.num_gpus for roborefer.")
        self._torch: Any = require("torch", "vision")
        loading = {}
        if precision in _QUANTIZED:  # the builder's own load_8bit and load_4bit raise a KeyError
            bits = require("transformers", "vision").BitsAndBytesConfig(**_QUANTIZED[precision])
            loading["quantization_config"] = bits
        self._model = llava.load(model_folder(model_path), **loading)
        if kind != "auto":  # it always loads as float16
            self._model.to(getattr(self._torch, kind))
        self._kind = getattr(self._torch, "float16" if kind == "auto" else kind)
        self._model.tokenizer.padding_side = "left"
        self._prepare("", self._model.tokenizer.get_added_vocab())
        self.version = model_version(model_path)

    @classmethod
    def models(cls, args: Mapping[str, Any]) -> list[str]:
        """The hub ids that a tool with these arguments downloads."""
        return hub_ids(args.get("model_path", DEFAULT_MODEL))

    def get_name(self) -> str:
        return "roborefer"

    def _generate(self, questions: list[Question]) -> list[Answer]:
        model, torch = self._model, self._torch
        rows = [self._inputs(question) for question in questions]
        ids = [row["input_ids"][0] for row in rows]
        media_config: dict[str, dict[str, Any]] = defaultdict(dict)
        media_config["image"]["block_sizes"] = [
            size for row in rows for size in row["media_config"]["image"].get("block_sizes", ())
        ]
        settings = model.default_generation_config
        settings.update(do_sample=False, max_new_tokens=self._max_new_tokens)
        # It wants the ids padded on the right, and pads again itself once the images are in place.
        pad = torch.nn.utils.rnn.pad_sequence
        with torch.inference_mode():
            tokens = model.generate(
                input_ids=pad(ids, batch_first=True),
                attention_mask=pad([torch.ones_like(row, dtype=torch.bool) for row in ids], batch_first=True),
                media={"image": [tile.to(self._kind) for row in rows for tile in row["media"]["image"]]},
                media_config=media_config,
                generation_config=settings,
            )
        return [Answer(text, text) for text in model.tokenizer.batch_decode(tokens, skip_special_tokens=True)]

    def _point(self, image: Image.Image, obj_name: str, every: bool) -> list[Point]:
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=_JPEG_QUALITY)
        return super()._point(Image.open(jpeg).convert("RGB"), obj_name, every)

    def _inputs(self, question: Question) -> dict[str, Any]:
        """A question as tiles and tokens, by the model's own code.

        `generate` takes batches, but only `generate_content` prepares inputs, and for one question. So it
        is stopped where it would generate.
        """

        def stop(**inputs: Any) -> None:
            raise _Prepared(inputs)

        self._model.generate = stop
        try:
            self._model.generate_content(list(question))
        except _Prepared as prepared:
            return dict(prepared.args[0])
        finally:
            del self._model.generate
        raise ConfigError("This llava package is not RoboRefer's. Build one: toolshed env create roborefer")
