"""The annotation pipeline: a fixed chain of tools, or a model that uses them."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import io
import itertools
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig
from PIL import Image

from toolshed._util.settings import parse_settings
from toolshed.errors import BadCall, ConfigError, InputError, require
from toolshed.images import IMAGE_SUFFIXES, depth_of
from toolshed.records import Record, RunFolder, call_entry
from toolshed.tools._vision import checks

from ..runner import Attempt, Pipeline
from . import example, exports, findings
from .calibration import read_calibration
from .chain import Chain, choose_detector
from .overlay import draw_overlay
from .photos import Photo, find_photos
from .settings import DataSettings, PipelineSettings

if TYPE_CHECKING:
    from toolshed import ToolkitClient

    from .agent import AgentAnnotator


class Annotate(Pipeline[Photo]):
    operational = ("data.limit", "data.max_pixels")

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        self.options = parse_settings(PipelineSettings, self.config.get("pipeline"), "pipeline")
        self.data = parse_settings(DataSettings, self.config.get("data"), "data")
        self.uses_model = "_target_" in (self.config.get("policy") or {})

    @functools.cached_property
    def agent(self) -> AgentAnnotator:
        from .agent import AgentAnnotator

        return AgentAnnotator(self.cfg)

    @functools.cached_property
    def photos(self) -> dict[str, Photo]:
        if self.data.example:
            path = self.folder.path / "example"
            example.write_example(path)
        elif self.data.path:
            path = Path(self.data.path).expanduser()
        else:
            raise ConfigError("Name the images: data.path=FOLDER, or data.path=IMAGE.")
        depth_dir = Path(self.data.depth_dir).expanduser() if self.data.depth_dir else None
        found = find_photos(path, depth_dir, skip=Path(self.config["out"]).expanduser())
        photos = {photo.id: photo for photo in itertools.islice(found, self.data.limit)}
        if not photos:
            raise ConfigError(f"data.path={path} holds no images ({' '.join(sorted(IMAGE_SUFFIXES))}).")
        return photos

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        for key in settings.keys() & {"data.path", "data.depth_dir"}:
            settings[key] = str(Path(str(settings[key])).expanduser().resolve())
        if self.uses_model:
            return settings | {"pipeline.agent.schema": self.agent.schema}
        return {key: value for key, value in settings.items() if not key.startswith("pipeline.agent.")}

    def check(self) -> None:
        if self.data.example and self.data.path:
            raise ConfigError("data=demo brings its own photo. Leave out data.path, or use data=folder.")
        if self.data.example:
            require("skimage", "vision")
        else:
            self._check_data()
        cluster, tools = self.config.get("cluster") or {}, self.config.get("tools") or {}
        is_attached = cluster.get("server") or cluster.get("router_name")
        has_own_tools = any(isinstance(tool, dict) and tool.get("import_path") for tool in tools.values())
        if self.uses_model:
            self.agent.check()
        elif not (is_attached or has_own_tools):
            choose_detector(self.options, [name for name, tool in tools.items() if tool is not None])
        super().check()

    def samples(self) -> Iterable[Photo]:
        return self.photos.values()

    def count(self) -> int:
        return len(self.photos)

    def is_stale(self, record: Record) -> bool:
        if (photo := self.photos.get(record["id"])) is None:
            return False
        given = record["input"]
        try:
            changed = photo.stamp() != given["stamp"] and photo.digest() != given["digest"]
        except OSError:
            return True
        return changed or findings.is_unsaved(record)

    @contextlib.asynccontextmanager
    async def session(self, toolkit: ToolkitClient | None) -> AsyncIterator[None]:
        if self.uses_model:
            async with contextlib.aclosing(self.agent):
                yield
        else:
            specs = toolkit.specs.values() if toolkit else ()
            self._chain = Chain(
                self.options, {f"{spec.name}.{name}" for spec in specs for name in spec.methods}
            )
            yield

    async def process(self, sample: Photo, attempt: Attempt) -> None:
        image = await asyncio.to_thread(self._load, sample, attempt)
        if self.uses_model:
            del attempt.record["images"]
            await self.agent.annotate(image, attempt)
            return
        episode = attempt.episode(images=[image])
        try:
            objects, has_depth = await self._chain.annotate(episode)
        finally:  # the overlay says all that the tools' own pictures would
            calls = sorted(episode.calls, key=lambda call: call.started_at)
            attempt.record["calls"] = [call_entry(call) | {"images": []} for call in calls]
        overlay = await asyncio.to_thread(lambda: attempt.blobs.put_preview(draw_overlay(image, objects)))
        depth = "measured" if depth_of(image) is not None else "estimated"
        attempt.record["output"] = {
            "only_2d": not has_depth,
            "depth": depth if has_depth else None,
            "overlay": overlay,
            "objects": objects,
        }

    def summarize(self, run: RunFolder, summary: dict[str, Any]) -> None:
        if self.uses_model:
            findings.count_unsaved(run, summary)
        else:
            findings.count_objects(run, summary)
            exports.write_coco(run, summary["labels"])
        exports.write_annotations(run)
        findings.write_page(run, summary, self._credits())

    def conclude(self, run: RunFolder, summary: dict[str, Any]) -> None:
        findings.print_findings(run, summary, self._credits())

    def _credits(self) -> list[str]:
        return [example.CREDIT] if self.data.example else []

    def _check_data(self) -> None:
        """A broken camera file that every image shares would fail them all, so say it now."""
        photos = list(self.photos.values())
        if len(photos) > 1:
            for path in set(photos[0].camera_files).intersection(*(photo.camera_files for photo in photos)):
                read_calibration(path)

    def _load(self, photo: Photo, attempt: Attempt) -> Image.Image:
        given = attempt.record["input"]
        given["file"] = photo.id
        image = photo.load(self.data)
        try:
            checks.photo(image)
            given |= {"stamp": photo.stamp(), "digest": photo.digest()}
            original = _as_jpeg(photo.path)
        except BadCall as error:
            raise InputError(f"The tools refuse {photo.id}. {error}") from None
        except OSError as error:
            raise InputError(f"{photo.id} went missing while it was read: {error}") from None
        given |= {"width": image.width, "height": image.height}
        attempt.record["images"] = [attempt.blobs.put(image, original)]
        return image


def _as_jpeg(path: Path) -> bytes | None:
    """The file, if it is a plain JPEG: as PNG it would take several times the room."""
    with path.open("rb") as file:
        if file.read(2) != b"\xff\xd8":
            return None
    data = path.read_bytes()
    with Image.open(io.BytesIO(data)) as image:
        return data if image.mode == "RGB" else None
