"""The turn loop as a trainer drives it: with Hermes text in and out, and a record at the end."""

from __future__ import annotations

import time
from typing import Any

from toolshed.agent import PromptSpec, Rollout, Usage, hermes
from toolshed.errors import ToolFault
from toolshed.grading import record_output
from toolshed.runtime.episode.protocol import EpisodeLike
from toolshed.scoring import ScoringSettings

from ._problem import Problem


class TrainingRollout(Rollout):
    """One attempt at a problem, in an episode of its own. `Rollouts` makes it, scores it and ends it.

    Attributes:
        attempts: How many there have been at this problem, with this one.
        fault: Why the machinery failed, or nothing. Such a rollout has no reward.
        sessions: What each tool's `close_session` returned, once the episode has ended.
        graded: The entries that scoring gave its record, `scores` among them.
    """

    def __init__(self, problem: Problem, episode: EpisodeLike, prompt: PromptSpec, attempts: int) -> None:
        super().__init__(episode, prompt.with_system(episode.schemas(), problem.messages), prompt)
        self.problem, self.attempts = problem, attempts
        self.fault = ""
        self.sessions: dict[str, Any] = {}
        self.graded: dict[str, Any] = {}
        self.is_open = True
        self._started_at = time.time()

    @property
    def reward(self) -> float | None:
        return self.graded["scores"]["reward"] if self.graded else None

    async def opening(self) -> list[hermes.ChatMessage]:
        """`start`, rendered for a chat template, with the schemas in the system message."""
        return self.prompt.render(await self.start(), self.schemas)

    async def reply_to(
        self, text: str, cut_off: bool = False, usage: Usage | None = None
    ) -> hermes.ChatMessage | None:
        """`step`, with the replies rendered as one user message. A fault sets `fault` and gives None."""
        try:
            replies = await self.step(text, cut_off, usage)
        except ToolFault as error:
            self.fault = str(error) or type(error).__name__
            return None
        return None if replies is None else self.prompt.render_replies(replies)

    def record(self, settings: ScoringSettings, error: str = "") -> dict[str, Any]:
        """The fields of a `toolshed.records.Record`, but for its id."""
        problem, trajectory = self.problem, self.trajectory
        played = trajectory.to_record()
        optional: dict[str, Any] = {
            "error": error or self.fault,
            "had_side_effects": self.episode.had_side_effects,
        }
        optional |= {"sessions": self.sessions}
        return {
            "status": "error" if error else "fault" if self.fault else "ok",
            "step": problem.step,
            "group": problem.group,
            "attempts": self.attempts,
            "started_at": self._started_at,
            "ended_at": time.time(),
            "input": problem.record_input(settings, self.prompt.limits.max_image_pixels),
            "output": record_output(played),
            **played,
            **{key: value for key, value in optional.items() if value},
            **self.graded,
        }
