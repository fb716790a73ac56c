"""`toolshed questions`, on runs whose labels are known."""

import json
import random
import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.questions.blind import Choice, blind_accuracy, blind_accuracy_after
from tests.evaluation.tables import evaluate
from tests.questions.runs import CAMERA, ask, record, room, thing, write_run
from toolshed.datasets import Dataset
from toolshed.images import camera_of, depth_of
from toolshed.launch.cli import main
from toolshed.pipelines.questions import AnnotatedImage, Candidate
from toolshed.pipelines.questions.asking import TYPES
from toolshed.pipelines.questions.generate import is_held_out
from toolshed.pipelines.questions.naming import plural
from toolshed.pipelines.questions.settings import QuestionSettings
from toolshed.scoring import read_truth

MEASURING = ("--types", "size", "height", "camera_distance", "distance", "taller", "nearer")


def names_in(questions):
    return {name for one in questions for name in re.findall(r"cup|stool|fridge|chair", one.text)}


@pytest.fixture(scope="module")
def asked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    return ask(folder, [record("room.png", room())], "--per-type", "3"), folder


def test_every_type_is_asked_and_its_lengths_are_the_labels(asked):
    questions, _ = asked
    assert {one.type for one in questions} == set(TYPES)
    metres = {
        (one.type, *sorted(names_in([one]))): float(number) / {"m": 1, "cm": 100}[unit]
        for one in questions
        if one.task == "number"
        for number, unit in [one.truth.split()]
    }
    assert (metres["height", "fridge"], metres["size", "stool"]) == (1.6, 0.5)
    assert metres["distance", "cup", "stool"] == pytest.approx(np.hypot(0.9, np.hypot(0.8, 0.15)), abs=0.005)
    assert metres["camera_distance", "stool"] == pytest.approx(np.hypot(3, 0.75), abs=0.005)


@pytest.mark.parametrize("kind", ["taller", "longer", "higher", "nearer", "left_right"])
def test_each_wording_of_a_comparison_has_the_right_answer(kind, tmp_path):
    """From cup to fridge, the things get taller, longer, higher, farther and further right."""
    order, wordings = ["cup", "stool", "fridge"], set()
    for seed in range(8):
        for one in ask(tmp_path, [record("a.png", room())], "--types", kind, "--seed", str(seed)):
            first, second = map(order.index, re.findall("|".join(order), one.text))
            asks_for_less = re.search(r"shorter|smaller|lower|nearer|closer|left", one.text) is not None
            assert (one.truth in ("A", "Yes")) == ((first > second) != asks_for_less), one.text
            wordings.add(re.sub("|".join(order), "", one.text))
    assert len(wordings) >= 4


def test_rows_carry_the_depth_and_say_where_their_labels_come_from(asked):
    questions, folder = asked
    image = questions[0].pictures[0].load()
    assert np.array_equal(depth_of(image), depth_of(record("", room())["images"][0]))
    assert camera_of(image) == CAMERA
    assert {(one.extra["labels"], one.extra["file"]) for one in questions} == {("model-labelled", "room.png")}
    status, run = evaluate(
        folder / "eval", "policy=guess", f"data.path={next(folder.glob('*/*.parquet'))}", script=None
    )
    assert status == 0 and run.summary()["samples"]["ok"] == len(questions)
    page = next(folder.glob("run*/questions.html")).read_text()
    assert '"kind":"line"' in page and '"kind":"mask"' in page and "data:image/jpeg" in page


def test_free_space_is_floor_on_the_stated_side(asked):
    photo = depth_of(record("", room())["images"][0])
    points = CAMERA.back_project(np.stack(np.indices(photo.shape)[::-1], -1), photo)
    for one in (one for one in asked[0] if one.type == "free_space"):
        spots = points[read_truth("point_in_mask", one.truth)]
        offsets = spots - room()[one.extra["objects"][0]]["box_3d"]["centre"]
        side = re.search("left|right|in front|behind", one.text)[0]
        along = {
            "left": -offsets[:, 0],
            "right": offsets[:, 0],
            "in front": -offsets[:, 2],
            "behind": offsets[:, 2],
        }
        assert np.mean(np.abs(spots[:, 1] - 1) < 0.03) > 0.95 and (along[side] > 0).all()


