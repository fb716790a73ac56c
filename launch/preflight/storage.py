"""Whether a run's weights can be had, and whether the disks have room."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from toolshed._util.files import read_json
from toolshed._util.fingerprints import is_hub_id
from toolshed.errors import ConfigError, require

from .findings import Finding, attempt

_GB = 2**30
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth")
#: A checkpoint holds float32 weights, Adam's two moments and a model to load: 8 times the 16-bit weights.
_CHECKPOINT_FACTOR = 8
_CHECKPOINTS_KEPT = 2


class Weights:
    """Looks for models, and remembers their sizes in bytes. Nothing is downloaded.

    Args:
        offline: The job's nodes cannot reach the hub, so every model must be in the cache.
        must_reach: A hub that does not answer is a failure, and not only a note.
    """

    def __init__(self, offline: bool, must_reach: bool) -> None:
        self._offline, self._must_reach = offline, must_reach
        self.sizes: dict[str, int] = {}
        self._to_download: set[str] = set()

    def find(self, subject: str, model: str) -> Finding:
        return attempt(subject, lambda: self._find(subject, model))

    def room_for_downloads(self) -> Iterator[Finding]:
        if needed := sum(self.sizes[model] for model in self._to_download):
            cache = Path(require("huggingface_hub.constants", "vision").HF_HUB_CACHE)
            free = shutil.disk_usage(_nearest_folder(cache)).free
            seen = f"{needed / _GB:.1f} GB are to be downloaded, and {cache} has {free / _GB:.1f} GB free"
            yield (
                Finding("ok", "disk", seen)
                if needed < free
                else Finding("FAIL", "disk", f"{seen}. See HF_HOME.")
            )

    def _find(self, subject: str, model: str) -> Finding | str:
        if not is_hub_id(model):
            if not (folder := Path(model).expanduser()).exists():
                raise ConfigError(f"{folder} does not exist. Give a folder or a hub id.")
            self.sizes[model] = _size_if_whole(folder)
            return f"{folder} exists"
        cache = Path(require("huggingface_hub.constants", "vision").HF_HUB_CACHE)
        snapshots = cache.glob(f"models--{model.replace('/', '--')}/snapshots/*")
        if size := max(map(_size_if_whole, snapshots), default=0):
            self.sizes[model] = size
            return f"{model} is in the cache ({size / _GB:.1f} GB)"
        absent, fix = f"{model} is not in {cache}", f"`toolshed download --model {model}`"
        if self._offline:
            raise ConfigError(f"{absent}, and cluster.offline is on. Run {fix}.")
        hub, errors = require("huggingface_hub", "vision"), require("huggingface_hub.errors", "vision")
        try:
            info = hub.model_info(model, files_metadata=True, timeout=30)
            if info.gated:  # anyone may list such a model's files
                hub.auth_check(model)
        except errors.RepositoryNotFoundError:  # and its subclass for gated ones
            raise ConfigError(
                f"The hub has no {model} that you may read. Check the name; for a gated or private model, "
                "accept its terms and run `hf auth login`."
            ) from None
        except Exception as error:  # the hub's, and its HTTP client's
            seen = f"{absent}, and the hub does not answer ({type(error).__name__}). Run {fix} where it does."
            return Finding("FAIL" if self._must_reach else "note", subject, seen)
        sizes = [sum(f.size or 0 for f in info.siblings if f.rfilename.endswith(kind)) for kind in _WEIGHTS]
        self.sizes[model] = next(filter(None, sizes), 0)
        self._to_download.add(model)
        return Finding("note", subject, f"{absent}. The job will download it, unless you first run {fix}.")


def disk(out: Path, model_size: int, trainings: int, thorough: bool) -> Finding:
    """Room in `out` for records, and for the checkpoints of `trainings` runs on a model of this size."""

    def check() -> Finding | str:
        folder = _nearest_folder(out)
        with tempfile.TemporaryFile(dir=folder) as file:  # a spent quota shows only on writing
            file.write(bytes(2**20))
        free = shutil.disk_usage(folder).free
        seen = f"{folder} has {free / _GB:.1f} GB free"
        if free < _GB // 10:
            raise ConfigError(f"{seen}. Give an out=DIR with more room.")
        if not trainings:
            return seen
        if not model_size:
            return Finding("note", "disk", f"{seen}. The size of the model's checkpoints is not known.")
        needed = model_size * _CHECKPOINT_FACTOR * (_CHECKPOINTS_KEPT * trainings + 1)
        seen += f", and checkpoints will take about {needed / _GB:.1f} GB"
        advice = f"{seen}. Give an out=DIR with more room."
        return seen if needed < free else Finding("FAIL" if thorough else "note", "disk", advice)

    return attempt("disk", check)


def _size_if_whole(folder: Path) -> int:
    """The bytes of a folder's weights, or 0 if a download has left out a shard."""
    for index in folder.rglob("*.safetensors.index.json"):
        if not all((index.parent / shard).exists() for shard in read_json(index)["weight_map"].values()):
            return 0
    sizes = (sum(f.stat().st_size for f in folder.rglob(f"*{kind}") if f.exists()) for kind in _WEIGHTS)
    return next(filter(None, sizes), 0)


def _nearest_folder(path: Path) -> Path:
    return next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())
