"""`policy=served`: a provider that brings its own server."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from toolshed.agent import Message, Provider, ProviderFault, create_provider
from toolshed.errors import ConfigError
from toolshed.sdk.spec import Schema

from .server import ModelServer


class ServedProvider(Provider):
    """A checkpoint behind a server of its own, which `start` or the first turn starts and `close` stops.

    `gpus` is the number of cards to ask the launcher for; put the ones it gives in `server.cards`. Other
    settings are `ModelServer`'s, or those of the provider that talks to it.
    """

    name = "served"

    def __init__(
        self,
        model: str = "",
        engine: str = "sglang",
        gpus: int = 1,
        python: str | None = None,
        args: Sequence[object] = (),
        start_timeout: float = 1200.0,
        **client_settings: Any,
    ) -> None:
        if type(gpus) is not int or gpus < 0:
            raise ConfigError(f"policy.gpus={gpus!r}: give a whole number; 0 runs on the CPU.")
        self.server = ModelServer(str(model), engine, None if gpus else [], python, args, start_timeout)
        self.model, self.gpus = self.server.model, gpus
        self._settings = client_settings
        self._client: Provider | None = None
        self._starting = threading.Lock()

    def check(self) -> None:
        self.server.check()
        self._connect().check()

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
        return await client.complete(messages, tools, **options)

    def close(self) -> None:
        client, self._client = self._client, None
        self.server.stop()
        if client is not None:
            client.close()

    def _connect(self) -> Provider:
        kind = "compatible" if self.server.engine == "transformers" else self.server.engine
        return create_provider(kind, model=self.model, base_url=self.server.url, **self._settings)