@pytest.mark.parametrize(("apart", "answer"), [(2.4, "Yes"), (0.55, "No"), (1.0, None)])
def test_fit_is_asked_only_where_the_gap_is_clearly_wide_or_narrow(apart, answer, tmp_path):
    posts = [thing(name, side * apart / 2, 3.0) for name, side in (("cup", -1), ("stool", 1))]
    objects = [*posts, thing("fridge", -2.4, 7.0, (0.7, 1.8, 0.7))]
    run = write_run(tmp_path, [record("a.png", objects)])
    offered = TYPES["fit"](
        AnnotatedImage(next(run.records()), run.blobs, QuestionSettings()), random.Random(0)
    )
    about_fridge = [one.answer for one in offered if one.objects[0].name == "the fridge"]
    assert about_fridge == ([answer] if answer else [])


def test_fit_is_not_asked_about_a_gap_with_a_low_thing_in_it(tmp_path):
    posts = [thing(name, side * 1.2, 3.0) for name, side in (("cup", -1), ("stool", 1))]
    objects = [*posts, thing("fridge", -2.4, 7.0, (0.7, 1.8, 0.7)), thing("log", 0, 3.0, (0.8, 0.1, 1.0))]
    run = write_run(tmp_path, [record("a.png", objects)])
    image = AnnotatedImage(next(run.records()), run.blobs, QuestionSettings())
    assert {"the cup", "the stool", "the fridge"} <= {one.name for one in image.measured}
    gaps = [{one.name for one in asked.objects[1:]} for asked in TYPES["fit"](image, random.Random(0))]
    assert {"the cup", "the stool"} not in gaps


@pytest.mark.parametrize(
    "flaw",
    [
        {"truncated": True},
        {"score": 0.2},
        {"depth_coverage": 0.3},
        {"unseen_foot": 0.1},
        {"merged": [{"label": "chair", "score": 0.8, "box": None}]},
    ],
)
def test_a_cut_or_doubtful_object_is_not_measured(flaw, tmp_path):
    cup, stool, fridge = room()
    assert names_in(ask(tmp_path, [record("a.png", [cup, stool | flaw, fridge])], *MEASURING)) == {
        "cup",
        "fridge",
    }


@pytest.mark.parametrize("depth", ["measured", "estimated"])
def test_a_partly_hidden_object_is_not_measured(depth, tmp_path):
    objects = [thing("stool", 0.25, 3.0, (0.4, 0.9, 0.4)), thing("fridge", 0, 4.0, (0.6, 1.6, 0.6))]
    assert names_in(ask(tmp_path, [record("a.png", objects, depth=depth)], *MEASURING)) == {"stool"}


def test_twins_are_named_by_their_side_or_not_at_all(tmp_path):
    chairs = [thing("chair", x, 3.0) for x in (-1.2, 0, 1.2)]
    options = ("--types", "pointing", "count", "left_right", "--per-type", "9")
    questions = ask(tmp_path, [record("a.png", chairs)], *options)
    assert {one.truth for one in questions if one.type == "count"} == {"3"}
    pointed = {re.search(r"the \w+ chair", one.text)[0]: one.extra["objects"] for one in questions[:-1]}
    assert pointed == {"the leftmost chair": [0], "the rightmost chair": [2]} and len(questions) == 3
    # A doubtful detection spoils the count, and "the box" may be the red box.
    assert not ask(tmp_path, [record("a.png", [*chairs[:2], chairs[2] | {"score": 0.1}])], "--types", "count")
    boxes = [thing("red box", -1, 3.0), thing("a box", 1, 3.0)]
    texts = [one.text for one in ask(tmp_path, [record("a.png", boxes)], "--types", "pointing")]
    assert {re.search(r"the \w+ box", text)[0] for text in texts} == {"the red box", "the rightmost box"}
    # Two detections that touch may be one object.
    assert not ask(tmp_path, [record("a.png", [thing("chair", x, 3.0) for x in (-0.15, 0.15)])])


