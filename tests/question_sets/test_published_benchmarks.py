"""What each published benchmark downloads, and how it is scored, on small copies of their repositories."""

import json
import zipfile

import huggingface_hub
import pytest

from tests.evaluation.tables import evaluate, png, shades, struct, table, write_rows
from toolshed.datasets import Dataset
from toolshed.errors import InputError


def zipped(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """One folder that stands for each benchmark's repository. `parrot` gives what follows `say:`."""
    monkeypatch.setenv("TOOLSHED_HOME", str(tmp_path / "home"))
    folder = tmp_path / "hub"
    for part, frames in (("SI", ["1.jpg"]), ("MV", ["1.jpg", "2.jpg"])):
        asked = [
            ("object_abs_distance", "2.0", None, "2.24"),
            *[("object_rel_direction", "B", ["A. left", "B. right"], "A")] * 3,
        ]
        rows = [
            {
                "id": n,
                "dataset": "scannet",
                "scene_name": "scene0001_00",
                "images": frames,
                "options": options,
            }
            | {"question_type": kind, "ground_truth": truth, "question": f"say: <answer>{reply}</answer>"}
            for n, (kind, truth, options, reply) in enumerate(asked)
        ]
        write_rows(folder / f"SPBench-{part}.parquet", rows)
        images = {f"SPBench-{part}-images/scene0001_00/{name}": png(int(name[0])) for name in frames}
        zipped(folder / f"SPBench-{part}-images.zip", images)
    row = {"id": 0, "question": "Q?\nOptions: A: up, B: down", "answer": "B", "question_type": "MSR"}
    write_rows(folder / "MMSI_Bench.parquet", [row | {"images": [png(1), png(2)], "thought": "Secret."}])
    row = {"question_id": "ERQA_1", "question": "From  to ?", "question_type": "Pointing", "answer": "A"}
    row |= {"images": [struct(1), struct(2)], "visual_indices": [5, 9]}
    write_rows(folder / "data/test-00000-of-00001.parquet", [row])
    row = {"id": "aroundnew_7", "type": 1, "question": "Q? A. up B. down", "gt_answer": "B"}
    line = json.dumps(row | {"images": [f"other_all_image/around/{n}.png" for n in (1, 2)]})
    files = {f"data/raw/MindCube{part}.jsonl": line for part in ("", "_tinybench", "_train")}
    zipped(folder / "data.zip", files | {f"data/other_all_image/around/{n}.png": png(n) for n in (1, 2)})
    rows = [
        {
            "question_index": "0",
            "image_filename": "1.jpg",
            "question": "Q?",
            "answer_type": kind,
            "answer": truth,
        }
        for kind, truth in (("int", 3), ("float", 0.5), ("str", "no"), ("str", "sofa"))
    ]
    files = {"annotations.json": json.dumps({"questions": rows}), "images/1.jpg": png(1)}
    zipped(folder / "omni3d-bench.zip", files)
    for task, replies in (("Counting", "AAA"), ("Multi-view_Reasoning", "B")):
        rows = [
            {"idx": f"val_{task}_{n}", "sub_task": task, "question": "Q?", "choices": ["left", "right"]}
            | {"prompt": f"say: <answer>{reply}</answer>\n(A) left\n(B) right", "answer": "(A)"}
            | {"image_1": struct(1), "image_2": struct(2), "image_3": None, "image_4": None}
            for n, reply in enumerate(replies)
        ]
        write_rows(folder / task / "val-00000-of-00001.parquet", rows)
        write_rows(folder / task / "test-00000-of-00001.parquet", [rows[0] | {"answer": "hidden"}])
    return folder


SPBENCH = {("object_abs_distance", "number", "2.0"), ("object_rel_direction", "choice", "B")}


@pytest.mark.parametrize(
    ("key", "images", "expected"),
    [
        ("spbench_si", [1], SPBENCH),
        ("spbench_mv", [1, 2], SPBENCH),
        ("mmsi", [1, 2], {("MSR", "choice", "B")}),
        ("erqa", [1, 2], {("Pointing", "choice", "A")}),
        ("mindcube", [1, 2], {("around", "choice", "B")}),
        ("mindcube_tiny", [1, 2], {("around", "choice", "B")}),
        ("blink", [1, 2], {("Counting", "choice", "A"), ("Multi-view_Reasoning", "choice", "A")}),
        ("omni3d", [1], {("count", "count", "3"), ("estimate", "number", "0.5"), ("yes/no", "yes_no", "no"),
                         ("multiple choice", "text", "sofa")}),
    ],
)  # fmt: skip
def test_a_published_benchmark_needs_only_the_files_that_it_downloads(
    hub, tmp_path, monkeypatch, key, images, expected
):
    def fake_download(repository, allow_patterns, **_):
        names = [str(path.relative_to(hub)) for path in hub.rglob("*.*")]
        for name in huggingface_hub.utils.filter_repo_objects(names, allow_patterns=allow_patterns):
            (tmp_path / "cache" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "cache" / name).symlink_to(hub / name)
        return tmp_path / "cache"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fake_download)
    questions = list(Dataset(benchmarks=[key]))
    assert {(one.type, one.task, one.truth) for one in questions} == expected
    assert all(shades(one) == images and "Secret" not in one.text for one in questions)


def test_a_copy_may_be_unpacked_already_and_a_broken_archive_is_named(hub):
    with zipfile.ZipFile(hub / "omni3d-bench.zip") as archive:
        archive.extractall(hub / "mine")
    for path in (hub / "mine", hub / "mine/annotations.json", hub / "omni3d-bench.zip"):
        assert len(Dataset(benchmarks=["omni3d"], path=path)) == 4
    (hub / "data.zip").write_text("version https://git-lfs")
    with pytest.raises(InputError, match=r"Cannot unpack .*data\.zip"):
        Dataset(benchmarks=["mindcube"], path=hub).check()


@pytest.mark.parametrize(("name", "expected"), [("blink", 50), ("spbench", 40)])
def test_blink_and_spbench_weigh_their_types_alike(hub, tmp_path, capsys, name, expected):
    status, run = evaluate(tmp_path / "run", f"data={name}", f"data.path={hub}")
    assert (status, run.summary()["headline"]["score"]) == (0, expected), table(run)
    unused = {"blink": ["question"], "spbench": ["dataset"]}[name]
    assert all(usage["unused"] == unused for usage in run.info()["columns"].values())
    assert f"Not used: {unused[0]}." in capsys.readouterr().out
