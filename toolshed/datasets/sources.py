"""Find a data set's files: the user's tables, or a published benchmark on the hub or in a local copy."""

from __future__ import annotations

import shutil
import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from toolshed._util.home import home
from toolshed.errors import ConfigError, InputError, unknown
from toolshed.values.trusted import hash_bytes

from .benchmarks import BENCHMARKS, Benchmark, download, how_to_copy
from .settings import DataSettings
from .tables import SUFFIXES


@dataclass(frozen=True)
class Source:
    """The files of one benchmark, published or the user's own."""

    name: str
    files: Sequence[Path]
    image_roots: Sequence[Path]  # where relative paths of images may start
    benchmark: Benchmark | None = None


def find_sources(settings: DataSettings) -> list[Source]:
    path = Path(settings.path).expanduser() if settings.path else None
    if path is not None and not path.exists():
        raise InputError(f"data.path={path} does not exist. Name a table, or a folder of tables.")
    if settings.benchmarks:
        if path is not None and path.is_file() and len(settings.benchmarks) > 1:
            raise ConfigError(f"data={settings.name} has several files. Give their folder as data.path.")
        if path is not None and path.is_file() and settings.benchmarks[0] not in BENCHMARKS:
            return [_source_at(settings.benchmarks[0], [path])]
        return _locate(settings.benchmarks, path, settings.revision)
    if path is not None:
        return [_source_at(path.stem, [path])] if path.is_file() else _tables_in(path)
    if settings.repository:
        return _tables_in(download(settings.repository, revision=settings.revision))
    if settings.scenes:
        from .generated import cached_benchmark  # loads the simulator

        return [_source_at("generated", [cached_benchmark(settings.scenes, settings.seed, settings.views)])]
    raise ConfigError("Name the questions: data.path=FILE, data=paper or data=generated.")


def _tables_in(folder: Path) -> list[Source]:
    for place in (folder / "data", folder):
        paths = sorted(p for p in place.glob("[!.~]*") if p.suffix.lower() in SUFFIXES and p.is_file())
        if paths:
            stems = Counter(path.stem for path in paths)
            return [_source_at(path.stem if stems[path.stem] == 1 else path.name, [path]) for path in paths]
    raise InputError(f"{folder} holds no table ({', '.join(SUFFIXES)}). Name the file with data.path=FILE.")


def _source_at(name: str, files: Sequence[Path], benchmark: Benchmark | None = None) -> Source:
    """Images are looked for beside the table, above it, in `images/`, and where VLMEvalKit keeps them."""
    folder = files[0].absolute().parent
    roots = [folder, folder.parent, folder / "images", folder / "images" / files[0].stem]
    if benchmark and benchmark.archive:
        roots.append(folder / Path(benchmark.archive).stem)
    return Source(name, files, roots, benchmark)


def _locate(keys: Sequence[str], copy: Path | None, revision: str | None = None) -> list[Source]:
    """Each benchmark's files: the local copy if one is given, else from the hub or the hub's cache."""
    wanted: dict[str, list[str]] = defaultdict(list)
    for key in keys:
        if key not in BENCHMARKS:
            raise ConfigError(unknown("benchmark", key, BENCHMARKS))
        benchmark = BENCHMARKS[key]
        wanted[benchmark.repository] += filter(None, [benchmark.file, *benchmark.also, benchmark.archive])
        wanted[benchmark.repository] += benchmark.video_archives
    places = {name: copy or download(name, patterns, revision) for name, patterns in wanted.items()}
    return [_find(key, places[BENCHMARKS[key].repository]) for key in dict.fromkeys(keys)]


def _find(key: str, place: Path) -> Source:
    benchmark = BENCHMARKS[key]
    folder = place if place.is_dir() else place.parent
    archive = folder / benchmark.archive if benchmark.archive else None
    unpacked = [_unpacked(archive)] if archive and archive.is_file() else []
    patterns = (benchmark.file, f"data/{key}.parquet", f"{key}.parquet")
    found = (sorted(root.glob(pattern)) for root in (folder, *unpacked) for pattern in patterns)
    if not (files := [place] if place.is_file() and place != archive else next(filter(None, found), None)):
        raise InputError(f"{folder} has no {benchmark.file}. {how_to_copy(benchmark.repository)}")
    if benchmark.file.startswith("**") and len(files) > 1:
        raise InputError(f"{folder} has both {files[0]} and {files[1]}. Name one with data.path=FILE.")
    # An archive may hold its images in a folder or two of their own.
    inner = [
        path
        for root in unpacked
        for path in (root, *sorted(root.glob("*/")), *sorted(root.glob("*/images/")))
    ]
    for videos in (folder / name for name in benchmark.video_archives):
        if videos.is_file() and not videos.with_suffix("").is_dir():  # unless the user has unpacked it
            inner.append(_unpacked(videos))
    return Source(key, files, [*_source_at(key, files, benchmark).image_roots, *inner], benchmark)


def _unpacked(archive: Path) -> Path:
    """The archive's content under TOOLSHED_HOME, unpacked on first use. Its own folder may be read-only."""
    about = archive.stat()
    version = hash_bytes(f"{archive.resolve()!a} {about.st_size} {about.st_mtime_ns}".encode())[:12]
    folder = home() / "benchmarks" / f"{archive.stem}-{version}"
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(archive) as zipped, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            members = [member for member in zipped.infolist() if not member.filename.startswith("__MACOSX/")]
            if (size := sum(member.file_size for member in members)) > shutil.disk_usage(scratch).free:
                raise OSError(f"it needs {size / 2**30:.1f} GB; set TOOLSHED_HOME to a larger disk")
            zipped.extractall(Path(scratch, "files"), members)  # this keeps every file inside the folder
            Path(scratch, "files").rename(folder)
    except Exception as error:  # the file system's, and each decompressor's own
        if not folder.is_dir():  # otherwise another process has just unpacked it
            raise InputError(f"Cannot unpack {archive} into {folder.parent}: {error}.") from None
    return folder
