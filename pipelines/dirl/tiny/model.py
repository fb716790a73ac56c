"""The tiny recipe's base model: Qwen2.5-VL's architecture, random weights and a tokenizer of its own."""

from __future__ import annotations

import asyncio
import random
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from toolshed.agent import Message, Provider, ScriptedProvider, hermes, run_episode
from toolshed.datasets import Dataset
from toolshed.datasets.sharegpt import Example, write_sharegpt
from toolshed.errors import require
from toolshed.formats import marked_text

from .task import COLOURS, GRID, SIZE, png, write_questions
from .teacher import POINTER, Teacher

if TYPE_CHECKING:
    from toolshed import ToolkitClient

_PAD, _START, _END = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
_VISION = {
    "vision_start_token_id": "<|vision_start|>",
    "image_token_id": "<|image_pad|>",
    "vision_end_token_id": "<|vision_end|>",
    "video_token_id": "<|video_pad|>",
}
# As in Qwen2.5-VL's own, there is no place for `tools`.
_CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% for part in message.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# What varies from one dialogue to the next, and the tags. Each fixed run of text between them is one token.
_WORDS = re.compile(
    r"(<tool_[a-z]+>\n|\n</tool_[a-z]+>\n?|</?answer>"
    rf"|(?:\(|, )?\d+\.\d+|\b(?:{'|'.join(COLOURS)})\b|\b[A-F](?=<))"
)
_VOCABULARY_DIALOGUES = 60


def make_model(
    *,
    out: Path,
    toolkit: ToolkitClient,
    warm_up: Callable[..., Path],
    system_prompt: str,
    seed: int = 0,
    dialogues: int = 320,
    tool_share: float = 0.5,
    width: int = 64,
    layers: int = 2,
) -> None:
    """Save a base model and its processor in the folder `out`.

    Random weights never write a call, so RL would have nothing to reward. A warm-up stands in for
    pre-training. It holds pointing questions only: no distance, and no tool but the pointer.

    Args:
        warm_up: An SFT function of `model`, `data`, `out` and `seed`.
        dialogues: How many the warm-up has.
        tool_share: The share of them that call the pointer and repeat its reply. The others guess.
    """
    work = out / "warm-up"
    shutil.rmtree(work, ignore_errors=True)

    def play(
        kind: str, count: int, policy: Provider, functions: list[str] | None
    ) -> list[list[hermes.ChatMessage]]:
        path = write_questions(out=work, kind=kind, split=f"warm-up-{kind}-{count}", count=count, seed=seed)
        return asyncio.run(_play(policy, toolkit, functions, system_prompt, path))

    rng = random.Random(seed)
    guesser = ScriptedProvider(lambda _: _guess(rng))
    calling = round(dialogues * tool_share)
    pointing = play("pointing", calling, Teacher(), [POINTER])
    pointing += play("pointing", dialogues - calling, guesser, [POINTER])
    words = _vocabulary([*pointing, *play("distance", _VOCABULARY_DIALOGUES, Teacher(), None)])
    save_random_model(work / "random", words, seed, width, layers)
    data = write_sharegpt(map(_example, pointing), work)
    warm = warm_up(model=str(work / "random"), data=data, out=work / "train", seed=seed)
    shutil.copytree(warm, out, dirs_exist_ok=True)


def save_random_model(out: Path, words: Sequence[str], seed: int, width: int, layers: int) -> None:
    """An image is four tokens. Each of `words` is one, and any other text is one for each byte."""
    transformers = require("transformers", "trl")
    alphabet = sorted(require("tokenizers.pre_tokenizers", "trl").ByteLevel.alphabet())
    special = [_PAD, _START, _END, *_VISION.values()]
    vocab = {token: index for index, token in enumerate([*special, *alphabet])}
    tokenizer = transformers.Qwen2Tokenizer(vocab=vocab, merges=[], eos_token=_END, pad_token=_PAD)
    tokenizer.add_tokens(special, special_tokens=True)
    tokenizer.add_tokens([word for word in words if len(word) > 1])
    ids = {"bos_token_id": None, "eos_token_id": vocab[_END], "pad_token_id": vocab[_PAD]}
    heads, patch = 4, SIZE // 4
    pairs = width // heads // 2
    config = transformers.Qwen2_5_VLConfig(
        text_config={
            "vocab_size": len(tokenizer),
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "num_key_value_heads": heads,
            "max_position_embeddings": 4096,
            "initializer_range": 0.05,
            "rope_parameters": {"rope_theta": 1000.0, "mrope_section": [pairs - 2, 1, 1]},
            **ids,
        },
        vision_config={
            "depth": 1,
            "fullatt_block_indexes": [0],
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 2,
            "out_hidden_size": width,
            "patch_size": patch,
            "window_size": SIZE,
        },
        **{key: vocab[token] for key, token in _VISION.items()},
    )
    transformers.set_seed(seed)
    transformers.logging.disable_progress_bar()
    transformers.Qwen2_5_VLForConditionalGeneration(config).save_pretrained(out)
    images = transformers.Qwen2VLImageProcessor(patch_size=patch, min_pixels=SIZE**2, max_pixels=SIZE**2)
    videos = transformers.Qwen2VLVideoProcessor()
    transformers.Qwen2_5_VLProcessor(images, tokenizer, videos, _CHAT_TEMPLATE).save_pretrained(out)


async def _play(
    policy: Provider, toolkit: ToolkitClient, functions: list[str] | None, system: str, questions: Path
) -> list[list[hermes.ChatMessage]]:
    dialogues = []
    for question in Dataset(path=questions):
        images = [picture.load() for picture in question.pictures]
        async with toolkit.episode(images=images, allowed=functions) as episode:
            prompt = [Message("system", system), Message("user", question.text, images)]
            trajectory = await run_episode(policy, episode, prompt)
            dialogues.append(hermes.render(trajectory.messages, episode.schemas()))
    return dialogues


def _guess(rng: random.Random) -> str:
    x, y = ((rng.randrange(GRID) + 0.5) / GRID for _ in "xy")
    return f"<answer>[({x}, {y})]</answer>"


def _vocabulary(dialogues: Iterable[Sequence[hermes.ChatMessage]]) -> list[str]:
    words: set[str] = set()
    for turns in dialogues:
        for role, parts in turns:
            words.add(f"{role}\n")
            for text in (part for part in parts if isinstance(part, str)):
                words.update([text] if role == "system" else _WORDS.split(text))
    return sorted(words)


def _example(dialogue: Sequence[hermes.ChatMessage]) -> Example:
    (_, (system,)), *turns = dialogue
    images = [png(part) for _, parts in turns for part in parts if not isinstance(part, str)]
    conversation = [{"role": role, "content": marked_text(parts)} for role, parts in turns]
    return {"system": system, "conversations": conversation, "images": images}
