import base64
import io
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.evaluation.tables import CUBE, GRASP, MASK, SQUARE, labelled
from toolshed.errors import ConfigError, InputError
from toolshed.scoring import TASKS, VARIANTS, Context, ScoringSettings, detect_task, passed, score
from toolshed.scoring.regions import encode_mask, hull_area
from toolshed.scoring.tasks import has_doubtful_unit

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
unit = st.integers(0, 1000).map(lambda n: n / 1000)
point = st.tuples(unit, unit)
wild_point = st.tuples(st.floats(-1e12, 1e12), st.floats(-1e12, 1e12))


def tagged(answer):
    return f"<think>Perhaps (0.1, 0.1), or A, or no.</think><answer>{answer}</answer>"


TRUTHS = {
    "choice": "B",
    "yes_no": "No",
    "point_in_hull": SQUARE,
    "point_in_mask": encode_mask(MASK),
    "boxes": SQUARE,
    "pose": str(CUBE),
    "grasp": labelled(GRASP),
    "number": "1.5 m",
    "count": "3",
    "text": "floor",
}


@pytest.mark.parametrize(
    ("truth", "predicted", "nce"),
    [
        (
            [(0.357812, 0.256944), (0.325781, 0.238889), (0.386719, 0.273611),
             (0.324219, 0.3125), (0.385156, 0.338889)],
            [(0.375, 0.19), (0.422, 0.2), (0.323, 0.178), (0.407, 0.3), (0.31, 0.291)],
            1.313535,
        ),
        (
            [(0.730469, 0.518056), (0.750781, 0.547222), (0.711719, 0.491667),
             (0.748437, 0.605556), (0.710938, 0.545833)],
            [(0.73, 0.594), (0.7, 0.594), (0.76, 0.594), (0.67, 0.594), (0.79, 0.594)],
            1.227109,
        ),
    ],
)  # fmt: skip
def test_published_nce_matches_the_recorded_scores(truth, predicted, nce):
    scores = score("grasp", tagged(labelled(predicted)), labelled(truth), "published")
    assert scores["nce"] == pytest.approx(nce, abs=1e-6)
    assert scores["reward"] == pytest.approx(1 - nce / 10, abs=1e-6)
    assert score("grasp", labelled(predicted), labelled(truth))["nce"] != pytest.approx(nce, abs=1e-3)


@pytest.mark.parametrize("variant", VARIANTS)
def test_pose_iou_matches_the_recorded_score(variant):
    truth = (
        "[(.541667,.32963), (.552604,.402778), (.624479,.391667), (.609375,.319444), "
        "(.544792,.174074), (.556771,.244444), (.636979,.233333), (.619271,.163889)]"
    )
    answer = "(.627,.184) (.561,.168) (.607,.39) (.623,.193) (.536,.393) (.603,.413) (.553,.175) (.545,.372)"
    assert score("pose", answer, truth, variant)["iou"] == pytest.approx(0.757486, abs=1e-6)
    assert not score("pose", answer + " (.6,.3)", truth, variant)["readable"]


def test_each_variant_forgives_its_own_second_order():
    mirrored, swapped = (str([GRASP[i] for i in order]) for order in [(0, 2, 1, 4, 3), (0, 3, 4, 1, 2)])
    nce = {(v, a): score("grasp", a, GRASP, v)["nce"] for v in VARIANTS for a in (mirrored, swapped)}
    assert nce["corrected", mirrored] == nce["published", swapped] == 0
    assert nce["corrected", swapped] == nce["published", mirrored] == pytest.approx(0.8)


def test_only_corrected_reads_labels():
    shuffled = labelled(GRASP, (4, 0, 3, 1, 2))
    assert score("grasp", shuffled, GRASP)["reward"] == 1
    assert score("grasp", shuffled, GRASP, "published")["nce"] > 0.5
    assert not score("grasp", labelled(GRASP) + ", Grasp center: [0.9, 0.9]", GRASP)["readable"]


