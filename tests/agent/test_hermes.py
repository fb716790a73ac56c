import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.agent.fake_tools import photo
from toolshed.agent import Message, ToolCall, hermes

CALL = '{"name": "a.b", "arguments": {"x": 1}}'
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "prose", "arguments"),
    [
        (f"Hm.\n<tool_call>\n{CALL}\n</tool_call>", "Hm.", [{"x": 1}]),
        (f"<tool_call>{CALL}", "", [{"x": 1}]),
        (f"<tool_call>{CALL}\n<tool_call>{CALL}</tool_call> After.", "After.", [{"x": 1}] * 2),
        (f"<tool_call>{CALL}\n{CALL}</tool_call>", "", [{"x": 1}] * 2),
        (f"<tool_call>[{CALL}, {CALL}]</tool_call>", "", [{"x": 1}] * 2),
        (f"<tool_call>\n```json\n{CALL}\n```\n</tool_call>", "", [{"x": 1}]),
        (f"```json\n{CALL}\n```", "", [{"x": 1}]),
        (
            f"<think>Use <tool_call> tags.</think><tool_call>{CALL}",
            "<think>Use <tool_call> tags.</think>",
            [{"x": 1}],
        ),
        ('<tool_call>{"name": "a.b"}</tool_call>', "", [{}]),
        ('<tool_call>{"name": "a.b", "arguments": ""}', "", [{}]),
        ('<tool_call>{"name": "a.b", "arguments": null}', "", [{}]),
        ('<tool_call>{"name": "a.b", "arguments": "{\\"x\\": 1}"}', "", [{"x": 1}]),
        (
            '<tool_call>{"name": "a.b", "parameters": {"x": "a\n</tool_call>"}}',
            "",
            [{"x": "a\n</tool_call>"}],
        ),
    ],
)
def test_calls_as_models_write_them(text, prose, arguments):
    turn = hermes.parse(text, ["a.b"])
    assert (turn.text, turn.tool_calls) == (prose, [ToolCall("a.b", each) for each in arguments])
    assert hermes.render_assistant(turn) == text


@pytest.mark.parametrize(
    "text", ["", " Plain. ", "[1, 2]", "null", CALL, '{"name": "c.d"}', f"I would send {CALL}"]
)
def test_an_answer_is_no_call(text):
    turn = hermes.parse(text, ["c.d"])
    assert (turn.text, turn.tool_calls) == (text, [])


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("{'name': 'a.b', 'arguments': {x=1}}", "a.b"),
        ("<function=a.b>\n<parameter=x>1</parameter><parameter=x>2</parameter></function>", "a.b"),
        (CALL[:-3], "a.b"),
        ("", ""),
        ("a.b(x=1)", ""),
        ('{"x": 1}', ""),
        ("[]", ""),
    ],
)
def test_a_broken_call_is_kept_and_spares_the_next(body, name):
    broken, good = hermes.parse(f"<tool_call>{body}</tool_call><tool_call>{CALL}</tool_call>").tool_calls
    assert (broken.name, good) == (name, ToolCall("a.b", {"x": 1}))
    assert '{"name": "..."' in broken.problem


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call>" * 100_000,
        '<tool_call>{"' * 100_000,
        "<tool_call>" + "[" * 100_000,
        "<tool_call>" + "{}" * 100_000,
        '<tool_call>{"name": "a", "arguments": {"x": ' + "9" * 100_000 + "}}",
        '<tool_call>{"name": "a", "arguments": {"x": ' + "[" * 500 + "]" * 500 + "}}",
    ],
    ids=range(6),
)
def test_runaway_text_gives_a_bounded_number_of_bad_calls(text):
    calls = hermes.parse(text).tool_calls
    assert 0 < len(calls) <= hermes.MAX_CALLS + 1
    assert all(call.problem for call in calls)


PIECES = [
    "<tool_call>",
    "</tool_call>",
    "</think>",
    CALL,
    '"name"',
    "null",
    "```",
    "\ud800",
    *'{}[]":,\\ \n1',
]
VALUES = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from(PIECES[:5]),
    lambda inner: st.lists(inner, max_size=3),
)


@quick
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_whatever_is_parsed_can_be_sent(text):
    turn = hermes.parse(text, ["a.b"])
    assert all(call.name or call.problem for call in turn.tool_calls)
    assert len(hermes.render_assistant(turn).encode().decode()) == len(text)


@quick
@given(st.lists(st.dictionaries(st.text(), VALUES, max_size=3), max_size=3))
def test_rendered_calls_parse_back(arguments):
    calls = [ToolCall("a.b", each) for each in arguments]
    turn = hermes.parse(hermes.render_assistant(Message("assistant", "Hm.", tool_calls=calls)))
    assert (turn.text, turn.tool_calls) == ("Hm.", calls)


def test_a_conversation_renders_in_the_training_layout():
    one, two, call = photo(), photo((5, 5)), ToolCall("a.b", {"x": 1})
    schemas = [{"function": {"name": "a.b"}}, {"function": {"name": "é"}}]
    messages = [
        Message("system", "Be exact."),
        Message("user", "Look: <image> Well?", [one]),
        Message("assistant", "<think>Hm.</think>", tool_calls=[call, call]),
        Message("tool", "first", [two], call=call),
        Message("tool", "second", call=call),
    ]
    lines = "\n".join(json.dumps(schema, ensure_ascii=False) for schema in schemas)
    assert hermes.render(messages, schemas, "<tools>\n{tools}\n</tools>") == [
        ("system", [f"Be exact.\n\n<tools>\n{lines}\n</tools>"]),
        ("user", ["Look: ", one, " Well?"]),
        ("assistant", ["<think>Hm.</think>" + f"\n<tool_call>\n{CALL}\n</tool_call>" * 2]),
        (
            "user",
            ["<tool_response>\nfirst", two, "\n</tool_response>\n<tool_response>\nsecond\n</tool_response>"],
        ),
    ]
