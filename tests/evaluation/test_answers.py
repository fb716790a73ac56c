import pytest

from toolshed.scoring import TASKS, final_answer, read_prediction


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
        assert all(read_prediction(task, reply) is None for task in TASKS)


def test_an_answer_survives_very_long_reasoning():
    assert final_answer("<think>" + "hmm " * 500_000 + "</think><answer>B</answer>") == "B"
