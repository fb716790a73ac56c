"""One call as a client holds it: ready to send, and to send again if its result is lost."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from toolshed._util.event_loop import run_blocking
from toolshed.errors import ToolFault
from toolshed.runtime.transport.messages import Call
from toolshed.runtime.transport.payloads import RemoteResult, Stored, for_afar, pack
from toolshed.sdk.spec import MethodSpec
from toolshed.values.trusted import hash_bytes

if TYPE_CHECKING:
    from toolshed.runtime.transport.link import Link


class Request:
    __slots__ = ("arguments", "image", "key", "link", "method", "priority")

    def __init__(self, link: Link, method: MethodSpec, arguments: Mapping[str, Any], priority: int) -> None:
        self.link = link
        self.method = method
        self.priority = priority
        self.arguments = {name: pack(value) for name, value in arguments.items()}
        self.image = self.arguments["image"].key() if "image" in self.arguments else None
        self.key = self._key(arguments) if method.pure else ""

    def _key(self, arguments: Mapping[str, Any]) -> str:
        """One key for `x=1`, `x=1.0` and a default of 1, where the method makes a float of each."""
        parts = []
        for name in sorted(arguments):
            value, handle = arguments[name], self.arguments[name]
            default = self.method.properties.get(name, {}).get("default")
            if name in self.method.floats and type(value) is int and abs(value) < 2**53:
                value = float(value)
                handle = pack(value)
            if default is None or type(value) is not type(default) or value != default:
                parts.append((name, handle.key()))
        return hash_bytes(repr((self.method.name, parts)).encode())

    def to_wire(self, call_id: int, lost_ref: str | None, near: bool) -> Call:
        arguments = {
            name: (handle.data, tuple(each.ref if near else for_afar(each.ref) for each in handle.buffers))
            for name, handle in self.arguments.items()
        }
        return call_id, self.method.name, self.key, arguments, self.priority, self.image, lost_ref

    async def restore_inputs(self, lost_refs: tuple[str, ...]) -> None:
        """Make again the inputs that a worker could not fetch.

        None may be ours: the call can have been merged with that of a client that has died since.
        """
        for name, handle in self.arguments.items():
            for stored in handle.buffers:
                if stored.ref.hex() in lost_refs:
                    if stored.origin is None:
                        raise ToolFault(
                            f"The value of {name!r} was lost, and no pure call can make it again."
                        )
                    await stored.origin.restore(stored)

    async def restore(self, stored: Stored) -> None:
        """Repeat this call, and point one of its lost buffers at the new result."""
        result = await self.link.acall(self, stored.ref.hex())
        for fresh in result.stored if isinstance(result, RemoteResult) else ():
            if fresh.key == stored.key:
                stored.ref = fresh.ref
                return
        cause = result.text if result.is_error else "The tool or its files have changed since."
        raise ToolFault(f"A result of {self.method.name} was lost, and cannot be made again. {cause}")

    def restore_now(self, stored: Stored) -> None:
        run_blocking(self.restore(stored))
