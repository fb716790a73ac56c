"""Sharing a machine's cards between the tools and a pipeline that starts a model server."""

from __future__ import annotations

import os
import subprocess

from toolshed.errors import ConfigError


def visible_cards() -> list[str]:
    """The cards that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        try:
            command = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
            return subprocess.run(
                command, capture_output=True, text=True, check=True, timeout=60
            ).stdout.split()
        except (OSError, subprocess.SubprocessError):
            return []
    return [card for card in listed.replace(" ", "").split(",") if card not in ("", "-1", "NoDevFiles")]


def split_cards(extra: int) -> tuple[list[str], list[str]]:
    """The tools' cards, and the pipeline's `extra` ones, which are the last."""
    cards = visible_cards()
    if extra > len(cards):
        raise ConfigError(
            f"The pipeline needs {extra} GPU(s) of its own, and {len(cards)} are visible here. "
            "Use cluster=slurm, or a policy that starts no model server."
        )
    return cards[: len(cards) - extra], cards[len(cards) - extra :]
