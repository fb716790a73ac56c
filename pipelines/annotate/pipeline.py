"""The annotation pipeline: a fixed chain of tools, or a model that uses them."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import io
import logging
from collections.abc import AsyncIterator, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig
from PIL import Image

from toolshed._util.host.allocator import return_free_memory
from toolshed._util.settings import parse_settings
from toolshed.errors import BadCall, ConfigError, InputError, require
from toolshed.records import Record, RunFolder
from toolshed.records.ids import choose_ids
from toolshed.tools._vision import checks

from ..runner import Attempt, Pipeline
from ..runner.progress import printable
from . import example, exports, findings
from .chain import Chain, choose_detector
from .inputs import Inputs, LoadedPhoto, Photo, find_inputs
from .settings import DataSettings, PipelineSettings
from .tuning import fits_in_process, tune, usable_cores
from .working_copy import WorkingCopy

if TYPE_CHECKING:
    from toolshed import ToolkitClient
    from toolshed.agent import Provider

    from .agent import AgentAnnotator

_log = logging.getLogger(__name__)


def _most_in_process() -> int:
    """How many photos are worth having in flight in one process. More would only wait, each with its cloud.

    Two keep a model busy while the other photo is read or drawn. With more cores, each of the chain's four
    tools can work on a photo.
    """
    return min(max(2, usable_cores()), 4)


class Annotate(Pipeline[Photo]):
    operational = ("data.limit", "data.ids", "data.max_pixels", "pipeline.in_process")

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        self.options = parse_settings(PipelineSettings, self.config.get("pipeline"), "pipeline")
        self.data = parse_settings(DataSettings, self.config.get("data"), "data")
        self.uses_model = "_target_" in (self.config.get("policy") or {})
        self._toolkit: ToolkitClient | None = None

    @functools.cached_property
    def agent(self) -> AgentAnnotator:
        from .agent import AgentAnnotator

        return AgentAnnotator(self.cfg)

    @functools.cached_property
    def inputs(self) -> Inputs:
        if self.data.example:
            path = self.folder.path / "example"
            example.write_example(path)
        elif self.data.path:
            path = Path(self.data.path).expanduser()
        else:
            raise ConfigError("Name the images: data.path=FOLDER, or data.path=IMAGE.")
        return find_inputs(path, self.data, skip=Path(self.config["out"]).expanduser())

    @property
    def photos(self) -> dict[str, Photo]:
        return self.inputs.photos

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        for key in settings.keys() & {"data.path", "data.depth_dir"}:
            settings[key] = str(Path(str(settings[key])).expanduser().resolve())
        if self.uses_model:
            settings.pop("pipeline.working_pixels", None)
            return settings | {"pipeline.agent.schema": self.agent.schema}
        return {key: value for key, value in settings.items() if not key.startswith("pipeline.agent.")}

    def check(self) -> None:
        if self.data.example and self.data.path:
            raise ConfigError("data=demo brings its own photo. Leave out data.path, or use data=folder.")
        if self.data.example:
            require("skimage", "vision")
        else:
            self.inputs.check()
            self.count()  # this checks data.ids
        cluster, tools = self.config.get("cluster") or {}, self.config.get("tools") or {}
        is_attached = cluster.get("server") or cluster.get("router_name")
        has_own_tools = any(isinstance(tool, dict) and tool.get("import_path") for tool in tools.values())
        if self.options.in_process and (is_attached or self.uses_model):
            raise ConfigError(
                "pipeline.in_process=true is for the fixed chain with tools that the run starts itself. "
                "Leave it out with a policy, cluster.server or cluster.router_name."
            )
        if self.uses_model:
            self.agent.check()
        elif not (is_attached or has_own_tools):
            choose_detector(self.options, [name for name, tool in tools.items() if tool is not None])
        super().check()

    def runs_tools_in_process(self) -> bool:
        """Models on a CPU share its cores wherever they run, so Ray would only add to their time."""
        if self.options.in_process is not None:
            return self.options.in_process
        is_plain = type(self) is Annotate and not self.uses_model  # a subclass may use what only pools offer
        return (
            is_plain and self.config["cluster"]["kind"] == "local" and fits_in_process(self.config["tools"])
        )

    @property
    def kept_images(self) -> int:
        """A photo that is done never comes again, so tools in this process need not keep its features."""
        return _most_in_process() + 1

    def tuned_tools(self, alone: bool) -> dict[str, Any]:
        """The tool set to start for this run. `alone` says that no other run will use it."""
        tools: dict[str, Any] = self.config["tools"]
        is_local = self.config["cluster"]["kind"] == "local"
        return tools if self.uses_model else tune(tools, is_local=is_local, keep_cache=not alone)

    def describe(self) -> dict[str, Any]:
        seen = self.agent.describe(self._toolkit) if self.uses_model else {}
        return super().describe() | {"warnings": self.inputs.warnings} | seen

    def run(self, toolkit: ToolkitClient | None) -> dict[str, Any]:
        self._toolkit = toolkit
        if getattr(toolkit, "in_process", False) and not self.uses_model:
            self.concurrency = min(self.concurrency, _most_in_process())
        return super().run(toolkit)

    def provider(self) -> Provider | None:
        return self.agent.provider if self.uses_model else None

    def extra_gpus(self) -> int:
        on_slurm = (self.config.get("cluster") or {}).get("kind") == "slurm"
        return self.agent.provider.gpus_needed(on_slurm) if self.uses_model else 0

    def use_gpus(self, cards: list[str]) -> None:
        if self.uses_model:
            self.agent.provider.use_gpus(cards)

    def samples(self) -> Iterable[Photo]:
        return (self.photos[name] for name in self._chosen)

    def count(self) -> int:
        return len(self._chosen)

    @functools.cached_property
    def _chosen(self) -> Collection[str]:
        return self.photos if self.data.ids is None else choose_ids(self.data.ids, self.photos, "data.ids")

    def is_stale(self, record: Record) -> bool:
        if (photo := self.photos.get(record["id"])) is None:
            return record["id"] in self.inputs.depth_map_ids  # an older version took it for a photo
        given = record["input"]
        try:
            changed = photo.stamp() != given["stamp"] and photo.digest() != given["digest"]
        except OSError:
            return True
        return changed or findings.is_unsaved(record) or (_is_unchecked(record) and photo.is_in_doubt())

    @contextlib.asynccontextmanager
    async def session(self, toolkit: ToolkitClient | None) -> AsyncIterator[None]:
        if self.count() > self.concurrency:  # a long run must not keep these until its end
            for warning in self.inputs.warnings:
                _log.warning("%s", printable(warning))
        if self.uses_model:
            async with contextlib.aclosing(self.agent):
                yield
        else:
            specs = toolkit.specs.values() if toolkit else ()
            self._chain = Chain(
                self.options, {f"{spec.name}.{name}" for spec in specs for name in spec.methods}
            )
            # Decoding or drawing more photos at once than there are cores would only take more memory.
            self._core = asyncio.Semaphore(usable_cores())
            yield
            # The report is made of Python objects, which would come on top of what the allocator has kept.
            # Returning it after each photo would slow the models by an eighth.
            return_free_memory()

    async def process(self, sample: Photo, attempt: Attempt) -> None:
        if self.uses_model:
            photo = await asyncio.to_thread(self._load, sample, attempt)
            del attempt.record["images"]
            await self.agent.annotate(photo.image, attempt)
            remarks = {"warnings": photo.warnings, "notes": photo.notes}
            attempt.record["output"] |= {key: list(said) for key, said in remarks.items() if said}
            return
        async with self._core:
            copy = await asyncio.to_thread(
                lambda: WorkingCopy(self._load(sample, attempt), self.options.working_pixels)
            )
        found = await self._chain.annotate(copy.image, attempt)
        async with self._core:
            attempt.record["output"] = await asyncio.to_thread(copy.output, found, attempt.blobs.put_preview)

    def summarize(self, run: RunFolder, summary: dict[str, Any]) -> None:
        findings.collect_warnings(run, summary)
        if self.uses_model:
            findings.count_unsaved(run, summary)
        else:
            findings.count_objects(run, summary)
            findings.warn_of_names_not_found(run, summary)
            exports.write_coco(run, summary["labels"])
        exports.write_annotations(run)
        findings.write_page(run, summary, self._credits())

    def conclude(self, run: RunFolder, summary: dict[str, Any]) -> None:
        findings.print_findings(run, summary, self._credits())

    def _credits(self) -> list[str]:
        return [example.CREDIT] if self.data.example else []

    def _load(self, photo: Photo, attempt: Attempt) -> LoadedPhoto:
        given = attempt.record["input"]
        given["file"] = photo.id
        loaded = photo.read()
        image = loaded.image
        try:
            checks.photo(image)
            given |= {"stamp": photo.stamp(), "digest": photo.digest()}
            original = _as_jpeg(photo.path)
        except BadCall as error:
            raise InputError(f"The tools refuse {photo.id}. {error}") from None
        except OSError as error:
            raise InputError(f"{photo.id} went missing while it was read: {error}") from None
        given |= {"width": image.width, "height": image.height}
        attempt.record["images"] = [attempt.blobs.put_with_depth(image, original)]
        return loaded


def _is_unchecked(record: Record) -> bool:
    """Whether an older version measured with the photo's files without asking if they fit each other."""
    output = record["output"]
    return output.get("depth") == "measured" and "warnings" not in output


def _as_jpeg(path: Path) -> bytes | None:
    """The file, if it is a plain JPEG: as PNG it would take several times the room."""
    with path.open("rb") as file:
        if file.read(2) != b"\xff\xd8":
            return None
    data = path.read_bytes()
    with Image.open(io.BytesIO(data)) as image:
        return data if image.mode == "RGB" else None
