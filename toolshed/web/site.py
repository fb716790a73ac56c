"""What one running app shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolshed.errors import StartError
from toolshed.web.image_store import ImageStore

if TYPE_CHECKING:
    from toolshed.runtime.client import ToolkitClient


@dataclass
class Site:
    """The state that the pages share.

    Attributes:
        toolkit: The tools, or None.
        runs: The folders that are searched for runs. No file outside them is served.
        start_page: The page that opens first; by default Chat, or Runs if there are no tools.
        policy: The model that Chat offers first: a provider's `name`, and its settings.
        chats: Where conversations are saved; by default `chats/` in Toolshed's home.
    """

    toolkit: ToolkitClient | None = None
    runs: Sequence[Path] = ()
    start_page: str | None = None
    policy: Mapping[str, Any] = field(default_factory=dict)
    chats: Path | None = None
    images: ImageStore = field(default_factory=ImageStore)

    def tools(self) -> ToolkitClient:
        """The toolkit, with calls that go ahead of a batch's."""
        if self.toolkit is None:
            raise StartError("No tools are attached. Start the app with: toolshed ui --config demo")
        return self.toolkit.with_priority("interactive")
