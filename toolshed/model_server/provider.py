"""`policy=served`: a provider that brings its own server."""

from __future__ import annotations

import asyncio
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from toolshed._util.operational import Operational
from toolshed.agent import Message, Provider, ProviderFault, create_provider
from toolshed.agent.providers.base import check_settings
from toolshed.agent.providers.chat_completions import ENGINE_STOP
from toolshed.agent.providers.identity import Identity, checkpoint_identity
from toolshed.sdk.spec import Schema

from .server import ModelServer


class ServedProvider(Provider):
    """A checkpoint behind a server of its own, which `start` or the first turn starts and `close` stops.

    `gpus` is the number of cards to ask the launcher for, which hands them to `use_gpus`. Other
    settings are `ModelServer`'s, or those of the provider that talks to it.
    """

    name = "served"
    default_stop = ENGINE_STOP
    streams = True

    def __init__(
        self,
        model: str = "",
        engine: str = "sglang",
        gpus: int = 1,
        python: str | None = None,
        args: Sequence[object] = (),
        start_timeout: Operational[float] = 1200.0,
        *,
        max_retries: Operational[int] = 6,
        timeout: Operational[float] = 600.0,
        **client_settings: Any,
    ) -> None:
        check_settings(gpus=gpus)
        self.server = ModelServer(str(model), engine, None if gpus else [], python, args, start_timeout)
        self.model, self.gpus = self.server.model, gpus
        self._settings = client_settings | {"max_retries": max_retries, "timeout": timeout}
        self.tool_calls = client_settings.get("tool_calls") or "hermes"
        self.tools_prompt = client_settings.get("tools_prompt")
        self._client: Provider | None = None
        self._starting = threading.Lock()

    @functools.cached_property
    def checkpoint(self) -> str:
        return self.model

    def identity(self) -> Identity:
        return checkpoint_identity(self.model)

    def check(self) -> None:
        self.server.check()
        self._connect().check()

    def verify(self) -> None:
        self.server.try_engine()

    def gpus_needed(self, on_slurm: bool) -> int:
        return self.gpus

    def use_gpus(self, cards: list[str]) -> None:
        self.server.cards = cards

    def start(self) -> Provider:
        """Start the server unless it has been started, and return the provider that talks to it."""
        with self._starting:
            if self._client is None:
                self.server.start()
                self._client = self._connect()
            return self._client

    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        client = self._client or await asyncio.to_thread(self.start)
        if not self.server.running:
            raise ProviderFault(self.server.explain("has ended"))
        turn = await client.complete(messages, tools, stop=(), **options)
        self.first_request = self.first_request or client.first_request
        return turn

    def close(self) -> None:
        client, self._client = self._client, None
        self.server.stop()
        if client is not None:
            client.close()

    def _connect(self) -> Provider:
        return create_provider(
            self.server.engine, model=self.model, base_url=self.server.url, **self._settings
        )
