"""The lines of the results table: the paper's, other benchmarks' own, and one for each type of question."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from toolshed.datasets import BENCHMARKS
from toolshed.results.questions import QuestionScores

OVERALL = "All questions"
_MAX_TYPES = 40  # a column with more values than this is no type


@dataclass(frozen=True)
class ResultLine:
    name: str
    ids: list[str]
    metric: str = "score"
    paper: float | None = None
    weights: list[float] | None = None
    detail: bool = False  # left out of sweep tables

    @property
    def scale(self) -> int:
        return 10 if self.metric == "nce" else 100


_REFSPATIAL = ("reflocation", "refplacement", "refunseen")
#: Name, benchmarks, task, metric, and the SpaceTools paper's figure for its own model.
_PAPER: list[tuple[str, tuple[str, ...], str | None, str, float | None]] = [
    ("RoboSpatial VQA", ("robospatial",), "yes_no", "score", 79.38),
    ("RoboSpatial Vacant", ("robospatial",), "point_in_hull", "score", 52.46),
    ("RoboSpatial overall", ("robospatial",), None, "score", 70.00),
    ("BLINK depth", ("blinkdepth",), None, "score", 90.32),
    ("RefSpatial location", ("reflocation",), None, "score", None),
    ("RefSpatial placement", ("refplacement",), None, "score", None),
    ("RefSpatial unseen", ("refunseen",), None, "score", None),
    ("RefSpatial", _REFSPATIAL, None, "score", 53.07),
    ("CV-Bench 2D", ("cvb2drelation",), None, "score", 94.92),
    ("CV-Bench 3D", ("cvb3ddepth",), None, "score", 96.00),
    ("Pose IoU", ("boppose",), None, "score", 34.37),
    ("Grasp MACE", ("bopgrasp",), None, "score", 43.06),
    ("Grasp SR", ("bopgrasp",), None, "passed", 50.00),
    ("Grasp NCE (lower is better)", ("bopgrasp",), None, "nce", None),
]


def lines_of(questions: Mapping[str, QuestionScores]) -> list[ResultLine]:
    """The lines that these questions fill. The last is the run's headline figure."""
    by_benchmark: dict[str, list[str]] = defaultdict(list)
    for key, one in questions.items():
        by_benchmark[one.benchmark].append(key)
    lines = list(_paper_lines(questions, by_benchmark))
    for benchmark in sorted(by_benchmark.keys() - {key for line in _PAPER for key in line[1]}):
        prefix = f"{benchmark}: " if len(by_benchmark) > 1 else ""
        lines += _type_lines(questions, by_benchmark[benchmark], prefix)
        if prefix:
            lines.append(
                _own_figure(questions, [benchmark], benchmark)
                or ResultLine(benchmark, by_benchmark[benchmark])
            )
    if not questions:
        return []
    families = {
        benchmark.partition("_")[0] for benchmark in by_benchmark
    }  # spbench_si and spbench_mv are one
    name = next(iter(families if len(by_benchmark) > 1 else by_benchmark))
    if len(families) == 1 and (headline := _own_figure(questions, list(by_benchmark), name)):
        return [*lines, ResultLine(OVERALL, list(questions), detail=True), headline]
    return [*lines, ResultLine(OVERALL, list(questions))]


def _own_figure(
    questions: Mapping[str, QuestionScores], benchmarks: list[str], name: str
) -> ResultLine | None:
    """The figure that these benchmarks' own code reports, where that is not the mean over all questions."""
    known = [BENCHMARKS[key] for key in benchmarks if key in BENCHMARKS]
    if len(known) < len(benchmarks) or not all(one.mean_of_types or one.uncounted_types for one in known):
        return None
    counted = {
        key: one
        for key, one in questions.items()
        if one.benchmark in benchmarks and one.type not in BENCHMARKS[one.benchmark].uncounted_types
    }
    if not counted:
        return None
    if not known[0].mean_of_types:
        return ResultLine(f"{name} (without {', '.join(known[0].uncounted_types)})", list(counted))
    sizes = Counter((one.benchmark, one.type) for one in counted.values())
    groups = {
        (benchmark, kind): (benchmark, BENCHMARKS[benchmark].group_of(kind)) for benchmark, kind in sizes
    }
    members = Counter(groups.values())
    types = Counter(benchmark for benchmark, _ in members)
    keys = [(one.benchmark, one.type) for one in counted.values()]
    weights = [1 / sizes[key] / members[groups[key]] / types[key[0]] for key in keys]
    return ResultLine(
        f"{name} (mean of {'types' if len(benchmarks) == 1 else 'sets'})", list(counted), weights=weights
    )


def _paper_lines(
    questions: Mapping[str, QuestionScores], by_benchmark: Mapping[str, list[str]]
) -> Iterator[ResultLine]:
    for name, benchmarks, task, metric, paper in _PAPER:
        if all(benchmark in by_benchmark for benchmark in benchmarks):
            ids = [key for b in benchmarks for key in by_benchmark[b] if task in (None, questions[key].task)]
            sizes = Counter(questions[key].benchmark for key in ids)
            weights = [1 / sizes[questions[key].benchmark] for key in ids] if len(sizes) > 1 else None
            if ids:
                yield ResultLine(name, ids, metric, paper, weights, detail=paper is None or task is not None)


def _type_lines(questions: Mapping[str, QuestionScores], ids: list[str], prefix: str) -> Iterator[ResultLine]:
    by_task = len({questions[key].type for key in ids}) > _MAX_TYPES
    groups: dict[str, list[str]] = defaultdict(list)
    for key in ids:
        groups[questions[key].task if by_task else questions[key].type].append(key)
    for kind, members in sorted(groups.items()):
        tasks, name = {questions[key].task for key in members}, prefix + kind
        if tasks == {"grasp"}:
            yield ResultLine(f"{name} MACE", members, detail=bool(prefix))
            yield ResultLine(f"{name} SR", members, "passed", detail=True)
            yield ResultLine(f"{name} NCE (lower is better)", members, "nce", detail=True)
        elif tasks == {"number"}:
            yield ResultLine(f"{name} MRA", members, detail=bool(prefix))
            yield ResultLine(f"{name} within tolerance", members, "passed", detail=True)
        else:
            yield ResultLine(
                f"{name} IoU" if tasks <= {"pose", "boxes"} else name, members, detail=bool(prefix)
            )
