"""What the backends share: the run as they see it, their servers' addresses, and the names of things."""

from __future__ import annotations

import configparser
import http.client
import json
import os
import ssl
import urllib.error
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from PIL import Image

from toolshed.errors import InputError, ToolshedError
from toolshed.images import to_rgb
from toolshed.records import ImageRef, Record, RunFolder
from toolshed.tracing.settings import TracingSettings

PUBLIC_URL = "https://api.wandb.ai"
NO_KEY = "there is no API key: run `wandb login`, or set WANDB_API_KEY"


class Undelivered(ToolshedError):
    """A backend did not take what it was sent."""


class Backend(ABC):
    """One backend, inside its sender process. Only `open` may import its client."""

    url = ""  # where a person finds the result
    progressed_at = 0.0  # when it last completed a step, by the monotonic clock

    def __init__(self, run: RunFolder, settings: TracingSettings, config: dict[str, Any]) -> None:
        self.run, self.settings, self.config = run, settings, config
        self.info = run.info()
        path = run.path.resolve()
        whole = path.parent.parent.name if path.parent.name == "shards" else None
        self.name = f"{settings.name or whole}-{path.name}" if whole else settings.name or path.name
        self.group = settings.group or whole

    @property
    @abstractmethod
    def health_url(self) -> str: ...

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def send(self, records: Sequence[Record]) -> None:
        """Take the next records. Every record of the folder comes once, also those of earlier runs."""

    @abstractmethod
    def close(self, summary: Mapping[str, Any] | None) -> None:
        """Send the summary, which is None if the run did not reach its end."""

    def on_idle(self) -> None:  # noqa: B027 - most have nothing to do
        """Called each time that no new record is waiting."""

    def in_sample(self, record: Record) -> bool:
        """The rollouts of a group are in or out together."""
        return self.settings.samples((record["step"], record["group"]) if "step" in record else record["id"])

    def is_making_progress(self) -> bool:
        """Whether to go on waiting for it. Called from another thread."""
        return not self.outage()

    def outage(self) -> str:
        """Why the server is unavailable, or an empty string if it is available."""
        try:
            urllib.request.urlopen(self.health_url, timeout=min(self.settings.patience_s, 30)).close()
        except urllib.error.HTTPError as error:
            return f"{self.health_url} answers {error.code}" if error.code >= 500 else ""
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            if not isinstance(cause, ssl.SSLCertVerificationError):  # the client has its own certificates
                return f"{self.health_url} does not answer ({cause})"
        return ""

    def preview(self, ref: ImageRef, side: int) -> Image.Image | None:
        try:
            image = to_rgb(self.run.blobs.open(ref))
        except InputError:  # the rest of the record is still worth having
            return None
        image.thumbnail((side, side))
        image.format = "JPEG"
        return image


def base_url() -> str:
    """The W&B server, found as its clients find it, but without the seconds that they take to import."""
    saved = configparser.ConfigParser()
    home = os.environ.get("WANDB_CONFIG_DIR", "~/.config/wandb")
    saved.read([Path(home, "settings").expanduser(), "wandb/settings"])
    return (os.environ.get("WANDB_BASE_URL") or saved.get("default", "base_url", fallback=PUBLIC_URL)).rstrip(
        "/"
    )


def without_surrogates(record: Record) -> Record:
    """The record without lone surrogates, one of which would make a client drop its whole batch."""
    return cast(Record, json.loads(json.dumps(record, ensure_ascii=False).encode(errors="replace")))


def answer_of(record: Record) -> Any:
    """What came out: the answer alone where a record has one, else its whole output."""
    output = record["output"]
    return next((output[key] for key in ("response", "answer") if key in output), output)


def numbers(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The numbers in nested mappings, under names such as `tools/sam2.segment_from_point/ok`."""
    found: dict[str, float] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            found |= numbers(value, f"{prefix}{key}/")
        elif isinstance(value, int | float):
            found[f"{prefix}{key}"] = value
    return found
