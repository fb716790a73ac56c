"""One call as a client holds it: ready to send, and to send again if its result is lost."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from toolshed._util.log_context import current_label
from toolshed.errors import ToolFault
from toolshed.runtime.transport.messages import Call
from toolshed.runtime.transport.payloads import pack
from toolshed.sdk.spec import MethodSpec
from toolshed.values.trusted import hash_bytes

_REF = operator.attrgetter("ref")


class Request:
    __slots__ = (
        "_offered",
        "_tool",
        "_used",
        "arguments",
        "episode",
        "image",
        "key",
        "label",
        "method",
        "priority",
    )

    def __init__(self, method: MethodSpec, arguments: Mapping[str, Any], priority: int) -> None:
        self.method = method
        self.priority = priority
        self.label = current_label()
        self.arguments = {name: pack(value) for name, value in arguments.items()}
        self.image = self.arguments["image"].key() if "image" in self.arguments else None
        self.key = self._key(arguments) if method.pure else ""
        self.episode = self._tool = self._offered = ""
        self._used: dict[str, str] | None = None

    def bind_to_episode(self, episode: str, used: dict[str, str], tool: str, offered: str) -> None:
        """Make this an episode's call.

        Args:
            episode: Its id, if the call needs a session.
            used: The revisions that have answered the episode, by tool. An answer to this call adds to it.
            tool: The key of this call's tool.
            offered: The tool's revision when the episode began.
        """
        self.episode, self._used, self._tool, self._offered = episode, used, tool, offered

    def answered_by(self, revision: str) -> None:
        if self._used is not None and revision:
            self._used.setdefault(self._tool, revision)

    def _key(self, arguments: Mapping[str, Any]) -> str:
        """One key for `x=1`, `x=1.0` and a default of 1, where the method makes a float of each."""
        parts = [self.method.name.encode()]
        for name in sorted(arguments):
            value, handle = arguments[name], self.arguments[name]
            default = self.method.properties.get(name, {}).get("default")
            if name in self.method.floats and type(value) is int and abs(value) < 2**53:
                value = float(value)
                handle = pack(value)
            if default is None or type(value) is not type(default) or value != default:
                parts += name.encode(), handle.data
                if handle.buffers:  # their number is in the pickle
                    parts += [buffer.key.encode() for buffer in handle.buffers]
        return hash_bytes(*parts)

    def to_call(self, call_id: int, lost_ref: str | None) -> Call:
        arguments = {
            name: (handle.data, tuple(map(_REF, handle.buffers))) for name, handle in self.arguments.items()
        }
        used = self._used.get(self._tool) if self._used else None
        call = call_id, self.method.name, self.key, arguments, self.priority, self.image, lost_ref, True
        return Call(*call, self.episode, used or self._offered, not used, self.label)

    async def restore_inputs(self, lost_refs: tuple[str, ...]) -> None:
        """Make again the inputs that a worker could not fetch.

        There may be none to make: the pool can have merged this call with an equal one, whose client has
        died since and taken its own copies of the inputs with it.
        """
        for name, handle in self.arguments.items():
            for stored in handle.buffers:
                if stored.ref.hex() in lost_refs:
                    if stored.restore is None:
                        raise ToolFault(
                            f"The value of {name!r} was lost, and no pure call can make it again."
                        )
                    await stored.restore(stored)
