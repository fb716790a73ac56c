"""What the tools that ask a vision-language model to point have in common."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from PIL import Image

from toolshed.errors import ConfigError
from toolshed.sdk.batching import batched
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks
from toolshed.tools._vision.pointing import PointingTool
from toolshed.tools.point_formats import Point, parse_points

Question = tuple[Image.Image, str]


@dataclass(frozen=True)
class Answer:
    text: str
    marked: str  # with the model's special tokens, which some point formats use
    scale: tuple[float, float] = (1, 1)  # the coordinates that it gives to the bottom right corner


class PromptedPointer(PointingTool):
    """Points and answers questions through a subclass's `_generate`."""

    def __init__(self, prompts: Mapping[str, str] | None, max_new_tokens: int, **options: Any) -> None:
        super().__init__(**options)
        self._prompts, self._max_new_tokens = dict(prompts or {}), max_new_tokens
        for key, prompt in self._prompts.items():
            if key not in ("one", "all") or "{name}" not in str(prompt):
                raise ConfigError(
                    f"prompts.{key}: prompts has the keys one and all, each with {{name}} in it."
                )
        if max_new_tokens < 1:
            raise ConfigError(f"max_new_tokens is {max_new_tokens}; set it to 1 or more.")
        self._special = re.compile(r"(?!)")

    def _prepare(self, answer_format: str, special_tokens: Iterable[str]) -> None:
        """Set the default prompts, and the tokens that a caller's text must not be able to spell."""
        requests = {"one": "Point to the {name}.", "all": "Point to all the {name}s."}
        self._prompts = {
            key: f"{text} {answer_format}".strip() for key, text in requests.items()
        } | self._prompts
        if tokens := [re.escape(token) for token in special_tokens if token.startswith("<")]:
            self._special = re.compile("|".join(tokens))

    @abstractmethod
    def _generate(self, questions: list[Question]) -> list[Answer]:
        """The model's greedy answers, so that the same question always gets the same one."""

    @batched(max_size=8)
    def _answer(self, questions: list[Question]) -> list[Answer]:
        return self._generate([(image, self._special.sub(" ", text)) for image, text in questions])

    def _point(self, image: Image.Image, obj_name: str, every: bool) -> list[Point]:
        prompt = self._prompts["all" if every else "one"]
        if obj_name.endswith("s"):
            prompt = prompt.replace("{name}s", "{name}")
        if obj_name.lower().startswith("the "):
            prompt = prompt.replace("the {name}", "{name}")
        answer = self._answer((image, prompt.replace("{name}", obj_name)))
        return parse_points(answer.marked, answer.scale)

    def general_query(self, image: Image.Image, query: str) -> ToolResult:
        """Ask a question about an image, and get the answer in words.

        Args:
            image: The image to ask about.
            query: The question.
        """
        text = self._answer((checks.photo(image), checks.text("query", query))).text.strip()
        return ToolResult(text) if text else ToolResult("", text="No answer.", outcome="no_result")
