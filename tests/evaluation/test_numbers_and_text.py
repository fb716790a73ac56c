from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolshed.errors import InputError
from toolshed.scoring import Context, score
from toolshed.scoring.tasks import has_doubtful_unit

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def number(answer, truth, question="", **context):
    return score("number", f"<answer>{answer}</answer>", truth, context=Context(question=question, **context))


# lmms-eval's mean_relative_accuracy gave these, for a truth of 2. From 2.1 on, each lies on a boundary.
@pytest.mark.parametrize(
    ("answer", "mra"),
    [
        (2, 1), (2.24, 0.8), (3.01, 0), (2.1, 1), (2.2, 0.9), (2.3, 0.8), (2.4, 0.7), (2.5, 0.6), (2.6, 0.5),
        (2.7, 0.3), (2.8, 0.3), (2.9, 0.2), (3, 0.1), (1.9, 1), (1.8, 0.9), (1.7, 0.8), (1.4, 0.5), (1, 0.1),
    ],
)  # fmt: skip
def test_mean_relative_accuracy_is_lmms_evals(answer, mra):
    assert number(answer, "2.0")["mra"] == number(answer, "2.0")["reward"] == mra
    assert number(f"{Decimal(str(answer)) * 100} cm", "2 m")["mra"] == mra
    assert number(-answer, "-2")["mra"] == mra


@pytest.mark.parametrize(
    ("answer", "truth"),
    [
        ("150 cm", "1.5 m"), ("1500mm", "1.5 metres"), ("1.5", "1.5 m"), ("1 m 50 cm", "1.5 m"),
        ("1,5 m", "1.5 m"), ("1.5 m", "1,5 m"), ("0,500 m", "50 cm"), ("1,500 mm", "1.5 m"),
        ("1 500 mm", "1.5 m"), ("1.500,5", "1500.5"), ("1,234,567.5", "1234567.5"), ("1.5e3", "1500"),
        ("1.5 × 10^3", "1500"), ("5 ft 3 in", "63 inches"), ("5'3\"", "1.6002 m"), ("5′ 2″", "62 in"),
        ("5'2", "62 in"), ("5 feet and 3 inches tall", "63 in"), ("a 6-foot door", "72 in"),
        ("2 1/2 ft", "30 in"), ("1½ m", "1.5 m"), ("20000 cm²", "2 m^2"),
        ("100 sq. ft", "9.290304 square meters"), ("2 m2", "2 sqm"), ("500 ml", "0.0005 m³"),
        ("90°", "90 degrees"), (r"$90^\circ$", "90 deg"), ("50%", "0.5"), ("1 h 30 min", "5400 s"),
        ("three", "3"), ("Twenty-one chairs", "21"), ("a hundred and five", "105"), ("two dozen", "24"),
        ("There are 3 chairs.", "three"), ("None.", "0"), ("There are no chairs.", "0"), ("zero", "0"),
        ("one and a half metres", "1.5 m"), ("half a meter", "50 cm"), ("one point five m", "1.5 m"),
        ("−2.5", "-2.5"), ("minus two", "-2"), ("about 1.5 m", "1.5 m"), ("~1.5m", "1.5 m"),
        ("**1.5** m", "1.5 m"), ("1.5 m (about 5 ft)", "1.5 m"), ("1.5 m, or 150 cm", "1.5 m"),
        ("1.5 ± 0.1 m", "1.5 m"), ("150 ± 10 cm", "1.5 m"), (r"\boxed{150} cm", "1.5 m"),
        (r"\boxed{1.5\,\text{m}}", "150 cm"), (r"\boxed{\frac{3}{2}}", "1.5"),
        ("The 2 chairs in image 1 are 1.5 m apart.", "1.5 m"), ("3 in total", "3"),
        ("The 3D box is 2 m long", "2 m"), ("The cup at (0.2, 0.5) is 1.5 m away.", "1.5 m"),
        ("3.0 - 1.5 = 1.5", "1.5"), ("1.5 m.\nIt is 2 m wide.", "1.5 m"),
        ("The desk is 2 m away, the cup 0.5 m. So the gap is 1.5 m.", "1.5 m"),
        ("2, the red one included", "2"), ("It may be 2 or 3. The answer is 3.", "3"),
        ('{"distance_m": 1.5}', "1.5 m"), ('{"count": "3"}', "3"), ("3", '["2", "3"]'), ("1.5米", "150 cm"),
        ("1m80", "180 cm"), ("1m25", "1.25 m"), ("0.5", "50%"), ('{"distance_cm": 150}', "1.5 m"),
        ('{"distance": 150, "unit": "cm"}', "1.5 m"), ('{\n "unit": "cm",\n "value": 150\n}', "1.5 m"),
        (r"\scalar{150} \distance_unit{centimeters}", "1.5 m"), ('{"num_chairs": 3}', "3"),
        ("scalar 150 distance_unit centimeters", "1.5 m"),
    ],
)  # fmt: skip
def test_a_number_is_read_as_models_write_it(answer, truth):
    scores = number(answer, truth, tolerance=0)
    assert scores["mra"] == 1 and scores["correct"]


