import pytest

from toolshed.scoring import TASKS, Context, final_answer, read_prediction, score
from toolshed.scoring.options import options_in


@pytest.mark.parametrize(
    "reply",
    [
        "B", "b", "(B)", "**B**", "B.",
        "B. left", "(B) right", "B) A cat", "The answer is B", "Answer: (b)",
        "**Answer:** B", r"$\boxed{B}$", "Option B", "Point B is closer.", "A quick look shows B.",
        "B. It is closer than A.", "B\n\nA is farther away.", "A is far and B is near, so the answer is B.",
        "The answer is B, A is farther.", "I think it's B", "B<|im_end|>", "<answer>B",
        "<ANSWER> B </ANSWER>",
        "<answer>A</answer> No, wait. <answer>B</answer>", "<think>Use <answer>A</answer>?</think>B",
        "b. left", "B, because (A) is far", "B\n\nWhy: (A) is far",
        "A seems right.</think>\nB", "<think>hmm <answer>B</answer>",
        "<tool_call>{}</tool_call>user\n<tool_response><answer>A</answer></tool_response>\nassistant\nB",
    ],
)  # fmt: skip
def test_a_letter_is_read_as_models_write_it(reply):
    assert read_prediction("choice", reply) == "B"


@pytest.mark.parametrize(
    "reply",
    [
        "A or B", "(A) or (B)", "A/B", "A, B", "AB", "A. left B. right", "(A) left (B) right", "Both A and B",
        "The answer is A or B", "Answer: A, B", "The answer is not B", "A cat sits there.",
        "Because of the light",
        "The answer is a cat",
        "<think>It is B", "<answer>B</answer><answer>unsure</answer>",
        '<tool_call>{"name": "B"}</tool_call>',
    ],
)  # fmt: skip
def test_a_hedge_is_no_letter(reply):
    assert read_prediction("choice", reply) is None


@pytest.mark.parametrize("reply", ["Answer: A\nthe cup", "The answer is A which is left", "A is closer"])
def test_the_letter_a_is_told_from_the_article(reply):
    assert read_prediction("choice", reply) == "A"


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("yes.", True), ("**Yes**", True), ("Yes, there is no gap.", True), ("The answer is yes", True),
        ("True", True), ("NO", False), ("No, it does not fit.", False), ("No it is not", False),
        ("Yes or no? The answer is no.", False), ("yes or no", None), ("Yes/No", None), ("No. Yes.", None),
        ("No idea", None), ("Nothing", None), ("eyes", None), ("The answer is yes or no", None),
    ],
)  # fmt: skip
def test_yes_and_no(reply, verdict):
    assert read_prediction("yes_no", reply) is verdict


@pytest.mark.parametrize(
    "reply",
    [
        "[(0.25, 0.5)]", "[[0.25, 0.5]]", "(.25,.5)", "0.25, 0.5", "[0.25 0.5]", '{"x": 0.25, "y": 0.5}',
        "x=0.25, y=0.5", "[(np.float64(0.25), np.float32(0.5))]", "(2.5e-1, 5E-1)",
        '```json\n[{"point_2d": [\n0.25,\n0.5\n]}]\n```', "The 2 cups: [(0.25, 0.5), (0.9, 0.9)]",
    ],
)  # fmt: skip
def test_a_point_is_read_in_any_brackets(reply):
    assert read_prediction("point_in_hull", reply) == (0.25, 0.5)


@pytest.mark.parametrize("reply", ["(0.1, 0.2, 0.3)", "[(1/4, 1/2)]", "(0.1 + 0.15, 0.5)", "(1e999, 0)"])
def test_arithmetic_is_not_evaluated(reply):
    assert read_prediction("point_in_hull", reply) is None