def test_a_comparison_needs_a_margin_wider_than_the_depths_error(tmp_path):
    objects = [thing("cup", -1, 3.0), thing("stool", 1, 3.6)]
    assert ask(tmp_path, [record("a.png", objects)], "--types", "nearer")
    assert not ask(tmp_path, [record("a.png", objects, depth="estimated")], "--types", "nearer")
    assert not ask(tmp_path, [record("a.png", objects)], "--types", "nearer", "--depth-error", "0.1")
    assert not ask(tmp_path, [record("a.png", objects)], "--types", "taller", "longer")


def test_a_guessed_focal_length_is_marked_and_can_be_left_out(tmp_path):
    guessed = record("a.png", room(), depth="estimated", focal_source="field_of_view")
    caveats = {one.type: one.extra["caveats"] for one in ask(tmp_path, [guessed])}
    assert caveats["height"] == ["estimated_depth", "guessed_focal_length"]
    assert (caveats["nearer"], caveats["pointing"]) == (["estimated_depth"], [])
    left = ask(tmp_path, [guessed], "--leave-out", "guessed_focal_length")
    assert {one.type for one in left} == {"nearer", "left_right", "above_below", "count", "pointing"}
    assert all(one.pictures[0].depth is None for one in left)


def test_the_words_do_not_give_the_answer_away(tmp_path):
    """The red object is the taller in nine images of ten, which an unbalanced table would teach."""
    records = [
        record(
            f"{n}.png", [thing("red object", -1, 3, (0.3, a, 0.3)), thing("blue object", 1, 3, (0.3, b, 0.3))]
        )
        for n in range(120)
        for a, b in [(0.3, 0.9) if n % 10 == 5 else (0.9, 0.3)]
    ]
    questions = ask(tmp_path, records, "--types", "taller")
    taller = Counter(one.extra["objects"][0] for one in questions)
    answers = Counter(one.truth for one in questions)
    assert min(taller[0], taller[1]) >= 9 and abs(taller[0] - taller[1]) <= 3
    assert abs(answers["A"] - answers["B"]) <= 1 and abs(answers["Yes"] - answers["No"]) <= 3


def test_the_blind_policy_does_learn_what_words_give_away():
    choices = [
        Choice(str(n), "taller", f"Is the {first} object {word} than the {second} object?", truth)
        for n in range(10)
        for first, second in (("red", "blue"), ("blue", "red"))
        for word, truth in (("taller", first == "red"), ("shorter", first == "blue"))
    ]
    assert blind_accuracy(choices) == blind_accuracy_after(choices[:-20], choices[-20:]) == 1