@pytest.mark.parametrize(
    "answer",
    [
        "1-2 m", "1 – 2 m", "1 to 2 metres", "between 1 and 2 m", "1 m or 2 m", "1 or 2 m", "two or three",
        "1.5 m, maybe 2 m", "1.5 m. Or maybe 2 m.", "1 m, 1.5 m, 2 m", "1, 1.5 m", "1.5 m\n2 m",
        "1.5 m (2 ft)", "more than 1.5 m", "at least 1.5 m", "< 1.5 m", "1.5 m or more", "not 1.5 m", "1,2,3",
        "1.5 m²", "1.5 kg", "1 + 0.5", r"\boxed{1.5} or \boxed{2}", "far", "9" * 100, "inf",
        "There is no way to tell.", "1.5 m x 2 m", "1 ~ 2 m", "1.5 m or 1.6 m",
    ],
)  # fmt: skip
def test_a_hedge_a_range_or_a_bound_is_unreadable(answer):
    scores = number(answer, "1.5 m")
    assert not scores["readable"] and scores["reward"] == 0 and not scores["correct"]


@pytest.mark.parametrize(
    ("question", "answer", "truth"),
    [
        ("How far is it, in centimeters?", "1.5 m", "150"),
        ("How far is it (in meters)?", "150 cm", "1.5"),
        ("What is its height (cm)?", "5 ft", "152.4"),
        ("How many feet away is it?", "3.048 m", "10"),
        ("What is the room's size in square meters?", "100 sq ft", "9.290304"),
        ("The desk is 70 cm high. How tall is the door in metres, to the nearest cm?", "200 cm", "2"),
        ("How far is it? Answer in cm.", "150", "1.5 m"),
        ("How far is the cup in second image from the object(s), in m?", "150 cm", "1.5"),
    ],
)
def test_the_question_may_name_the_unit(question, answer, truth):
    scores = number(answer, truth, question, tolerance=0)
    assert scores["correct"] and not has_doubtful_unit("number", answer, truth, Context(question=question))


def test_a_unit_that_cannot_be_converted_is_taken_as_written_and_flagged():
    assert [number(answer, "1.5")["mra"] for answer in ("1.5 m", "150 cm")] == [1, 0]
    assert [has_doubtful_unit("number", answer, "1.5", Context()) for answer in ("150 cm", "150")] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("answer", "truth", "tolerance", "hit"),
    [
        ("2.2 m", "2 m", None, True), ("1.8", "2.0", None, True), ("2.21 m", "2 m", None, False),
        ("2.5 m", "2 m", 0.25, True), ("11", "10", None, False), ("11", "10", 0.1, True),
        ("105", "100 cm", None, True), ("0.001", "0", 1, False), ("0", "0 m", None, True),
        ("2", "-2", 1, False),
    ],
)  # fmt: skip
def test_a_hit_is_within_the_tolerance_and_a_count_is_exact(answer, truth, tolerance, hit):
    assert number(answer, truth, tolerance=tolerance)["correct"] is hit


def test_count_gives_nothing_for_a_near_miss():
    assert [score("count", answer, "10")["reward"] for answer in ("ten", "10.0", "11")] == [1, 1, 0]


@pytest.mark.parametrize("truth", ["1-2", "far", "", "nan", "more than 3", "1,2,3", '["2", "far"]'])
def test_a_truth_that_is_not_one_number_is_refused(truth):
    with pytest.raises(InputError, match="does not fit number"):
        number("1", truth)


@quick
@given(
    st.integers(1, 10**7),
    st.integers(1, 10**7),
    st.sampled_from([("mm", 0), ("cm", 1), ("km", 6)]),
    st.booleans(),
)
def test_the_unit_and_the_decimal_sign_do_not_change_a_score(answer, truth, unit, comma):
    written = f"{Decimal(answer).scaleb(-unit[1]):f} {unit[0]}".replace(".", "," if comma else ".")
    assert number(written, f"{truth:,} mm") == number(f"{answer} mm", f"{truth} mm")


PIECES = [
    *"0159.,-/'\" e^()",
    " m",
    " ft",
    "one ",
    "hundred ",
    "half a ",
    "and a half",
    r"\boxed{",
    "}",
    "or ",
    "=",
    "\n",
]


@quick
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.sampled_from(["0", "1.5 m", "1e-99"]))
def test_no_answer_makes_number_raise(answer, truth):
    assert 0 <= number(answer, truth)["reward"] <= 1


@pytest.mark.parametrize(
    ("answer", "truth", "right"),
    [
        ("The floor.", "floor", True), ("**Coffee-table**", "a coffee table", True),
        ("It's the sofa", "Sofa", True), ("I looked twice. The answer is: rug", "rug", True),
        ("two chairs", "2 chairs", True), ("ground", '["floor", "the ground"]', True),
        ("ＳＯＦＡ", "sofa", True),
        ("trash_can", "trash can", True), ("floor or wall", "floor", False),
        ("not the floor", "floor", False), ("floor lamp", "floor", False), ("shelf", "shelf A", False),
        ("Straße", "STRASSE", True), ("15 m up", "1.5 m up", False), ("5 up", "-5 up", False),
        ("C", "C++", False), ("कल", "काल", False),
    ],
)  # fmt: skip
def test_text_is_a_normalised_match(answer, truth, right):
    assert score("text", f"<answer>{answer}</answer>", truth) == {
        "reward": right,
        "correct": right,
        "readable": True,
    }


def test_text_takes_the_letter_of_an_option_that_the_question_lists():
    context = Context(question="Where is it? (A) wall (B) floor")
    rewards = [score("text", answer, "floor", context=context)["reward"] for answer in ("B", "floor", "A")]
    assert rewards == [1, 1, 0]