def test_only_published_loses_negative_points():
    one = [GRASP[0], (-0.1, 0.5), *GRASP[2:]]
    assert score("grasp", labelled(one), GRASP)["nce"] == pytest.approx(0.5 / 5 / 0.2)
    assert score("grasp", labelled(one), GRASP, "published")["nce"] == pytest.approx(0.1 / 5 / 0.2)
    three = score("grasp", labelled([(-0.1, 0.5)] * 3 + GRASP[3:]), GRASP, "published")
    assert (three["nce"], three["mace"], three["reward"]) == (10, 0, 0)


def test_mace_gives_half_for_place_and_half_for_angles():
    far = score("grasp", str([(x + 0.3, y) for x, y in GRASP]), GRASP)
    assert far["mace"] == pytest.approx(50) and far["success"]
    assert score("grasp", str([(x + 0.1, y) for x, y in GRASP]), GRASP)["mace"] == pytest.approx(75)
    collapsed = score("grasp", str([(0.55, 0.5)] * 5), GRASP)
    assert collapsed["mace"] == pytest.approx(37.5) and not passed(collapsed)


def test_a_miss_earns_its_nearness_but_is_not_correct():
    miss = score("point_in_hull", "[(0.5, 0.3), (0.3, 0.3)]", SQUARE)
    floor = math.exp(-5 * math.sqrt(2))
    assert miss["reward"] == pytest.approx((math.exp(-1) - floor) / (1 - floor))
    assert not miss["correct"] and not passed(miss)
    assert score("point_in_hull", "[(0.4, 0.3)]", SQUARE)["correct"]
    assert score("point_in_hull", "[(320, 240)]", SQUARE)["reward"] == 0


@pytest.mark.parametrize(
    ("answer", "hit"), [((0.5, 0.2), True), ((1, 0.39), True), ((0.49, 0.2), False), ((-0.2, 0.3), False)]
)
def test_a_point_falls_on_its_pixel(answer, hit):
    assert score("point_in_mask", str([answer]), TRUTHS["point_in_mask"])["correct"] == hit


def test_omitted_boxes_cost_no_reward_but_show_in_coverage():
    truth = "[[0, 0, 0.2, 0.2], [0.5, 0.5, 0.9, 0.9]]"
    one = score("boxes", "[(0, 0), (0.2, 0.2)]", truth)
    assert (one["reward"], one["coverage"]) == (1, 0.5)
    assert score("boxes", "[[(0,0),(.2,.2)], [(.5,.5),(.7,.9)]]", truth)["iou"] == pytest.approx(0.75)


@st.composite
def right_answers(draw, task):
    """A truth, and an answer that is right."""
    if task in ("choice", "yes_no"):
        return (draw(st.sampled_from("ABCDEF" if task == "choice" else ["Yes", "No"])),) * 2
    if task in ("number", "count", "text"):
        return (
            str(draw(st.integers(-(10**9), 10**9) if task == "count" else st.floats(-1e9, 1e9, width=32))),
        ) * 2
    if task == "point_in_mask":
        mask = np.random.default_rng(draw(st.integers(0, 99))).random((9, 13)) < 0.2
        row, column = draw(st.sampled_from(np.argwhere(mask).tolist()))
        return encode_mask(mask), str([((column + 0.5) / 13, (row + 0.5) / 9)])
    count = {"boxes": 4, "pose": 8, "grasp": 5}.get(task) or draw(st.integers(1, 12))
    points = [(x - 0.1, y) for x, y in draw(st.lists(point, min_size=count, max_size=count, unique=True))]
    if task == "grasp":
        return labelled(points), labelled(points)
    assume(task == "point_in_hull" or hull_area(points) > 1e-6)
    return str(points), str(draw(st.permutations(points)))


@pytest.mark.parametrize("task", TASKS)
@quick
@given(data=st.data())
def test_the_truth_earns_one(task, data):
    truth, answer = data.draw(right_answers(task))
    for variant in VARIANTS:
        assert score(task, tagged(answer), truth, variant)["reward"] == pytest.approx(1)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("junk", ["", None, "I cannot tell.", "<answer></answer>", "[(nan, inf)]", "N/A"])
def test_junk_earns_nothing_and_is_flagged(task, junk):
    for variant in VARIANTS:
        scores = score(task, junk, TRUTHS[task], variant)
        assert scores["reward"] == 0 and not passed(scores)
        assert not scores["readable"] or task == "text"  # any words are an answer to `text`


