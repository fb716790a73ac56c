"""Where the paper's benchmarks are: on the hub, or in a local copy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from toolshed.errors import ConfigError, InputError, require, unknown


@dataclass(frozen=True)
class Benchmark:
    file: str
    rows: int | None  # of the published set
    repository: str = "siyich/spacetools-eval-benchmarks"
    also: tuple[str, ...] = ()  # patterns of the other files that it needs


_PAPER_ROWS = {
    "robospatial": 350,
    "reflocation": 100,
    "refplacement": 100,
    "refunseen": 77,
    "blinkdepth": 124,
    "cvb2drelation": 650,
    "cvb3ddepth": 600,
    "boppose": 60,
    "bopgrasp": 60,
}
PAPER_KEYS = tuple(_PAPER_ROWS)
BENCHMARKS = {key: Benchmark(f"data/{key}.parquet", rows) for key, rows in _PAPER_ROWS.items()} | {
    "spatialbench": Benchmark("positional.json", None, "RussRobin/SpatialBench", ("positional/*",))
}


def locate(keys: Sequence[str], copy: Path | None, revision: str | None = None) -> dict[str, Path]:
    """Each benchmark's file: inside a local copy if one is given, else from the hub or the hub's cache."""
    wanted: dict[str, list[str]] = defaultdict(list)
    for key in keys:
        if key not in BENCHMARKS:
            raise ConfigError(unknown("benchmark", key, BENCHMARKS))
        wanted[BENCHMARKS[key].repository] += [BENCHMARKS[key].file, *BENCHMARKS[key].also]
    folders = {name: copy or download(name, patterns, revision) for name, patterns in wanted.items()}
    return {key: _find(key, folders[BENCHMARKS[key].repository]) for key in keys}


def _find(key: str, folder: Path) -> Path:
    benchmark = BENCHMARKS[key]
    for place in (benchmark.file, f"data/{key}.parquet", f"{key}.parquet"):
        if (folder / place).is_file():
            return folder / place
    raise InputError(f"{folder} has no {benchmark.file}. {_how_to_copy(benchmark.repository)}")


def download(repository: str, patterns: list[str] | None = None, revision: str | None = None) -> Path:
    """A data set's folder in the hub's cache."""
    hub = require("huggingface_hub", "eval")
    try:
        return Path(
            hub.snapshot_download(repository, repo_type="dataset", revision=revision, allow_patterns=patterns)
        )
    except Exception as error:  # the hub's, its HTTP client's and the file system's
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"Cannot get {repository} from the hub ({type(error).__name__}: {cause})\n"
            f"A gated set needs its terms accepted and `hf auth login`. {_how_to_copy(repository)} "
            "data=generated needs no download."
        ) from error


def _how_to_copy(repository: str) -> str:
    command = f"hf download {repository} --repo-type dataset --local-dir DIR"
    return f"For a local copy, run `{command}` and give data.path=DIR."