@pytest.mark.parametrize("by", ["image", "folder"])
def test_a_split_never_has_one_image_on_both_sides(by, tmp_path):
    records = [record(f"clip{n % 8}/{n}.png", room(), shade=n // 2) for n in range(32)]
    options = (
        "--types",
        "size",
        "--test",
        str(tmp_path / "test.parquet"),
        "--test-share",
        "0.5",
        "--split-by",
        by,
    )
    sides = ask(tmp_path, records, *options), list(Dataset(path=tmp_path / "test.parquet"))
    train, test = (
        {one.pictures[0].source if by == "image" else one.extra["file"][:5] for one in side} for side in sides
    )
    assert train and test and not train & test and sum(map(len, sides)) == 64


def test_the_frames_of_a_video_stay_on_one_side():
    def held_out(video):
        frames = [{"id": f"{video}.mp4#t={n}.500", "images": [{"blob": f"blobs/{n}.png"}]} for n in range(9)]
        return {is_held_out(frame, QuestionSettings(test_share=0.5)) for frame in frames}

    assert {frozenset(held_out(video)) for video in range(20)} == {frozenset([True]), frozenset([False])}


def heavier(image, rng):
    for one in image.measured:
        yield Candidate(f"What is {one} made of?", "steel", wrong=["wood", "glass"], objects=[one])


def raising(image, rng):
    return [1 / 0]


def unscorable(image, rng):
    yield Candidate("How far?", "far", "number")


def test_a_users_own_type(tmp_path, capsys):
    questions = ask(
        tmp_path, [record("a.png", room())], "--add-type", f"{__name__}:heavier", "--per-type", "3"
    )
    own = [one for one in questions if one.type == "heavier"]
    assert sorted(one.truth for one in own) == ["A", "B", "C"] and len(questions) > 3
    assert all(f"({one.truth}) steel" in one.text for one in own)
    for name, cause in (
        ("raising", "ZeroDivisionError"),
        ("unscorable", "does not fit number"),
        ("no", "import"),
    ):
        assert not ask(tmp_path, [record("a.png", room())], "--types", f"{__name__}:{name}")
        assert cause in capsys.readouterr().err


PEAKS = """
import json, pathlib, sys, tracemalloc
from toolshed.launch.cli import main
from toolshed.pipelines.questions import table

table._GROUP_ROWS, records, peaks = 20, pathlib.Path("run/records.jsonl"), []
line = json.loads(records.read_text())
for images in (20, 20, 200):  # the first does the imports
    records.write_text("".join(json.dumps(line | {"id": f"{n}"}) + "\\n" for n in range(images)))
    tracemalloc.start()
    assert main(["questions", "run", "q.parquet", "--force", "--types", "size"]) == 0
    peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
print(json.dumps(peaks))
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_images(tmp_path):
    """In a process of its own, since tracemalloc would also count what other tests' threads allocate."""
    write_run(tmp_path / "run", [record("0.png", room())])
    printed = subprocess.check_output([sys.executable, "-c", PEAKS], cwd=tmp_path, text=True)
    peaks = json.loads(printed.splitlines()[-1])
    written = pq.ParquetFile(tmp_path / "q.parquet").metadata
    assert (written.num_rows, written.num_row_groups) == (400, 20) and peaks[2] < 1.5 * peaks[1]


def test_refusals_name_the_cause_and_leave_no_file(tmp_path, capsys):
    run, out = write_run(tmp_path / "run", [record("a.png", room())]), str(tmp_path / "q.parquet")
    for options, cause in (
        (["--min-score", "0.95"], "scores under --min-score 0.95"),
        (["--types", "hieght"], "Did you mean 'height'"),
        (["--test", str(tmp_path / "t.parquet")], "without questions"),
        (["--test-share", "0.5"], "needs --test"),
        (["--leave-out", "focal"], "guessed_focal_length"),
    ):
        assert main(["questions", str(run.path), out, *options]) == 2
        assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [run.path]


def test_a_run_of_the_first_release_gives_questions_and_says_that_it_has_no_depth(tmp_path, capsys):
    old = record("a.png", room(), depth="estimated")
    keys = ("label", "score", "box", "area", "mask", "box_3d")
    objects = [{key: found[key] for key in keys} for found in old["output"]["objects"]]
    old["output"] = {"only_2d": False, "depth": "measured", "objects": objects}
    assert {"pointing", "size", "nearer"} <= {one.type for one in ask(tmp_path, [old])}
    assert "did not store" in capsys.readouterr().out


def test_plurals():
    labels = ("person", "wine glass", "teddy bear", "bus", "berry", "toy", "cup of tea", "skis")
    wanted = "people, wine glasses, teddy bears, buses, berries, toys, cups of tea, pairs of skis"
    assert ", ".join(map(plural, labels)) == wanted
