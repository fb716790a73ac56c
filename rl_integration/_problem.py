"""One prompt of a training set, with what an answer to it is scored against."""

from __future__ import annotations

import functools
import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from PIL.Image import Image

from toolshed.agent import Message
from toolshed.agent.messages import IMAGE_MARK
from toolshed.datasets.cells import VIDEO_MARK
from toolshed.datasets.pictures import load_picture
from toolshed.datasets.views.videos import load_videos
from toolshed.errors import InputError
from toolshed.grading import record_input
from toolshed.scoring import ScoringSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Problem:
    """What a rollout is asked.

    Args:
        messages: The prompt, with its images at full size and without the tools' schemas.
        truth: The ground truth. Without one, the rollout is not scored.
        task: Its scorer. By default the settings and the truth's shape decide.
        step: The training step.
        group: What the rollouts of one prompt share within a step.
        functions: The functions that it may call; by default all.
        about: More entries for its record's `input`.
        extra: The row's `extra_info`.
        options: The text of each option, by letter. By default they are read from the question.
    """

    messages: Sequence[Message]
    truth: Any = None
    task: str | None = None
    step: int = 0
    group: str = ""
    functions: Collection[str] | None = None
    about: Mapping[str, Any] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, str] = field(default_factory=dict)

    @property
    def question(self) -> str:
        return "\n".join(message.text for message in self.messages if message.role == "user")

    @property
    def images(self) -> list[Image]:
        return [image for message in self.messages for image in message.images]

    def with_truth(
        self, settings: ScoringSettings, truth: Any, source: str = "", extra: Mapping[str, Any] | None = None
    ) -> Self:
        """With the truth, `data_source` and `extra_info` of a row in verl's layout, and the row's scorer.

        Raises:
            InputError: The row cannot be scored, as evaluation would have found before its run.
        """
        extra = {key: value for key, value in (extra or self.extra).items() if value is not None}
        named = {"task": self.task} if self.task else {}
        scorer = settings.choose(truth, source, {"question": self.question} | extra | named)
        settings.check_truth(scorer, truth)
        problem = replace(
            self, truth=truth, task=scorer, extra=extra, options=self.options or _options(extra)
        )
        if word := problem._unknown_task_word(settings):
            _warn_once(word, scorer)
        return problem

    def _unknown_task_word(self, settings: ScoringSettings) -> str | None:
        """What the row's `task` says, if that was to choose its scorer and names none."""
        word = str(self.extra.get("task") or "").strip()
        return None if settings.task or settings.scorer_named(word) else word

    def record_input(self, settings: ScoringSettings, max_image_pixels: int | None) -> dict[str, Any]:
        """The `input` of its record, which is what `Grader.grade` scores against."""
        chosen = self.task if self.task or self.truth is None else self.with_truth(settings, self.truth).task
        asked = record_input(
            chosen,
            self.question,
            self.truth,
            options=self.options,
            extra=self.extra,
            task_word=self._unknown_task_word(settings),
            images=self.images,
            max_image_pixels=max_image_pixels,
        )
        return asked | dict(self.about)


@functools.cache
def _warn_once(word: str, scorer: str) -> None:
    log.warning("The task %r names no scorer, so %s was used.", word, scorer)


def _options(extra: Mapping[str, Any]) -> dict[str, str]:
    """As `toolshed make-rl-data` writes them: JSON text of an object with each letter's text."""
    try:
        options = json.loads(extra.get("options", ""))
    except (TypeError, ValueError):  # another tool's table may have anything under this name
        return {}
    return {letter: str(text) for letter, text in options.items()} if isinstance(options, dict) else {}


def read_prompt(
    prompt: Any, images: Sequence[Any] = (), depths: Any = None, videos: Sequence[Any] = ()
) -> list[Message]:
    """A row's prompt, text or a list of `{role, content}`, with its images decoded. Blocks.

    Args:
        prompt: Its images may stand inside it, as parts of a `content`.
        images: Otherwise they go to its `<image>` marks, or before its last user turn.
        depths: The row's `depth` column, with each image's measured depth.
        videos: The videos of its last user turn, unless they stand inside it. They become frames.
    """
    turns: list[Any] = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    waiting = [image for image in images if image is not None]
    depths = iter([depths] if isinstance(depths, Mapping) else () if depths is None else depths)

    def load(cell: Any) -> Image:
        return load_picture(cell, [Path.cwd()], next(depths, None))

    messages, clips = [], list(videos)
    for turn in turns:
        content = turn["content"]
        text, cells = "", []
        for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if part["type"] == "text":
                text += part["text"]
                cells += [waiting.pop(0) for _ in range(min(part["text"].count(IMAGE_MARK), len(waiting)))]
            elif part["type"].startswith("image"):
                text += IMAGE_MARK
                cells.append(waiting.pop(0) if waiting else part)
            elif part["type"].startswith("video"):
                text += VIDEO_MARK
                clips.append(part)
            else:
                raise InputError(f"A prompt may hold text, images and videos, not {part['type']}.")
        messages.append(Message(turn["role"], text.strip(), [load(cell) for cell in cells]))
    asked = next((message for message in reversed(messages) if message.role == "user"), None)
    if asked is None:
        raise InputError("The prompt has no user turn.")
    if waiting:
        asked.text = asked.text.replace(IMAGE_MARK, "").strip()
        asked.images += map(load, waiting)
    if clips:
        if sum(message.role != "system" for message in messages) > 1:
            raise InputError("A prompt with a video must have one user turn, and no other but a system turn.")
        asked.text, asked.images = load_videos(asked.text, clips, asked.images)
    return messages
