"""Answer tool calls from another run's records.

Records hold each reply's text and images, but not its variables, which can be 25 MB each. So a call is known
by its name, its arguments and the calls that made the variables and images it names. Before a call that was
never recorded goes to the real tools, the replayed calls that stored something run there, unseen.
"""

from __future__ import annotations

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from PIL import Image

from toolshed.errors import ConfigError, ToolFault
from toolshed.records import Call, Record, RunFolder
from toolshed.sdk.names import dotted
from toolshed.tool_result import CallInfo, ToolResult
from toolshed.values.trusted import hash_bytes

from .run_scores import open_eval_run

if TYPE_CHECKING:
    from toolshed import Episode


class Recordings:
    """An evaluation's records, found by the fingerprint of their question and read when they are needed."""

    def __init__(self, run: RunFolder) -> None:
        self.run = open_eval_run(str(run.path))
        self.schemas: list[dict[str, Any]] = run.info()["schemas"]
        self._offsets: dict[str, list[int]] = defaultdict(list)
        offset = 0
        for line, record in run.lines():
            if record is not None and record["status"] == "ok":
                self._offsets[record["input"]["fingerprint"]].append(offset)
            offset += len(line)

    def check(self, fingerprints: Iterable[str], out: RunFolder) -> None:
        if self.run.path.resolve() == out.path.resolve():
            raise ConfigError("A run cannot replay itself. Give another out=DIR.")
        if not self.schemas:
            raise ConfigError(f"{self.run.path} ran without tools, so it has nothing to replay.")
        if not any(fingerprint in self._offsets for fingerprint in fingerprints):
            raise ConfigError(f"{self.run.path} has none of these questions. Give the data that it ran on.")

    def episode(
        self, fingerprint: str, repeat: int, images: list[Image.Image], live: Episode | None
    ) -> Replay:
        records = []
        with (self.run.path / "records.jsonl").open("rb") as file:
            for offset in self._offsets.get(fingerprint, ()):
                file.seek(offset)
                records.append(json.loads(file.readline()))
        # A session's replies depend on all of its earlier calls, so an episode with one runs live.
        records = [record for record in records if not record.get("sessions")]
        records.sort(key=lambda record: (record["input"]["repeat"] != repeat, record["id"]))
        return Replay(self, records, images, live)


class _Lineage:
    """Names each call of one episode by what it asks and by where its inputs came from."""

    def __init__(self, input_images: int) -> None:
        self._makers: dict[str, list[str]] = defaultdict(list)
        self._images = [""] * input_images
        self._uses: Counter[str] = Counter()

    def key(self, name: str, arguments: Any) -> tuple[str, int]:
        """The call's name, and how often it has been made before."""
        text = json.dumps(arguments, sort_keys=True)
        # By substring, since code can name a variable too; `$mask_1` may be any of the earlier masks.
        sources = [
            makers if f"{variable}_" in text else makers[-1:]
            for variable, makers in sorted(self._makers.items())
            if variable in text
        ]
        index = arguments.get("image_index", 0) if isinstance(arguments, Mapping) else 0
        known = type(index) is int and 0 <= index < len(self._images)
        image = self._images[index] if known else self._images
        key = hash_bytes(json.dumps([dotted(name), text, sources, image]).encode())
        self._uses[key] += 1
        return key, self._uses[key] - 1

    def made(self, key: str, variables: Iterable[str], images: int) -> None:
        for variable in variables:
            self._makers[variable].append(key)
        self._images += [f"{key} {number}" for number in range(images)]


class Replay:
    """An episode whose calls are answered from records, and by the `live` episode where those have none."""

    enable_variables = True

    def __init__(
        self, source: Recordings, records: Sequence[Record], images: list[Image.Image], live: Episode | None
    ) -> None:
        self.images = list(images)
        self._source, self._live = source, live
        self._lineage = _Lineage(len(images))
        self._owed: list[tuple[str, Any]] = []  # replayed calls whose variables the live episode lacks
        self._in_order = asyncio.Lock()
        self._recorded_side_effects = any(record.get("had_side_effects") for record in records)
        self._recorded: dict[tuple[str, int], tuple[Call, Record]] = {}
        for record in records:
            lineage = _Lineage(len(images))
            for call in record["calls"]:
                if not (call["attempts"] == 0 and call["text"].startswith("Not run")):
                    key = lineage.key(call["name"], call["arguments"])
                    self._recorded.setdefault(key, (call, record))
                    lineage.made(key[0], call["variables"], len(call["images"]))

    @property
    def had_side_effects(self) -> bool:
        return self._live is not None and self._live.had_side_effects

    async def aclose_sessions(self) -> dict[str, Any]:
        return {} if self._live is None else await self._live.aclose_sessions()

    def close(self) -> None:
        """Nothing to free: the live episode belongs to the runner."""

    def schemas(self) -> list[dict[str, Any]]:
        return self._source.schemas if self._live is None else self._live.schemas()

    async def acall(self, name: str, arguments: Any = None) -> ToolResult:
        async with self._in_order:
            key, uses = self._lineage.key(name, arguments)
            found = self._recorded.get((key, uses))
            if not self._recorded_side_effects:  # then asking again would get the same reply
                found = found or self._recorded.get((key, 0))
            if found is None:
                result = await self._call_live(name, arguments)
            else:
                result = await asyncio.to_thread(self._result, *found)
                if result.variables or result.image:
                    self._owed.append((name, arguments))
            variables, images = result.outputs()
            self._lineage.made(key, variables, len(images))
            if images:
                self.images += await asyncio.to_thread(lambda: result.image)
            return result

    def _result(self, call: Call, record: Record) -> ToolResult:
        images = [self._source.run.blobs.open(record["images"][index]) for index in call["images"]]
        variables = dict.fromkeys(call["variables"])
        result = ToolResult(text=call["text"], image=images, variables=variables, outcome=call["outcome"])
        result.info = CallInfo(source="replay")
        return result

    async def _call_live(self, name: str, arguments: Any) -> ToolResult:
        missing = f"{self._source.run.path} has no record of this call to {name[:100]}"
        if self._live is None:
            raise ToolFault(f"{missing}. Add tools=... to compute the calls that it lacks.")
        if self._recorded_side_effects:
            raise ToolFault(f"{missing}, and its episode had outside effects, which are not repeated.")
        while self._owed:
            owed = self._owed.pop(0)
            if (result := await self._live.acall(*owed)).is_error:
                raise ToolFault(f"{missing}, and {owed[0]}, which it follows, now fails: {result.text[:300]}")
        return await self._live.acall(name, arguments)
