"""A transformers image-text model in this process."""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from toolshed.agent import hermes
from toolshed.agent.messages import Message, Usage
from toolshed.agent.providers.base import ContextFull, Provider, ProviderFault, check_numbers
from toolshed.errors import ConfigError, StartError, unknown
from toolshed.images import to_rgb
from toolshed.tool_spec import Schema
from toolshed.tools.invoke import breaks_worker
from toolshed.tools.models import Pretrained, dtype_name, pick_device

_OPTIONS = ("max_tokens", "temperature", "top_p", "top_k", "repetition_penalty", "seed", "stop")


class LocalProvider(Provider):
    """Calls are Hermes text. Weights load at the first turn, and turns run one at a time.

    Args:
        model: A hub id or a folder.
        dtype: By default the checkpoint's own on a GPU, and float32 on a CPU.
        device: By default CUDA if there is any.
        max_tokens: The most tokens in one turn.
        temperature: 0 is greedy.
        tools_prompt: The text about the tools, with `{tools}` where the schemas go.
        options: `top_p`, `top_k`, `repetition_penalty`, `seed` or `stop`, for every turn.
        processor_options: Passed to the processor when it loads, such as `max_pixels`.
    """

    name = "local"

    def __init__(
        self,
        model: str = "Qwen/Qwen2.5-VL-3B-Instruct",
        *,
        dtype: str | None = None,
        device: str | None = None,
        max_tokens: int = 1024,
        temperature: float = 0.0,
        tools_prompt: str = hermes.TOOLS_PROMPT,
        options: Mapping[str, Any] | None = None,
        processor_options: Mapping[str, Any] | None = None,
    ) -> None:
        check_numbers(max_tokens=max_tokens, temperature=temperature)
        self.model = model
        self.tools_prompt = hermes.checked_template(tools_prompt)
        self.options = _checked({"max_tokens": max_tokens, "temperature": temperature, **(options or {})})
        self._dtype, self._device = dtype and dtype_name(dtype), device
        self._processor_options = dict(processor_options or {})
        self._loaded: Pretrained | None = None
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "toolshed-model")

    def close(self) -> None:
        self._loaded = None

    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        turns = hermes.render(messages, tools, self.tools_prompt)
        abandoned = threading.Event()
        job = self._thread.submit(self._generate, turns, self.options | _checked(options), abandoned)
        try:
            return await asyncio.wrap_future(job)
        except Exception as error:
            if breaks_worker(error):
                raise ProviderFault(f"{self.model} failed: {error}") from error
            raise
        finally:
            abandoned.set()

    def _load(self) -> Pretrained:
        if self._loaded is None:
            try:
                on_cpu = pick_device(self._device) == "cpu"
                loaded = Pretrained(
                    self.model, self._dtype or ("float32" if on_cpu else "auto"), self._device
                )
                loaded.load("AutoModelForImageTextToText", "AutoProcessor")
                if self._processor_options:
                    loaded.processor = loaded.transformers.AutoProcessor.from_pretrained(
                        loaded.model_id, **self._processor_options
                    )
            except (StartError, ValueError) as error:  # no rerun of the sample would mend it
                raise ConfigError(f"{self.model} did not load as an image-text model. {error}") from error
            self._loaded = loaded
        return self._loaded

    def _generate(
        self, turns: list[hermes.Turn], options: dict[str, Any], abandoned: threading.Event
    ) -> Message:
        loaded = self._load()
        torch, processor = loaded.torch, loaded.processor
        mark = str(getattr(processor, "image_token", "<image>"))

        def content(part: Any) -> dict[str, Any]:
            if isinstance(part, str):  # in text, the processor would take the mark for a missing image
                return {"type": "text", "text": part.replace(mark, f"{mark[0]} {mark[1:]}")}
            return {"type": "image", "image": to_rgb(part)}

        chat = [{"role": role, "content": [content(part) for part in parts]} for role, parts in turns]
        inputs = processor.apply_chat_template(
            chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        length = inputs["input_ids"].shape[1]
        context = getattr(loaded.config.get_text_config(), "max_position_embeddings", None) or 2**31
        if length >= context:
            raise ContextFull(f"The conversation has {length} tokens, and {self.model} takes {context}.")
        room = min(options.pop("max_tokens"), context - length)
        if (seed := options.pop("seed", None)) is not None:
            torch.manual_seed(seed)
        if stop := options.pop("stop", None):
            options |= {"stop_strings": stop, "tokenizer": processor.tokenizer}
        options["do_sample"] = options["temperature"] > 0
        if not options["do_sample"]:
            options |= {"temperature": None, "top_p": None, "top_k": None}
        criteria = loaded.transformers.StoppingCriteriaList([lambda *_, **__: abandoned.is_set()])
        with torch.inference_mode():
            output = loaded.model.generate(
                **loaded.place(inputs), max_new_tokens=room, stopping_criteria=criteria, **options
            )
        tokens = output[0, length:].tolist()
        ends = loaded.model.generation_config.eos_token_id
        ended = len(tokens) < room or tokens[-1] in (ends if isinstance(ends, list) else [ends])
        text = processor.decode(tokens, skip_special_tokens=True).strip()
        return Message(
            "assistant", text, finish="stop" if ended else "length", usage=Usage(length, len(tokens))
        )


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in options.items() if value is not None and key != "thinking_mode"}
    for key in given.keys() - _OPTIONS:
        raise ConfigError(unknown("option of local", key, _OPTIONS))
    return given
