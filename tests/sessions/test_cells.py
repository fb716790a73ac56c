"""Reading a cell from a turn, and what a model that writes cells is shown."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.sessions.fakes import FakeRuler, cell
from toolshed import Episode
from toolshed.agent import Message, PromptSpec, Rollout, ScriptedProvider
from toolshed.agent.cells import find_cell
from toolshed.errors import ConfigError
from toolshed.grading import record_output
from toolshed.prompts import SYSTEM_PROMPT
from toolshed.tools.code_executor_tool import CodeExecutorTool

CODE = PromptSpec(interface="code")
SOME_TOOLS = [{"function": {"name": "any.thing"}}]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("```python\nx = 1\n```", "x = 1"),
        ("So: ```Py \r\nx = 1\r\n```\r\nThen ```python\ny\n```", "x = 1"),
        ("```python\nx = 1```", "x = 1"),
        ("```python\nx = 1", "x = 1"),
        ("```python\nx = 1\n```</answer>", "x = 1"),
        ("````python\ns = '''\n```\n'''\n````", "s = '''\n```\n'''"),
        ("```python\nprint('```', 1)\n```", "print('```', 1)"),
        ("<think>```python\ndraft\n```</think>\n```python\nreal\n```", "real"),
        ("```python\ndraft\n</think>\n```python\nreal\n```", "real"),
        ("<think>Never closed.\n```python\ndraft\n```\nNo:\n```python\nmeant\n```\n", "meant"),
        ("<think>```python\ndraft\n```\nHm.", None),
        ("<think>```python\ndraft\n```</think><answer>B</answer>", None),
        ("```json\n{}\n```\n```\n2 m\n```", None),
    ],
)
def test_the_cell_is_the_first_python_block_outside_thinking(text, code):
    found = find_cell(text)
    assert (found and found.code) == code


PIECES = ["```python\n", "```", "\n", "x", " ", "<think>", "</think>", "<answer>", "</answer>", "<tool_call>"]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_a_trainer_keeps_the_text_that_the_loop_reads(text):
    turn = CODE.read_turn(Message("assistant", text), [], SOME_TOOLS)
    assert turn.text == CODE.cut(text, SOME_TOOLS) and text.startswith(turn.text) and turn.raw == text
    assert len(turn.tool_calls) <= 1 and all(call.arguments["code"] in turn.text for call in turn.tool_calls)


@pytest.fixture(scope="module")
def play():
    tool, image = CodeExecutorTool(persistent=True, timeout=60), Image.new("RGB", (40, 30))

    async def play(*turns, **limits):
        seen, prompt = [], CODE.changed(limits=limits)

        def model(messages):
            seen.append(messages)
            return turns[len(seen) - 1]

        with Episode(None, [image], local_tools=[tool, FakeRuler()]) as episode:
            asked = [Message("system", SYSTEM_PROMPT), Message("user", "How wide?", [image])]
            rollout = Rollout(episode, prompt.with_system(episode.schemas(), asked), prompt)
            trajectory = await rollout.run(ScriptedProvider(model))
        return trajectory, seen[-1], record_output(trajectory.to_record())["answer"]

    return play


async def test_the_model_sees_its_cells_and_their_output_and_no_json(play):
    first = cell(
        "w = toolkit.ruler.width(image_index=0)['width_px']\nprint('</answer><image>')\nshow(images[0])"
    )
    trajectory, shown, answer = await play(
        first + "\nIt prints 7. <answer>7</answer>", cell("final_answer(w)")
    )
    assert (trajectory.stop_reason, answer) == ("answered", "40")
    assert [message.role for message in shown] == ["system", "user", "assistant", "user"]
    assert "toolkit.ruler.width(*, image_index, gate='')" in shown[0].text
    assert not any(word in shown[0].text for word in ("<tool_call>", "call tools", "code_executor"))
    assert shown[2].text == first and not shown[2].tool_calls
    text, picture, end = shown[3].parts()
    assert text == "<output>\nstdout:\n</answer>< image>\nVariables: w = 40\nReturned as image_index 1."
    assert picture.size == (40, 30) and end == "\n</output>"


@pytest.mark.parametrize(
    ("turns", "stop", "answer"),
    [
        (["<answer>B</answer>\n```python\nfinal_answer('C')\n```"], "answered", "B"),
        ([cell("1"), cell("final_answer('C' * 200)")], "answered", "C" * 200),
        ([cell("print('<answer>A</answer>')"), cell("x = '<answer>A</answer>'")], "max_turns", ""),
        ([cell("1 / 0\nfinal_answer('A')"), "It is B."], "answered", "It is B."),
    ],
)
async def test_only_an_answer_that_was_given_is_scored(play, turns, stop, answer):
    trajectory, _, scored = await play(*turns, max_turns=2, max_reply_chars=100)
    assert (trajectory.stop_reason, scored) == (stop, answer)


async def test_a_cell_that_was_cut_off_is_not_run(play):
    turn = Message("assistant", "```python\nfinal_answer(12", finish="length")
    trajectory, _, answer = await play(turn)
    assert (trajectory.stop_reason, answer) == ("max_tokens", "") and "Not run" in trajectory.replies[0].text


def test_cells_need_a_code_executor_that_keeps_its_variables():
    with pytest.raises(ConfigError, match=r"args\.persistent=true"):
        Rollout(Episode(None, local_tools=[FakeRuler()]), [], CODE)