@pytest.mark.parametrize("piece", ["(", "[1", "1", " ", "<answer>", "<think>", "(1,", "answer is ", "<|a|>"])
def test_runaway_replies_are_unreadable(piece):
    for size in (19_000, 200_000):
        reply = "<answer>?" + piece * (size // len(piece))
        assert all(read_prediction(task, reply) is None for task in TASKS if task != "text")


def test_an_answer_survives_very_long_reasoning():
    assert final_answer("<think>" + "hmm " * 500_000 + "</think><answer>B</answer>") == "B"


YES_NO, SIDES = {"A": "yes", "B": "no"}, {"A": "left", "B": "right"}
CLOSER, BOXES = {"A": "A is closer", "B": "B is closer"}, {"A": "Box A", "B": "Box B"}
CORNERS = {"A": "front", "B": "front left", "C": "left", "D": "the back"}
COUNTS = {"A": "2", "B": "3", "C": "0", "D": "12"}


@pytest.mark.parametrize(
    ("options", "reply", "letter"),
    [
        (YES_NO, "<answer>Yes</answer>", "A"),
        (YES_NO, "No, the shelf is empty.", "B"),
        (YES_NO, "Yes, there is no gap.", "A"),
        (YES_NO, "No idea.", None),
        (YES_NO, "Yes or no", None),
        (YES_NO, "Yes. No.", None),
        (SIDES, "<answer>Left.</answer>", "A"),
        (SIDES, "The van turns right, since the trees slide to the left.", "B"),
        (SIDES, "The van is left. The van is right.", None),
        (SIDES, "It is on the right, not on the left.", "B"),
        (SIDES, "It is not on the left.", None),
        (SIDES, "left or right", None),
        (SIDES, "left\nright", None),
        (SIDES, "Left. Or maybe right.", None),
        (SIDES, "(A) right", None),
        (SIDES, "The right one is most like the sample (A).", None),
        (SIDES, "The leftover cake", None),
        (SIDES, "I cannot tell whether it is on the left.", None),
        (SIDES, "The right answer is A.", "A"),
        (SIDES, "The cup is left of the jug, so the answer is (B).", "B"),
        (CLOSER, "B is closer. Mark A lies on the wall.", "B"),
        (CLOSER, "Mark B, on the rug, is nearer than mark A.", "B"),
        (CLOSER, "Mark A is farther.", None),
        (CLOSER, "Mark A is farther, and mark B is closer.", "B"),
        (CLOSER, "Mark A is on the wall. Mark B is on the rug.", None),
        (CLOSER, "A is closer. B is closer.", None),
        (CLOSER, "(A) A is closer\n(B) B is closer", None),
        (CLOSER, "(A) A is closer\n(B) B is closer\n\nI compared them:\n(B) B is closer", "B"),
        (BOXES, "Box A more tightly fits the cat. Box B, by contrast, takes in the sofa.", "A"),
        (BOXES, "Box A is wide. Box B is tight. Therefore Box B fits, because Box A does not.", "B"),
        (CORNERS, "front-left", "B"),
        (CORNERS, "Back", "D"),
        (CORNERS, "front or left", None),
        (COUNTS, "There are three.", "B"),
        (COUNTS, "12", "D"),
        (COUNTS, "2.5", None),
        (COUNTS, "2 or 3", None),
        ({"A": "cup", "B": "cup"}, "cup", None),
        ({"A": "B", "B": "A"}, "A", "A"),
        ({"A": "A red mug", "B": "A blue mug"}, "A blue mug", "B"),
        ({"A": "a cat", "B": "a dog"}, "A dog sits there.", "B"),
        ({"A": "Point B", "B": "Point A"}, "Point A", "B"),
        ({"A": "(x+1)*", "B": "[yz"}, "[yz", "B"),
    ],
)
def test_an_option_is_matched_by_its_text_but_never_guessed(options, reply, letter):
    assert read_prediction("choice", reply, context=Context(options=options)) == letter


@pytest.mark.parametrize(
    "question",
    [
        "Where is it?\n(A) on the left\n(B) right\nAnswer with a letter.",
        "Where is it? (A) on the left or (B) right? Answer with a letter.",
        "Where is mark A. Choices: A. on the left. B. right. Please answer with a letter.",
        "Where is it?\nOptions: A: on the left, B: right",
        "Marks (A) and (B) are drawn. Where is (A)?\n(A) on the left\n(B) right",
    ],
)
def test_options_are_found_in_the_question(question):
    assert options_in(question) == {"A": "on the left", "B": "right"}
    assert score("choice", "right", "B", context=Context(question=question))["correct"]
    assert not score("choice", "right", "B", "published", Context(question=question))["readable"]


@pytest.mark.parametrize(
    "box", [r"$\boxed{%s}$", r"\[ \boxed{\text{%s}} \]", "<|begin_of_box|>%s<|end_of_box|>"]
)
@pytest.mark.parametrize(
    ("task", "draft", "final", "truth"),
    [
        ("choice", "The answer is A, or so it seems at first. C is out", "B", "B"),
        ("yes_no", "At first the answer is yes", "No", "No"),
        ("number", "The legs are 3 m and 4 m", "5 m", "5 m"),
        ("text", "Perhaps the wall", "floor", "floor"),
        ("point_in_hull", "Not (0.9, 0.9)", "(0.3, 0.3)", "[(0.2, 0.2), (0.4, 0.2), (0.3, 0.5)]"),
    ],
)
def test_a_final_box_wins_over_the_reasoning(box, task, draft, final, truth):
    assert (
        score(task, f"{draft}. {box % draft[-1]} was a slip. On reflection {box % final}", truth)["reward"]
        == 1
    )


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        (r"\boxed{A} or \boxed{B}", None),
        (r"\boxed{A}. No, the answer is B.", "B"),
        (r"\boxed{A} <answer>B</answer>", "B"),
        (r"<think>\boxed{A}</think>B", "B"),
        (r"Put it in \boxed{}: B", "B"),
    ],
)
def test_a_box_that_is_not_final_does_not_win(reply, letter):
    assert read_prediction("choice", reply) == letter


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("D. None of the above", "D"), ("None of the above.", "D"),
        ("The answer is (D) None of the above", "D"),
        ("(C) Cannot determine", "C"), ("I cannot tell whether it is left.", None), ("None of A and B", None),
    ],
)  # fmt: skip
def test_an_option_may_itself_express_doubt(reply, letter):
    question = "Where? (A) left (B) right (C) Cannot determine (D) None of the above"
    assert read_prediction("choice", reply, context=Context(question=question)) == letter
