"""The published benchmarks: their files on the hub, and what is particular to their rows and scores."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from toolshed.errors import InputError, require

from .cells import is_filled
from .columns import Columns
from .tables import Row


@dataclass(frozen=True)
class Benchmark:
    file: str  # a pattern, in the repository or in its archive
    rows: int | None  # of the published set
    repository: str = "siyich/spacetools-eval-benchmarks"
    also: tuple[str, ...] = ()  # patterns of the other files that it needs
    archive: str | None = None  # a ZIP file with its images
    video_archives: tuple[str, ...] = ()  # ZIP files, each with one folder of its videos
    prepare: Callable[[Row, Columns], Row] | None = None  # gives a row the columns that it lacks
    instructions: Mapping[str, str] = field(default_factory=dict)  # the question's last line, by scorer
    mean_of_types: bool = False  # its score gives each type the same weight, and not each question
    uncounted_types: tuple[str, ...] = ()  # these are reported, but left out of its score
    #: In a mean of types, those that start with one of these are averaged first, and count as one.
    merged_types: tuple[str, ...] = ()

    def group_of(self, kind: str) -> str:
        """The type that this one counts as in a mean of types."""
        return next(filter(kind.startswith, self.merged_types), kind)


def _spbench(row: Row, columns: Columns) -> Row:
    if not (isinstance(row.get("images"), list) and row.get("scene_name")):
        return row
    columns.use(["scene_name"], "the images' folder")
    return row | {"images": [f"{row['scene_name']}/{name}" for name in row["images"]]}


def _mindcube(row: Row, columns: Columns) -> Row:
    """A question's setting stands only in its id."""
    name = str(row.get("id")).lower()
    setting = next((word for word in ("around", "rotation", "translation", "among") if word in name), None)
    return row | {"qa_type": setting or "other"} if "id" in row else row


def _vsibench(row: Row, columns: Columns) -> Row:
    """Counts, too, are scored by mean relative accuracy."""
    if not (row.get("dataset") and row.get("scene_name")):
        return row
    columns.use(["dataset", "scene_name"], "the video's path")
    task = "choice" if is_filled(row.get("options")) else "number"
    return row | {"video": f"{row['dataset']}/{row['scene_name']}.mp4", "task": task}


def _omni3d(row: Row, columns: Columns) -> Row:
    kind = str(row.get("answer_type"))
    if kind == "str" and str(row.get("answer")).strip().lower() in ("yes", "no"):
        kind = "yes/no"
    if kind not in _OMNI3D_TYPES:
        raise InputError(f"Omni3D-Bench's answer_type is int, float or str, but a row has {kind[:20]!r}.")
    columns.use(["answer_type"], "type")
    return row | dict(zip(("qa_type", "task"), _OMNI3D_TYPES[kind], strict=True))


_OMNI3D_TYPES = {
    "yes/no": ("yes/no", "yes_no"),
    "str": ("multiple choice", "text"),
    "int": ("count", "count"),
    "float": ("estimate", "number"),
}
_INSTRUCTIONS = {
    "choice": "Your answer is the letter of one option.",
    "yes_no": "Your answer is yes or no.",
    "text": "Your answer is a word or a short name.",
    "count": "Your answer is one whole number.",
    "number": "Your answer is one number, in the question's unit if it has one.",
}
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
BENCHMARKS = {
    **{key: Benchmark(f"data/{key}.parquet", rows) for key, rows in _PAPER_ROWS.items()},
    "spatialbench": Benchmark("positional.json", None, "RussRobin/SpatialBench", ("positional/*",)),
    **{
        f"spbench_{part.lower()}": Benchmark(
            f"SPBench-{part}.parquet",
            rows,
            "hongxingli/SPBench",
            archive=f"SPBench-{part}-images.zip",
            prepare=_spbench,
            instructions=_INSTRUCTIONS,
            mean_of_types=True,
        )
        for part, rows in (("SI", 1009), ("MV", 319))
    },
    **{
        key: Benchmark(
            f"**/{name}.jsonl",
            rows,
            "MLL-Lab/MindCube",
            archive="data.zip",
            prepare=_mindcube,
            instructions=_INSTRUCTIONS,
            uncounted_types=("translation",),
        )
        for key, name, rows in (("mindcube", "MindCube", None), ("mindcube_tiny", "MindCube_tinybench", None))
    },
    "mmsi": Benchmark("MMSI_Bench.parquet", 1000, "RunsenXu/MMSI-Bench", instructions=_INSTRUCTIONS),
    "erqa": Benchmark(
        "data/test-*.parquet", 400, "FlagEval/ERQA"
    ),  # its questions have their own instruction
    "omni3d": Benchmark(
        "**/annotations.json",
        501,
        "dmarsili/Omni3D-Bench",
        archive="omni3d-bench.zip",
        prepare=_omni3d,
        instructions=_INSTRUCTIONS,
    ),
    **{
        key: Benchmark(
            file,
            rows,
            "nyu-visionx/VSI-Bench",
            video_archives=("arkitscenes.zip", "scannet.zip", "scannetpp.zip"),
            prepare=_vsibench,
            instructions=_INSTRUCTIONS,
            mean_of_types=True,
            merged_types=("object_rel_direction",),
        )
        for key, file, rows in (
            ("vsibench", "test.jsonl", 5130),
            ("vsibench_debiased", "test_debiased.parquet", 2362),
        )
    },
    "blink": Benchmark(
        "*/val-*.parquet", 1901, "BLINK-Benchmark/BLINK", instructions=_INSTRUCTIONS, mean_of_types=True
    ),
}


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
            f"A gated set needs its terms accepted and `hf auth login`. {how_to_copy(repository)} "
            "data=generated needs no download."
        ) from error


def how_to_copy(repository: str) -> str:
    command = f"hf download {repository} --repo-type dataset --local-dir DIR"
    return f"For a local copy, run `{command}` and give data.path=DIR."