pieces = st.sampled_from(
    [*"()[]{},.-eAB 019\n", "<answer>", "</answer>", "<think>", "yes", "Left finger tip"]
)
replies = st.text() | st.lists(pieces).map("".join) | st.lists(wild_point, max_size=8).map(str)


@pytest.mark.parametrize("task", TASKS)
@quick
@given(reply=replies, variant=st.sampled_from(VARIANTS))
def test_any_reply_earns_a_bounded_reward_with_the_same_keys(task, reply, variant):
    scores = score(task, reply, TRUTHS[task], variant)
    assert 0 <= scores["reward"] <= 1
    assert scores.keys() == score(task, "", TRUTHS[task]).keys()


@quick
@given(st.lists(point, min_size=8, max_size=8))
def test_pose_overlap_is_symmetric(corners):
    assume(hull_area(corners) > 1e-6)
    assert score("pose", str(corners), CUBE)["iou"] == pytest.approx(score("pose", str(CUBE), corners)["iou"])


@quick
@given(st.lists(point, min_size=5, max_size=5))
def test_a_corrected_grasp_scores_as_its_mirror_image_does(points):
    mirrored = [points[i] for i in (0, 2, 1, 4, 3)]
    assert score("grasp", str(points), GRASP) == pytest.approx(score("grasp", str(mirrored), GRASP))


@pytest.mark.parametrize(
    ("task", "truth"),
    [
        ("choice", "left"),
        ("pose", SQUARE),
        ("grasp", [(0.5, 0.5)] * 5),
        ("point_in_mask", "abc"),
        ("yes_no", None),
    ],
)
def test_a_truth_that_does_not_fit_is_an_error(task, truth):
    with pytest.raises(InputError, match=f"does not fit {task}"):
        score(task, "A", truth)


def test_unknown_names_list_the_valid_ones():
    with pytest.raises(ConfigError, match="point_in_hull"):
        score("pointing", "A", "A")
    with pytest.raises(ConfigError, match="published"):
        score("choice", "A", "A", variant="paper")


@pytest.mark.parametrize(
    ("truth", "source", "extra", "task"),
    [
        ("(B)", "BLINK/Relative_Depth", None, "choice"),
        ("Yes", "BOP-ASK-Bench-spatial_reasoning", None, "yes_no"),
        (CUBE, "BOP-ASK-Bench-pose", None, "pose"),
        (CUBE, "RoboSpatial/context", {"question": "Point to vacant space."}, "point_in_hull"),
        (SQUARE, "RoboSpatial/x", {"question": "Give the bounding box of the cup."}, "boxes"),
        ("[0.1, 0.1, 0.3, 0.3]", "", None, "boxes"),
        (TRUTHS["grasp"], "", None, "grasp"),
        (TRUTHS["point_in_mask"], "RefSpatial", {"qa_type": None}, "point_in_mask"),
        (CUBE, "", {"task": "pose"}, "pose"),
        *[
            (truth, "", None, "number")
            for truth in (1.5, 0, "-2", "1,5", "150 cm", "5'3\"", "three", '["2", "3"]')
        ],
        *[
            (truth, "", None, "text")
            for truth in ("floor", "3 o'clock", "007", "2nd shelf", '["rug", "mat"]', "床")
        ],
        ("(C)", "CV-Bench", {"task": "count"}, "choice"),
        ("3 chairs", "", {"question": "How many chairs?"}, "number"),
        ("3", "", {"question": "How many?\n(A) 2\n(B) 3"}, "text"),
        ("320,240", "", {"question": "Point to the cup."}, "point_in_hull"),
        ("0.5,0.25", "", None, "point_in_hull"),
    ],
)
def test_the_task_is_detected(truth, source, extra, task):
    assert detect_task(truth, source, extra) == task


