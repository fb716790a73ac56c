"""What the adapters that handle tokens need to know of a processor."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from PIL.Image import Image

from toolshed.agent import PromptSpec, hermes
from toolshed.errors import ConfigError
from toolshed.sdk.spec import Schema

from ._tools import name_of


def sees_images(processor: Any) -> bool:
    return getattr(processor, "image_processor", None) is not None


def chat_of(messages: Sequence[hermes.ChatMessage], processor: Any) -> list[dict[str, Any]]:
    """Messages as a chat template takes them. `processor` is a tokenizer, or None, for a text model."""
    if sees_images(processor):
        return hermes.to_chat(messages, str(getattr(processor, "image_token", "<image>")))
    if images_of(messages):
        raise ConfigError(
            "The model takes no images. Use a vision-language model; or, if only the tools return images, "
            "set `hide_tool_images: true` under `toolshed:` in tools.yaml."
        )
    return [{"role": role, "content": "".join(map(str, parts))} for role, parts in messages]


def check_schemas_shown(
    prompt_ids: list[int], tokenizer: Any, schemas: Sequence[Schema], prompt: PromptSpec, limit: str
) -> None:
    """Refuse a prompt that has lost schemas, to the chat template or to the trainer's setting `limit`."""
    text = tokenizer.decode(prompt_ids)
    shown = {name for name in map(name_of, schemas) if f'"{name}"' in text or f"toolkit.{name}(" in text}
    if prompt.uses_cells(schemas) and "final_answer(" in text:  # the cells stand for the code executor
        shown |= {name for name in map(name_of, schemas) if name.startswith("code_executor.")}
    if missing := [name for name in map(name_of, schemas) if name not in shown]:
        raise ConfigError(
            f"The model's prompt lacks the schema of {missing[0]}. If the trainer cut it to its present "
            f"{len(prompt_ids):,} tokens, raise {limit}. Otherwise the chat template drops the system turn; "
            "give the model one that keeps it."
        )


def images_of(messages: Sequence[hermes.ChatMessage]) -> list[Image]:
    return [part for _, parts in messages for part in parts if isinstance(part, Image)]


def media_ids(processor: Any) -> set[int]:
    """The tokens that stand for pixels. One that the model writes itself has none, and would end training."""
    found = (getattr(processor, f"{kind}_token_id", None) for kind in ("image", "video"))
    return {token for token in found if token is not None}


def count_until_stop(
    ids: Sequence[int], tokenizer: Any, schemas: Sequence[Schema], prompt: PromptSpec
) -> int:
    """How many of a turn's tokens the turn loop reads: all, or those up to a stop or a cell's end."""

    def text(count: int) -> str:
        return str(tokenizer.decode(ids[:count], skip_special_tokens=True)).strip()

    kept = prompt.cut(whole := text(len(ids)), schemas)
    if kept == whole:
        return len(ids)
    return bisect.bisect_left(range(len(ids)), True, key=lambda count: text(count).startswith(kept))
