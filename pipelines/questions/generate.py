"""One pass over an annotation run, with one image in memory at a time."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from toolshed.errors import InputError
from toolshed.records import Record, RunFolder
from toolshed.records.report import Stat
from toolshed.values.trusted import hash_bytes

from .asking import Asker
from .image import AnnotatedImage
from .report import Findings
from .settings import QuestionSettings
from .table import open_table

_FRAME = re.compile(r"(.+)#t=[\d.]+")  # the id of a video's frame


def write_questions(
    run: RunFolder, path: Path, settings: QuestionSettings, test_path: Path | None = None
) -> tuple[Findings, list[Stat]]:
    """Write the table, the held-out table if there is a `test_path`, and the report beside the first.

    Returns the counts, and each table's name and size. After an error, no table has been replaced.
    """
    if (pipeline := run.info().get("pipeline")) != "annotate":
        raise InputError(f"{run.path} is a run of {pipeline}. Give the folder of a `toolshed annotate` run.")
    paths = [path, *filter(None, [test_path])]
    askers = [Asker(settings) for _ in paths]
    findings = Findings(list(askers[0].types))
    with contextlib.ExitStack() as stack:
        tables = [stack.enter_context(open_table(each, run.blobs)) for each in paths]
        for record in _annotated(run, findings):
            side = int(test_path is not None and is_held_out(record, settings))
            image = AnnotatedImage(record, run.blobs, settings)
            questions = list(askers[side].ask(image))
            findings.add(image, questions)
            if questions:
                tables[side].add(image, questions)
            else:
                findings.passed_over["gave no question"] += 1
        for asker in askers:
            findings.dropped += asker.dropped
        _check_filled(run, paths, [table.questions for table in tables], findings)
    stats = [
        Stat(each.name, f"{table.questions:,} questions on {table.images:,} image{'s' * (table.images > 1)}")
        for each, table in zip(paths, tables, strict=True)
    ]
    findings.write_report(report_path(path), run.blobs, f"From {run.path.resolve().name}", stats)
    return findings, stats


def report_path(table: Path) -> Path:
    return table.with_suffix(".html")


def is_held_out(record: Record, settings: QuestionSettings) -> bool:
    """It goes by the pixels, the video or the folder. So copies stay together, and more photos move none."""
    if settings.split_by == "folder":
        key = PurePosixPath(record["id"]).parent.as_posix()
    elif frame := _FRAME.fullmatch(record["id"]):
        key = frame[1]
    else:
        key = PurePosixPath(record["images"][0]["blob"]).stem
    return int(hash_bytes(f"{settings.seed} {key!a}".encode()), 16) / 2**128 < settings.test_share


def _annotated(run: RunFolder, findings: Findings) -> Iterator[Record]:
    for record in run.records():
        if record["status"] != "ok":
            findings.passed_over["failed in the annotation run"] += 1
            continue
        if "objects" not in record["output"]:
            raise InputError(
                f"An agent annotated {run.path}, in a schema of its own. Questions need the objects of the "
                "fixed chain: annotate without policy=."
            )
        if record["output"].get("depth") == "measured" and "depth" not in record["images"][0]:
            reason = "had measured depth, which an older Toolshed did not store; annotate again to keep it"
            findings.passed_over[reason] += 1
        yield record


def _check_filled(run: RunFolder, paths: Sequence[Path], counts: Sequence[int], findings: Findings) -> None:
    if not any(counts):
        reasons = [f"  objects: {count:,} × {why}" for why, count in findings.set_aside.most_common()]
        reasons += [f"  questions: {count:,} × dropped, {why}" for why, count in findings.dropped.items()]
        reasons += [f"  images: {count:,} × {why}" for why, count in findings.passed_over.items()]
        raise InputError("\n".join([f"The labels of {run.path} support no question.", *reasons]))
    for path, count in zip(paths, counts, strict=True):
        if not count:
            raise InputError(
                f"The split leaves {path} without questions. Annotate more images or folders, or change "
                "--test-share or --seed."
            )