def test_scoring_loads_neither_ray_nor_torch():
    code = "import sys, toolshed.scoring; sys.exit(bool({'ray', 'torch', 'scipy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "truth",
    [
        "[(0.1, 0.2", "(0.1, 0.2, 0.3)", "0.1, 0.2, 0.3", "[(nan, 0.5)]", "[]", "[(0.1, 0.2), (0.3,", "x=0.5",
        "[(0.1, 0.2), (0.3, nan), (0.5, 0.5)]", "(0.1 0.2", "1,2,3", "", "nan", None, "masks/0.png",
        "A" * 300,
    ],
)  # fmt: skip
def test_broken_truths_are_not_taken_for_words(truth):
    with pytest.raises(InputError, match="ground truth"):
        ScoringSettings().check_truth(detect_task(truth), truth)


SIZE = (640, 480)
SCALES = {"fractions": (1, 1), "pixels": SIZE, "percent": (100, 100), "thousandths": (1000, 1000)}


def written_in(unit, points):
    return str([(x * SCALES[unit][0], y * SCALES[unit][1]) for x, y in points])


@pytest.mark.parametrize("truth_unit", SCALES)
@pytest.mark.parametrize("answer_unit", SCALES)
@pytest.mark.parametrize(
    ("task", "truth"),
    [("point_in_hull", GRASP[:3]), ("boxes", [(0.2, 0.2), (0.4, 0.5)]), ("pose", CUBE), ("grasp", GRASP)],
)
def test_a_score_does_not_depend_on_the_stated_units(task, truth, answer_unit, truth_unit):
    answer = [(x + 0.03, y - 0.02) for x, y in truth]
    context = Context(answer_points=answer_unit, truth_points=truth_unit, image_size=SIZE)
    scores = score(task, written_in(answer_unit, answer), written_in(truth_unit, truth), context=context)
    assert scores == pytest.approx(score(task, str(answer), str(truth))) and 0 < scores["reward"] < 1


def test_answers_in_pixels_are_in_those_of_the_image_that_was_sent():
    context = Context(answer_points="pixels", image_size=(4000, 3000), shown_size=(400, 300))
    assert score("point_in_hull", "(120, 90)", SQUARE, context=context)["correct"]


@pytest.mark.parametrize(
    ("answer", "unit", "flagged"),
    [
        ("(192, 144)", None, True), ("(0.3, 0.3)", "pixels", True), ("(300, 300)", "percent", True),
        ("(1.05, 0.3)", None, False), ("(30%, 30%)", None, False), ("(0, 1)", "pixels", False),
    ],
)  # fmt: skip
def test_an_answer_in_another_unit_is_flagged(answer, unit, flagged):
    context = Context(answer_points=unit, image_size=SIZE)
    assert has_doubtful_unit("point_in_hull", answer, SQUARE, context) is flagged
    assert score("point_in_hull", answer, SQUARE, context=context)["correct"] == ("%" in answer)


@pytest.mark.parametrize(
    ("truth", "unit"), [("[(320, 240)]", None), (SQUARE, "pixels"), ("[(500, 600)]", "percent")]
)
def test_a_truth_in_another_unit_is_refused(truth, unit):
    with pytest.raises(InputError, match="truth_points"):
        ScoringSettings(truth_points=unit).check_truth("point_in_hull", truth)
    with pytest.raises(InputError, match="truth_points"):
        score("point_in_hull", "(0.5, 0.5)", truth, context=Context(truth_points=unit, image_size=SIZE))


@pytest.mark.parametrize("size", [(16, 8), (1500, 700)])
@pytest.mark.parametrize("form", ["ones", "16 bits", "alpha", "JPEG"])
def test_a_mask_may_have_any_size_and_form(form, size):
    on = np.zeros(size[::-1], np.uint8)
    on[:, size[0] // 2 :] = 1
    pixels = {
        "ones": on,
        "16 bits": on * np.uint16(4000) + 300,
        "alpha": np.dstack([on * 0, on * 255]),
        "JPEG": on * 255,
    }
    Image.fromarray(pixels[form]).save(file := io.BytesIO(), "JPEG" if form == "JPEG" else "PNG")
    truth, context = (
        base64.b64encode(file.getvalue()).decode(),
        Context(answer_points="pixels", image_size=SIZE),
    )
    hits = [score(detect_task(truth), f"({x}, 240)", truth, context=context)["correct"] for x in (300, 340)]
    assert hits == [False, True]
