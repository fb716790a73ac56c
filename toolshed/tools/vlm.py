"""Pointing and image questions with Molmo, or any image-text model of transformers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from toolshed._util.operational import Operational
from toolshed.errors import ConfigError, require, unknown
from toolshed.sdk.base import tool_method
from toolshed.tools._vision.models import Pretrained, hub_ids, in_groups, pick_device
from toolshed.tools._vision.prompted import Answer, PromptedPointer, Question

DEFAULT_MODEL = "allenai/Molmo-7B-D-0924"

_AS_JSON = 'Answer in JSON, as [{"point_2d": [x, y]}], or as [] if there is none.'
_AS_FRACTIONS = "Answer with a list of (x, y) pairs, each from 0 to 1, or with [] if there is none."

#: By point format: what to ask for, and the bottom right corner's coordinate (None: in pixels as resized).
_FORMATS: dict[str, tuple[str, int | None]] = {
    "percent": ("", 100),  # Molmo answers in its own tags unasked
    "molmo2": ("", 1000),  # and so does Molmo2
    "pixels": (_AS_JSON, None),
    "thousandths": (_AS_JSON, 1000),
    "fractions": (_AS_FRACTIONS, 1),
}


class VLMTool(PromptedPointer):
    """Point at objects described in words, with a vision-language model.

    Args:
        model_name: A hub id or a folder.
        dtype: `float16`, `bfloat16`, `float32` or `auto`. By default float16 on a GPU and float32 on a CPU.
        use_8bit_quantization: Load the weights in 8 bits, through bitsandbytes.
        device: By default CUDA if the worker has a GPU, else the CPU.
        point_format: `percent` (Molmo), `molmo2`, `pixels` (Qwen2.5-VL), `thousandths` (other Qwen-VL) or
            `fractions` (the rest). By default it follows the model's family.
        prompts: Your own requests for `one` and `all`, each with `{name}` in it.
        max_new_tokens: The longest answer.
        trust_remote_code: Run the Python in the model's repository. By default only for allenai's Molmo.
        processor_options: Passed to the model's processor, such as `max_pixels`.
    """

    def __init__(
        self,
        model_name: str = DEFAULT_MODEL,
        dtype: str | None = None,
        use_8bit_quantization: bool = False,
        device: Operational[str | None] = None,
        point_format: str | None = None,
        prompts: Mapping[str, str] | None = None,
        max_new_tokens: int = 512,
        trust_remote_code: bool | None = None,
        processor_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(prompts, max_new_tokens, **options)
        if point_format is not None and point_format not in _FORMATS:
            raise ConfigError(unknown("point_format", point_format, _FORMATS))
        dtype = dtype or ("float32" if pick_device(device) == "cpu" else "float16")
        if trust_remote_code is None:
            trust_remote_code = model_name.startswith("allenai/Molmo")
            if model_name.startswith("allenai/Molmo2"):  # recent versions of transformers have its code
                trust_remote_code = not hasattr(require("transformers", "vision"), "Molmo2Config")
        self._net = net = Pretrained(model_name, dtype, device, trust_remote_code=trust_remote_code)
        self._molmo = net.config.model_type == "molmo"
        if self._molmo and not net.transformers.__version__.startswith("4."):
            raise ConfigError(
                f"{model_name} brings code written for transformers 4, and this is version "
                f"{net.transformers.__version__}. Run it in its own environment: the tool set "
                "vision_full_molmo has the recipe, which `toolshed env create vlm` builds."
            )
        loading: dict[str, Any] = {}
        if use_8bit_quantization:
            quantization = net.transformers.BitsAndBytesConfig(load_in_8bit=True)
            loading = {"quantization_config": quantization, "device_map": net.device}
        model_class = "AutoModelForCausalLM" if self._molmo else "AutoModelForImageTextToText"
        net.load(model_class, "AutoProcessor", processor_options, **loading)
        net.processor.tokenizer.padding_side = "left"
        answer_format, self._corner = _FORMATS[point_format or _usual_format(net.config.model_type)]
        self._prepare(answer_format, net.processor.tokenizer.get_added_vocab())
        self.version = net.version

    @classmethod
    def models(cls, args: Mapping[str, Any]) -> list[str]:
        """The hub ids that a tool with these arguments downloads."""
        return hub_ids(args.get("model_name", DEFAULT_MODEL))

    @classmethod
    def needs_recipe(cls, args: Mapping[str, Any]) -> bool:
        """Whether it needs the environment of its tool set's recipe. Only the first Molmo does."""
        return re.search(r"molmo(?!2)", args.get("model_name", DEFAULT_MODEL), re.IGNORECASE) is not None

    def get_name(self) -> str:
        return "vlm"

    def _generate(self, questions: list[Question]) -> list[Answer]:
        with self._net.torch.inference_mode():
            if self._molmo:  # images of one size are cut into the same number of tiles
                return in_groups(questions, lambda question: question[0].size, self._ask_molmo)
            return self._ask(questions)

    def _ask(self, questions: list[Question]) -> list[Answer]:
        net, processor = self._net, self._net.processor
        chats = [
            [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}]
            for _, text in questions
        ]
        if processor.chat_template:
            texts = processor.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        else:
            texts = [f"{getattr(processor, 'image_token', '')}{text}" for _, text in questions]
        has_bos = bool(processor.tokenizer.bos_token) and texts[0].startswith(processor.tokenizer.bos_token)
        inputs = processor(
            text=texts,
            images=[[image] for image, _ in questions],
            add_special_tokens=not has_bos,
            padding=True,
            return_tensors="pt",
        )
        tokens = net.model.generate(**net.place(inputs), max_new_tokens=self._max_new_tokens, do_sample=False)
        sizes = [image.size for image, _ in questions]
        if "image_grid_thw" in inputs:
            sizes = (inputs["image_grid_thw"][:, [2, 1]] * processor.image_processor.patch_size).tolist()
        start = 0 if net.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        # A reasoning model's template may open <think> itself. An answer that is cut off never closes it.
        opening = "<think>" if texts[0].rstrip().endswith("<think>") else ""
        answers = self._decode(tokens[:, start:], sizes)
        return [replace(answer, marked=opening + answer.marked) for answer in answers]

    def _ask_molmo(self, questions: list[Question]) -> list[Answer]:
        net, tokenizer = self._net, self._net.processor.tokenizer
        # Given a PIL image, Molmo's processor would turn it by its EXIF tag, and so point in another frame.
        rows = [net.processor.process(images=[np.asarray(image)], text=text) for image, text in questions]
        pad = net.torch.nn.utils.rnn.pad_sequence  # Molmo reads -1 on the right as padding
        batch = {key: pad([row[key] for row in rows], batch_first=True, padding_value=-1) for key in rows[0]}
        end = tokenizer.eos_token_id
        settings = net.transformers.GenerationConfig(
            max_new_tokens=self._max_new_tokens,
            eos_token_id=end,
            pad_token_id=end,
            do_sample=False,
            use_cache=True,
        )
        kind = net.model.dtype
        with net.torch.autocast(net.model.device.type, kind, enabled=kind != net.torch.float32):
            tokens = net.model.generate_from_batch(net.place(batch), settings, tokenizer=tokenizer)
        return self._decode(tokens[:, batch["input_ids"].shape[1] :], [image.size for image, _ in questions])

    def _decode(self, tokens: Any, sizes: list[tuple[int, int]]) -> list[Answer]:
        decode = self._net.processor.tokenizer.decode
        return [
            Answer(
                decode(row, skip_special_tokens=True),
                decode(row),
                (self._corner or width, self._corner or height),
            )
            for row, (width, height) in zip(tokens, sizes, strict=True)
        ]


class VLMToolWithQuestions(VLMTool):
    """Point at objects described in words, and answer questions about an image."""

    general_query = tool_method(pure=True, stores=())(VLMTool.general_query)


def _usual_format(model_type: str) -> str:
    if model_type == "molmo":
        return "percent"
    if model_type == "molmo2":
        return "molmo2"
    if model_type.startswith("qwen2_5"):
        return "pixels"
    return "thousandths" if model_type.startswith("qwen") else "fractions"
