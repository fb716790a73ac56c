"""A transformers image-text model in this process."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import os
import queue
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolshed._util.operational import Operational
from toolshed.agent import hermes
from toolshed.agent.messages import Finish, Message, Usage
from toolshed.agent.providers.advice import FULL_CONTEXT
from toolshed.agent.providers.base import ContextFull, OnText, Provider, ProviderFault, check_settings
from toolshed.agent.providers.identity import Identity, checkpoint_identity, code_identity
from toolshed.agent.providers.sampling import TRANSFORMERS_OPTIONS, WHEN_SAMPLING, transformers_sampling
from toolshed.errors import ConfigError, StartError, unknown
from toolshed.sdk.invoke import breaks_worker
from toolshed.sdk.spec import Schema
from toolshed.tools._vision.models import Pretrained, dtype_name, pick_device

_OPTIONS = ("max_tokens", *TRANSFORMERS_OPTIONS, "seed", "stop")


@dataclass(eq=False)
class _Job:
    turns: list[hermes.ChatMessage]
    options: dict[str, Any]
    result: concurrent.futures.Future[Message] = field(default_factory=concurrent.futures.Future)
    abandoned: bool = False
    on_text: OnText | None = None  # called on the model's thread
    streamed: str = ""  # what `on_text` has been given


class LocalProvider(Provider):
    """Calls are Hermes text. Weights load at the first turn, and batches of turns run one at a time.

    Args:
        model: A hub id or a folder.
        dtype: By default the checkpoint's own on a GPU, and float32 on a CPU.
        device: By default CUDA if there is any.
        max_tokens: The most tokens in one turn.
        temperature: 0 is greedy.
        tools_prompt: The text about the tools, with `{tools}` where the schemas go.
        options: `top_p`, `top_k`, `min_p`, `repetition_penalty`, `seed` or `stop`, for every turn.
        processor_options: Passed to the processor when it loads, such as `max_pixels`.
        batch_size: The most waiting turns that are generated together. Only turns with the same options
            are, so a sampled turn with a seed of its own runs alone, and stays repeatable.
        gpus: The cards to keep from the tools for it, 0 or 1. By default a Slurm job asks for one unless
            `device` is `cpu`, and elsewhere it shares the tools' first card.
    """

    name = "local"
    tool_calls = "hermes"
    streams = True

    def __init__(
        self,
        model: str = "Qwen/Qwen2.5-VL-3B-Instruct",
        *,
        dtype: str | None = None,
        device: Operational[str | None] = None,
        max_tokens: int = 1024,
        temperature: float = 0.0,
        tools_prompt: str | None = None,
        options: Mapping[str, Any] | None = None,
        processor_options: Mapping[str, Any] | None = None,
        batch_size: int = 1,
        gpus: Operational[int | None] = None,
    ) -> None:
        if gpus not in (None, 0, 1):
            raise ConfigError(f"local runs on one card, so gpus is 0 or 1, not {gpus!r}. See policy=served.")
        self._gpus = gpus
        check_settings(max_tokens=max_tokens, temperature=temperature, batch_size=batch_size)
        self.batch_size = batch_size
        self.model = model
        self.tools_prompt = None if tools_prompt is None else hermes.checked_template(tools_prompt)
        self.options = _checked({"max_tokens": max_tokens, "temperature": temperature, **(options or {})})
        self._dtype, self._device = dtype and dtype_name(dtype), device
        self._processor_options = dict(processor_options or {})
        self._loaded: Pretrained | None = None
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "toolshed-model")
        self._arrived: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._waiting: list[_Job] = []  # used only by that thread

    @functools.cached_property
    def checkpoint(self) -> str:
        return self.model

    def identity(self) -> Identity:
        return checkpoint_identity(self.model) | code_identity(type(self))

    def gpus_needed(self, on_slurm: bool) -> int:
        return int(on_slurm and self._device != "cpu") if self._gpus is None else self._gpus

    def use_gpus(self, cards: list[str]) -> None:
        if cards:  # the tools' workers have started, and CUDA reads this when the weights load
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(cards)

    def close(self) -> None:
        self._loaded = None

    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        options = dict(options)
        tools_prompt = options.pop("tools_prompt", hermes.TOOLS_PROMPT)
        on_text = options.pop("on_text", None)
        chat = hermes.render(messages, tools, self.tools_prompt or tools_prompt)
        job = _Job(chat, self.options | _checked(options))
        if not job.options["temperature"]:
            job.options.pop("seed", None)
        if on_text is not None:
            job.on_text = functools.partial(
                asyncio.get_running_loop().call_soon_threadsafe,
                lambda *piece: job.abandoned or on_text(*piece),
            )
        self._arrived.put(job)
        self._thread.submit(self._run_next_batch)
        try:
            return await asyncio.wrap_future(job.result)
        except Exception as error:
            if breaks_worker(error):
                raise ProviderFault(f"{self.model} failed: {error}") from error
            raise
        finally:
            job.abandoned = True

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

    def _run_next_batch(self) -> None:
        """Called once for each job, so none is left waiting."""
        while not self._arrived.empty():
            self._waiting.append(self._arrived.get())
        alike = [job for job in self._waiting if job.options == self._waiting[0].options]
        batch = alike[: 1 if alike and "seed" in alike[0].options else self.batch_size]
        self._waiting = [job for job in self._waiting if job not in batch]
        if batch := [job for job in batch if job.result.set_running_or_notify_cancel()]:
            self._answer(batch)

    def _answer(self, batch: list[_Job]) -> None:
        try:
            turns = self._generate(batch)
        except BaseException as error:
            if len(batch) == 1:
                return batch[0].result.set_exception(error)
        else:
            for job, turn in zip(batch, turns, strict=True):
                job.result.set_result(turn)
            return
        for job in batch:  # so that one bad turn, or a batch too large for the memory, fails no other
            self._answer([job])

    def _generate(self, batch: list[_Job]) -> list[Message]:
        loaded = self._load()
        torch, processor, options = loaded.torch, loaded.processor, batch[0].options
        chats = [
            hermes.to_chat(job.turns, str(getattr(processor, "image_token", "<image>"))) for job in batch
        ]
        inputs = processor.apply_chat_template(
            chats,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **({"processor_kwargs": {"padding": True, "padding_side": "left"}} if len(batch) > 1 else {}),
        )
        length = inputs["input_ids"].shape[1]
        context = getattr(loaded.config.get_text_config(), "max_position_embeddings", None) or 2**31
        # The longest turn of a batch must not shorten the others.
        if length + (options["max_tokens"] if len(batch) > 1 else 1) > context:
            raise ContextFull(f"There are {length} tokens, and {self.model} takes {context}. {FULL_CONTEXT}")
        room = min(options["max_tokens"], context - length)
        if "seed" in options:
            torch.manual_seed(options["seed"])
        # transformers warns of a sampling setting that greedy decoding inherits, so those are set to None.
        settings = dict.fromkeys(WHEN_SAMPLING) | transformers_sampling(options) | {"max_new_tokens": room}
        if self.first_request is None:
            prompt = processor.apply_chat_template(chats[0], add_generation_prompt=True, tokenize=False)
            given: dict[str, Any] = {key: options[key] for key in ("seed", "stop") if key in options}
            self.note_request({"model": self.model, "prompt": prompt, **settings, **given})
        if options.get("stop"):
            settings |= {"stop_strings": options["stop"], "tokenizer": processor.tokenizer}

        def after_each_token(tokens: Any, *_: Any, **__: Any) -> bool:
            for job, row in zip(batch, tokens, strict=True):
                if job.on_text and not job.abandoned:
                    _stream(job, processor.decode(row[length:], skip_special_tokens=True).strip())
            return all(job.abandoned for job in batch)

        criteria = loaded.transformers.StoppingCriteriaList([after_each_token])
        with torch.inference_mode():
            output = loaded.model.generate(**loaded.place(inputs), stopping_criteria=criteria, **settings)
        config = loaded.model.generation_config
        ends = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
        turns = []
        for tokens, mask in zip(output[:, length:].tolist(), inputs["attention_mask"], strict=True):
            end = next((at for at, token in enumerate(tokens) if token in (*ends, config.pad_token_id)), None)
            tokens = tokens if end is None else tokens[: end + 1]
            text = processor.decode(tokens, skip_special_tokens=True).strip()
            finish: Finish = "length" if end is None and len(tokens) == room else "stop"
            turns.append(Message("assistant", text, finish=finish, usage=Usage(int(mask.sum()), len(tokens))))
        return turns


def _stream(job: _Job, text: str) -> None:
    """Hand on what is new in the text so far. A character of several tokens waits until it is whole."""
    text = text.rstrip("\N{REPLACEMENT CHARACTER}")
    if job.on_text and text.startswith(job.streamed) and (new := text[len(job.streamed) :]):
        job.streamed = text
        job.on_text(new, "text")


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in options.items() if value is not None and key != "thinking_mode"}
    for key in given.keys() - _OPTIONS:
        raise ConfigError(unknown("option of local", key, _OPTIONS))
    return given
